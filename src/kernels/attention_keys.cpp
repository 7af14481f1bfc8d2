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
    return KeyReader{reader(k), reader(v)};
  };
  return {.heads = k.shape[1],
          .count = k.shape[2],
          .dim = k.shape[3],
          .value_dim = v.shape[3],
          .operands = {k, v},
          .aligned = has_aligned_rows(k) && has_aligned_rows(v),
          .rectangular = true,
          .open = open};
}

KeySource paged_keys(const Operand& k, const Operand& v, const Operand& table) {
  KeySource source = strided_keys(k, v);
  source.count = table.shape[1] * k.shape[2];
  source.operands.push_back(table);
  source.rectangular = false;
  source.open = [=, count = source.count](const Tile& batch, const Tile& head, const std::optional<Tile>& length) {
    const Tile end = length ? *length : index_parameter(count);
    const auto reader = [&](const Operand& x) -> KeyReader::Load {
      return
          [=, pool = input(x), pages = input(table)[batch]](const Tile& key, const Tile& column, const Shape& shape) {
            const Tile position = key + iota({shape[0]});
            const Tile is_read = position < end;
            const Tile page = load(pages, {position / pool.shape(2)}, {shape[0]}, {.mask = is_read, .fill = -1});
            check(!is_read || (page >= 0 && page < pool.shape(0)), "attention: page {} is not among the {} pages",
                  {page, pool.shape(0)});
            return load(pool, {expand_dims(page, 1), head, expand_dims(position % pool.shape(2), 1), column}, shape);
          };
    };
    return KeyReader{reader(k), reader(v)};
  };
  return source;
}

}  // namespace tegula::kernels
