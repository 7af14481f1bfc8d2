// The sources of keys and values.
#include "kernels/attention.h"
#include "kernels/blocking.h"

namespace tegula::kernels {

using namespace lang;

KeySource strided_keys(const Operand& k, const Operand& v) {
  const auto open = [=](const Tile& batch, const Tile& head, const std::optional<Tile>& length) {
    const auto reader = [&](const Operand& x) -> KeyReader::Load {
      const View all = input(x)[batch][head];
      return [view = length ? all.narrow(0, 0, *length) : all](
                 const Tile& key, const Tile& column, const Shape& shape) { return load(view, {key, column}, shape); };
    };
    return KeyReader{reader(k), reader(v), [](const Tile&, const Tile&) {}};
  };
  return {.heads = k.shape[1],
          .count = k.shape[2],
          .dim = k.shape[3],
          .value_dim = v.shape[3],
          .operands = {k, v},
          .aligned = has_aligned_rows(k) && has_aligned_rows(v),
          .open = open};
}

KeySource paged_keys(const Operand& k, const Operand& v, const Operand& table) {
  KeySource source = strided_keys(k, v);
  source.count = table.shape[1] * k.shape[2];
  source.operands.push_back(table);
  source.page = k.shape[2];
  source.open = [=, size = source.page](const Tile& batch, const Tile& head, const std::optional<Tile>& length) {
    const View pages = input(table)[batch];
    const auto reader = [&](const Operand& x) -> KeyReader::Load {
      return [=, pool = input(x)](const Tile& key, const Tile& column, const Shape& shape) {
        if (size % shape[0] == 0) {
          const Tile place = (key + (shape[0] - 1)) / size;
          const View whole = pool[load(pages, {place})][head];
          const View page = length ? whole.narrow(0, 0, maximum(*length - place * size, 0)) : whole;
          return load(page, {key - place * size, column}, shape);
        }
        const Tile position = key + iota({shape[0]});
        const Tile page = load(pages, {position / size}, {shape[0]},
                               {.mask = length ? std::optional(position < *length) : std::nullopt, .fill = -1});
        return load(pool, {expand_dims(page, 1), head, expand_dims(position % size, 1), column}, shape);
      };
    };
    const auto check_pages = [=, count = input(k).shape(0)](const Tile& first, const Tile& end) {
      constexpr std::int64_t run = 128;
      const Tile stop = where(first < end, (end + (size - 1)) / size, 0);
      for (const Tile place : range(first / size, stop, run)) {
        const Tile page = load(pages, {place}, {run});
        check(place + iota({run}) >= stop || (page >= 0 && page < count),
              "attention: page {} is not among the {} pages", {page, count});
      }
    };
    return KeyReader{reader(k), reader(v), check_pages};
  };
  return source;
}

}  // namespace tegula::kernels
