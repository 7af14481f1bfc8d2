#include "kernels/sort.h"

#include <algorithm>

#include "core/extent.h"
#include "kernels/schedule/sort.h"
#include "lang/ordering.h"

namespace tegula::kernels {

using lang::Operand;
using lang::Tile;

namespace {

/// One tile of the keys.
class Keys {
 public:
  Keys(const Sort& sort, const Tile& row, const Tile& start, const Shape& extent)
      : sort_(sort),
        window_{{row, start}, extent},
        inside_(lang::iota(extent, -1) < lang::index_parameter(sort.shape[1]) - start),
        keys_(sort.keys(window_)) {}

  /// Which elements lie within the row. Those that do not must sort last, so it holds afterwards too.
  const Tile& inside() const { return inside_; }
  const Tile& tile() const { return keys_; }

  /// Stores the keys and the payload, both taken in `order`. `sorted` is the keys in that order.
  void store(const Tile& order, const Tile& sorted, const Tile& column, const lang::StoreOptions& options) const {
    const std::vector<Tile> origin{window_.origin[0], column};
    if (sort_.sorted_keys) lang::store(lang::output(*sort_.sorted_keys), origin, sorted, options);
    if (!sort_.sorted_payload) return;
    const Tile payload = sort_.payload ? gather(sort_.payload(window_), order, -1) : window_.origin[1] + order;
    lang::store(lang::output(*sort_.sorted_payload), origin, payload, options);
  }

 private:
  const Sort& sort_;
  Window window_;
  Tile inside_, keys_;
};

Tile digit_of(const Tile& keys, const Sort& sort, Digit digit) {
  const Tile bits = lang::ordered_bits(keys, sort.descending);
  return astype(bits >> lang::parameter(digit.shift, bits.dtype()), int32) & (digit.values() - 1);
}

}  // namespace

Grid sort_tiles(const Sort& sort, std::int64_t kept) {
  const auto [rows, length] = std::pair(sort.shape[0], sort.shape[1]);
  const auto [extent, hints] = choose_tile_blocking(sort, lang::target());
  const std::int64_t columns = extent[1];
  lang::hint(hints);

  const Keys keys(sort, lang::block_id(1) * extent[0], lang::block_id(0) * columns, extent);
  const Tile ordered = lang::ordered_bits(keys.tile(), sort.descending);
  const Tile order = argsort(where(keys.inside(), ordered, ~lang::zeros({}, ordered.dtype())), {.bits = sort.bits});
  const Tile sorted = gather(keys.tile(), order, -1);
  if (length <= columns) {
    keys.store(order, sorted, 0, {});
  } else {
    const Tile width = lang::index_parameter(kept);
    keys.store(order, sorted, lang::block_id(0) * width, {.mask = lang::iota(extent, -1) < width});
  }
  return {ceil_div(length, columns), ceil_div(rows, extent[0])};
}

Grid find_leaders(const Sort& sort, std::int64_t run, const Operand& leaders) {
  const std::int64_t runs = std::max<std::int64_t>(2 * lang::target().tile_elements() / run, 1);
  const Keys keys(sort, lang::block_id(1), lang::block_id(0) * (runs * run), {runs * run});
  const Tile ordered = lang::ordered_bits(keys.tile(), sort.descending);
  const Tile in_runs = reshape(where(keys.inside(), ordered, ~lang::zeros({}, ordered.dtype())), {runs, run});
  store(lang::output(leaders), {lang::block_id(1), lang::block_id(0) * runs}, min(in_runs, {.axis = 1}));
  return {ceil_div(leaders.shape[1], runs), leaders.shape[0]};
}

Grid count_digits(const Sort& sort, Digit digit, const Operand& counts) {
  const std::int64_t length = tile_length(sort, lang::target());
  lang::hint(choose_pass_hints(sort, lang::target()));
  const Keys keys(sort, lang::block_id(1), lang::block_id(0) * length, {length});
  const Tile digits = where(keys.inside(), digit_of(keys.tile(), sort, digit), -1);
  store(lang::output(counts), {lang::block_id(1), lang::block_id(0), 0},
        scatter_add(lang::zeros({digit.values()}, int32), digits, 1));
  return {counts.shape[1], counts.shape[0]};
}

Grid sort_by_digit(const Sort& sort, Digit digit, const Operand& running_counts) {
  const std::int64_t length = tile_length(sort, lang::target());
  lang::hint(choose_pass_hints(sort, lang::target()));
  const Tile row = lang::block_id(1);
  const Tile tile = lang::block_id(0);
  const Keys keys(sort, row, tile * length, {length});

  // An element of the sorted tile moves past the lower digits of other tiles, and past its own in earlier ones.
  const lang::View counts = lang::input(running_counts);
  const auto up_to = [&](const Tile& last) { return load(counts, {row, last, 0}, {digit.values()}); };
  const Tile earlier = up_to(tile - 1);
  const Tile elsewhere = earlier + up_to(counts.shape(1) - 1) - up_to(tile);
  const Tile moves = lang::cumsum(elsewhere) - elsewhere + earlier;

  const Tile digits = where(keys.inside(), digit_of(keys.tile(), sort, digit), digit.values() - 1);
  const Tile order = argsort(digits, {.bits = digit.bits});
  const Tile sorted = gather(keys.tile(), order);
  keys.store(order, sorted, lang::iota({length}) + gather(moves, digit_of(sorted, sort, digit)),
             {.mask = keys.inside()});
  return {running_counts.shape[1], running_counts.shape[0]};
}

}  // namespace tegula::kernels
