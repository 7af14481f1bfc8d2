// Linear quantisation to FP8, and to integers of 8 bits or more.
#include "core/bits.h"
#include "onnx/operators.h"
#include "tegula/ops.h"

namespace tegula::onnx {
namespace {

/// A scale or a zero point, spread over the first input: it has one value, one for each index of an axis, or one for
/// each block of it.
Tensor parameter(const Call& call, int input) {
  const Tensor x = call[0], given = call[input];
  if (given.size() == 1) return reshape(given, {});
  const int axis = call.axis(x.ndim(), 1);
  const std::int64_t block = call.integer("block_size", 0);
  if (block <= 0) return along(given, axis, x.ndim());
  return take(given, floor_divide(arange(x.shape(axis), {.device = call.device()}), block), {.axis = axis});
}

/// The cast saturates.
Tensor quantized(const Tensor& steps, const TensorLike& zero_point, Dtype dtype) {
  return astype(round(wide(steps)) + zero_point, dtype);
}

Values quantize(Call& call) {
  const Dtype dtype = call.has(2) ? call.value(2).dtype() : call.dtype("output_dtype", uint8);
  const Dtype precision = call.dtype("precision", call.value(1).dtype());
  const Tensor steps = astype(call[0], precision) / astype(parameter(call, 1), precision);
  if (is_float8(dtype)) return {cast(call, call.has(2) ? wide(steps) + parameter(call, 2) : steps, dtype)};
  return {quantized(steps, call.has(2) ? TensorLike(parameter(call, 2)) : 0, dtype)};
}

Values dequantize(Call& call) {
  Tensor steps = astype(call[0], is_float8(call[0].dtype()) ? float32 : int32);
  if (call.has(2)) steps = steps - parameter(call, 2);
  return {astype(steps * wide(parameter(call, 1)), call.dtype("output_dtype", call.value(1).dtype()))};
}

Values quantize_dynamically(Call& call) {
  const Tensor x = call[0], low = minimum(min(x), 0), range = maximum(max(x), 0) - low;
  const Tensor scale = where(range == 0, 1, range) / 255;
  const Tensor zero_point = quantized(-low / scale, 0, uint8);
  return {quantized(x / scale, zero_point, uint8), scale, zero_point};
}

/// A vector of parameters of the left operand has one for each row.
Tensor of_rows(const Tensor& values) {
  return values.ndim() == 1 && values.size() > 1 ? expand_dims(values, 1) : values;
}

Tensor integer_product(const Call& call, int a, int a_zero, int b, int b_zero) {
  const Tensor left = astype(call[a], int32), right = astype(call[b], int32);
  return matmul(call.has(a_zero) ? left - of_rows(call[a_zero]) : left,
                call.has(b_zero) ? right - call[b_zero] : right);
}

Values quantized_product(Call& call) {
  for (const int input : {0, 3, 7}) {
    const Dtype dtype = call.value(input).dtype();
    if (!is_integer(dtype)) refuse("an operand of ", dtype);
  }
  const Tensor scale = wide(of_rows(call[1])) * wide(call[4]) / wide(call[6]);
  return {quantized(integer_product(call, 0, 2, 3, 5) * scale, call[7], call.value(7).dtype())};
}

Tensor integer_convolution(const Call& call, int x, int x_zero, int w, int w_zero, const std::optional<Tensor>& bias) {
  const auto centred = [&](int input, int zero) {
    const Tensor values = astype(call[input], int32);
    return call.has(zero) ? values - along(call[zero], 0, values.ndim()) : values;
  };
  return convolution(call, centred(x, x_zero), centred(w, w_zero), bias);
}

Values quantized_convolution(Call& call) {
  const Tensor sums = integer_convolution(call, 0, 2, 3, 5, call.optional(8));
  return {quantized(sums * (call[1] * along(call[4], 1, sums.ndim()) / call[6]), call[7], call.value(7).dtype())};
}

constexpr Operator rows[] = {
    {"ConvInteger", [](Call& call) -> Values { return {integer_convolution(call, 0, 2, 1, 3, {})}; },
     convolution_attributes},
    {"DequantizeLinear", dequantize, "axis block_size output_dtype"},
    {"DynamicQuantizeLinear", quantize_dynamically},
    {"MatMulInteger", [](Call& call) -> Values { return {integer_product(call, 0, 2, 1, 3)}; }},
    {"QLinearConv", quantized_convolution, convolution_attributes},
    {"QLinearMatMul", quantized_product},
    {"QuantizeLinear", quantize, "axis block_size output_dtype precision saturate"},
};

}  // namespace

Family quantization_operators() { return rows; }

}  // namespace tegula::onnx
