#include "tegula/random.h"

#include <algorithm>
#include <string_view>

#include "core/extent.h"
#include "core/text.h"
#include "lang/random.h"
#include "tegula/lang_library.h"
#include "tegula/launch.h"
#include "tegula/ops.h"
#include "tensor/apply.h"
#include "tensor/promotion.h"
#include "tensor/tracing.h"
#include "tensor/transforms/tape.h"

namespace tegula::random {
namespace {

using lang::Tile;
using lang::View;

/// `lang::random_bits`, or one of its siblings.
using Distribution = Tile (*)(const lang::TileOrView&, const Tile&, Dtype, lang::Where);

constexpr std::int64_t block_size = 1024;

void derive_kernel(const View& key, const View& indices, const View& keys) {
  const Tile row = lang::block_id(0);
  const Tile index = load(indices, {row});
  Tile high = lang::zeros({}, uint32);
  // An index means the same in any dtype that holds it.
  if (itemsize(index.dtype()) == 8) high = astype(index >> 32, uint32);
  if (index.dtype() == int64) high = where(index >= INT32_MIN && index < 0, 0, high);
  const lang::Words words = lang::threefry({load(key, {0}), load(key, {1})}, {high, astype(index, uint32)});
  store(keys, {row, 0}, words[0]);
  store(keys, {row, 1}, words[1]);
}

void draw_kernel(const View& key, const View& values, Distribution distribution) {
  const Tile start = lang::block_id(0) * block_size;
  // Without a sign, the high word of a position of 32 bits is known to be 0.
  const Tile positions = astype(start + lang::iota({block_size}), start.dtype() == int64 ? uint64 : uint32);
  store(values, {start}, distribution(key, positions, values.dtype(), lang::Where::current()));
}

void require_key(std::string_view name, const Tensor& key) {
  require(key.dtype() == uint32 && key.shape() == Shape{2}, "random.", name,
          ": a key is uint32 of shape [2], as random.key gives, but this is ", key.dtype(), " of shape ", key.shape());
}

/// A row for each of `indices`, which is a vector.
Tensor derive(const Tensor& key, const Tensor& indices) {
  return launch(derive_kernel, {indices.size()}, key, indices, out({indices.size(), 2}, uint32))[0];
}

Tensor draw(std::string_view name, const Tensor& key, const Shape& shape, Dtype dtype,
            const std::optional<Device>& device, Distribution distribution) {
  require_key(name, key);
  // Checks the shape, and takes no memory.
  const std::int64_t count = zeros(shape, {.dtype = dtype, .device = key.device()}).size();
  const auto [values] = launch(draw_kernel, {ceil_div(count, block_size)}, device ? key.to_device(*device) : key,
                               out({count}, dtype), distribution);
  return reshape(values, shape);
}

Dtype floating_dtype(std::string_view name, const TensorOptions& options) {
  const Dtype dtype = options.dtype.value_or(float32);
  require(is_floating(dtype), "random.", name, ": the dtype must be floating, not ", dtype);
  return dtype;
}

/// The dtype for integers from `least` to `most`.
Dtype integer_dtype(std::string_view name, const TensorOptions& options, std::int64_t least, std::int64_t most) {
  const Dtype dtype = options.dtype.value_or(int64);
  require(is_integer(dtype), "random.", name, ": the dtype must be an integer, not ", dtype);
  for (const std::int64_t end : {least, most}) tensor::require_fit(str("random.", name), end, dtype);
  return dtype;
}

}  // namespace

Tensor key(std::uint64_t seed, const std::optional<Device>& device) {
  const std::vector words{static_cast<std::uint32_t>(seed >> 32), static_cast<std::uint32_t>(seed)};
  return asarray(words, {2}, {.device = device});
}

std::vector<Tensor> split(const Tensor& key, std::int64_t count) {
  require_key("split", key);
  require(count > 0, "random.split: the count must be positive, not ", count);
  std::vector<Tensor> keys =
      tegula::split(derive(key, arange(count, {.dtype = uint32, .device = key.device()})), count);
  for (Tensor& row : keys) row = squeeze(row, 0);
  return keys;
}

Tensor fold_in(const Tensor& key, const TensorLike& index) {
  require_key("fold_in", key);
  const Tensor indices = index.tensor() ? *index.tensor() : full({1}, *index.scalar(), {.device = key.device()});
  require(is_integer(indices.dtype()) && indices.size() == 1, "random.fold_in: the index must be one integer, not ",
          indices.dtype(), " of shape ", indices.shape());
  return squeeze(derive(key, reshape(indices, {1})), 0);
}

Tensor bits(const Tensor& key, const Shape& shape, const TensorOptions& options) {
  const Dtype dtype = options.dtype.value_or(uint32);
  require(is_unsigned_integer(dtype), "random.bits: the dtype must be an unsigned integer, not ", dtype);
  return draw("bits", key, shape, dtype, options.device, lang::random_bits);
}

Tensor uniform(const Tensor& key, const Shape& shape, const TensorOptions& options) {
  return draw("uniform", key, shape, floating_dtype("uniform", options), options.device, lang::random_uniform);
}

Tensor normal(const Tensor& key, const Shape& shape, const TensorOptions& options) {
  return draw("normal", key, shape, floating_dtype("normal", options), options.device, lang::random_normal);
}

Tensor randint(const Tensor& key, std::int64_t low, std::int64_t high, const Shape& shape,
               const TensorOptions& options) {
  require(low < high, "random.randint: low must be below high, but they are ", low, " and ", high);
  const Dtype dtype = integer_dtype("randint", options, low, high - 1);
  // Unsigned arithmetic holds any span. No integer is likelier than another by more than 2⁻⁶⁴.
  const auto start = static_cast<std::uint64_t>(low);
  const Tensor wide = draw("randint", key, shape, uint64, options.device, lang::random_bits);
  return astype(remainder(wide, static_cast<std::uint64_t>(high) - start) + start, dtype);
}

Tensor bernoulli(const Tensor& key, const TensorLike& p, const Shape& shape, const TensorOptions& options) {
  require_key("bernoulli", key);
  if (const Scalar* number = p.scalar()) {
    const auto chance = number->to<double>();
    require(chance >= 0 && chance <= 1, "random.bernoulli: p must lie between 0 and 1, not ", chance);
  }
  const Tensor draws = uniform(key, shape, {.device = options.device});
  const Tensor below = draws < (p.tensor() ? tensor::broadcast("random.bernoulli", *p.tensor(), shape) : p);
  return astype(below, options.dtype.value_or(bool_));
}

Tensor permutation(const Tensor& key, std::int64_t count, const TensorOptions& options) {
  require(count >= 0, "random.permutation: the count must be at least 0, not ", count);
  const Dtype dtype = integer_dtype("permutation", options, 0, std::max<std::int64_t>(count - 1, 0));
  // Equal words would keep their order, and 32 bits would give some from 65,536 elements on.
  return astype(argsort(draw("permutation", key, {count}, uint64, options.device, lang::random_bits)), dtype);
}

bool detail::keys_would_repeat() { return tensor::TraceScope::current() != 0 || tensor::Tape::batches_thread(); }

}  // namespace tegula::random
