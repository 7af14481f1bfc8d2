// Constants, shapes, ranges and random numbers.
#include <algorithm>
#include <bit>

#include "onnx/operators.h"
#include "onnx/runner.h"
#include "tegula/ops.h"
#include "tegula/random.h"

namespace tegula::onnx {
namespace {

Values constant(Call& call) {
  const TensorOptions floats{float32, call.device()};
  if (call.has("value_int")) return {Value::known({call.integer("value_int")}, {})};
  if (call.has("value_float")) return {full({}, call.real("value_float"), floats)};
  if (call.has("value_ints")) {
    const Integers values = call.integers("value_ints");
    return {asarray(values, {std::ssize(values)}, {.device = call.device()})};
  }
  if (call.has("value_floats")) {
    const std::vector<double>& values = call.reals("value_floats");
    return {asarray(values, {std::ssize(values)}, floats)};
  }
  return {call.tensor("value")};
}

Values constant_of_shape(Call& call) {
  const Shape shape = call.read_integers(0);
  if (!call.has("value")) return {zeros(shape, {.device = call.device()})};
  const Value& value = call.tensor("value");
  require(value.size() == 1, "the value must be one number, but has shape ", value.shape());
  return {full(shape, value.elements().front(), {value.dtype(), call.device()})};
}

Values shape(Call& call) {
  const Shape& whole = call.value(0).shape();
  const std::int64_t rank = std::ssize(whole);
  const auto bound = [&](std::int64_t at) { return std::clamp<std::int64_t>(at < 0 ? at + rank : at, 0, rank); };
  const std::int64_t start = bound(call.integer("start", 0));
  const std::int64_t end = std::max(start, bound(call.integer("end", rank)));
  return {Value::known({whole.begin() + start, whole.begin() + end}, {end - start})};
}

Values range(Call& call) {
  return {
      arange(call.read_number(0), call.read_number(1), call.read_number(2), {call.value(0).dtype(), call.device()})};
}

Values eye_like(Call& call) {
  const Tensor x = call[0];
  require_rank(x, 2, 2);
  return {eye(x.shape(0), x.shape(1), call.integer("k", 0), {call.dtype("dtype", x.dtype()), call.device()})};
}

Values one_hot(Call& call) {
  // It alone of all counts may be a float.
  const auto real_depth = call.read_number(1).to<double>();
  require(real_depth >= 0 && real_depth < 0x1p53, "the depth cannot be ", real_depth);
  const auto depth = static_cast<std::int64_t>(real_depth);
  const int rank = call[0].ndim() + 1;
  const int axis = call.axis(rank, -1);
  const Tensor indices = expand_dims(astype(call[0], int64), axis);
  const Tensor classes = along(arange(depth, {.device = call.device()}), axis, rank);
  const std::vector<Tensor> values = split(reshape(call[2], {2}), 2);
  return {where(where(indices < 0, indices + depth, indices) == classes, values[1], values[0])};
}

/// The forms that end in "Like" take their shape and their default dtype from an input.
Tensor draw(Call& call, decltype(&random::normal) distribution) {
  const Shape shape = call.has(0) ? call.value(0).shape() : call.integers("shape");
  const Dtype dtype = call.dtype("dtype", call.has(0) ? call.value(0).dtype() : float32);
  const Tensor key = call.has("seed") ? call.runner().seeded_key(std::bit_cast<std::uint64_t>(call.real("seed")))
                                      : call.runner().random_key();
  return distribution(key, shape, {.dtype = dtype});
}

Values random_normal(Call& call) { return {draw(call, random::normal) * call.real("scale", 1) + call.real("mean", 0)}; }

Values random_uniform(Call& call) {
  const double low = call.real("low", 0);
  return {draw(call, random::uniform) * (call.real("high", 1) - low) + low};
}

constexpr Operator rows[] = {
    {"Constant", constant, "value value_float value_floats value_int value_ints"},
    {"ConstantOfShape", constant_of_shape, "value"},
    {"EyeLike", eye_like, "dtype k"},
    {"OneHot", one_hot, "axis"},
    {"RandomNormal", random_normal, "dtype mean scale seed shape", 0, Operator::random},
    {"RandomNormalLike", random_normal, "dtype mean scale seed", 0, Operator::random},
    {"RandomUniform", random_uniform, "dtype high low seed shape", 0, Operator::random},
    {"RandomUniformLike", random_uniform, "dtype high low seed", 0, Operator::random},
    {"Range", range},
    {"Shape", shape, "end start"},
    {"Size", [](Call& call) -> Values { return {Value::known({call.value(0).size()}, {})}; }},
};

}  // namespace

Family creation_operators() { return rows; }

}  // namespace tegula::onnx
