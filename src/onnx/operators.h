// The table from ONNX's operators to Tegula's. Each file of operators/ holds the rows of one family.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "onnx/call.h"
#include "tegula/axes.h"

namespace tegula::onnx {

struct Operator {
  enum Kind : std::uint8_t {
    pure,  ///< Folded where its inputs are known.
    random,
    control,
  };

  std::string_view type;
  Values (*function)(Call&);
  /// Separated by spaces. A node with any other is refused.
  std::string_view attributes = "";
  /// Older versions mean something else, and no attribute tells them apart.
  std::int64_t since = 0;
  Kind kind = pure;

  Names attribute_names() const;
};

/// Null if there is none.
const Operator* find_operator(std::string_view type);

using Family = std::span<const Operator>;
Family attention_operators();
Family control_operators();
Family convolution_operators();
Family creation_operators();
Family elementwise_operators();
Family indexing_operators();
Family layer_operators();
Family manipulation_operators();
Family quantization_operators();
Family recurrent_operators();
Family reduction_operators();
Family sampling_operators();

/// What `recognise_layers` makes of a softmax between two products. It has the attributes of the softmax.
struct SpelledOutAttention {
  enum Input : std::uint8_t { q, k_transposed, v, mask, fused_mask, q_factor, k_factor, factor, divisor, input_count };
  /// A further attribute.
  static constexpr const char* zeroes_nan = "zeroes_nan";
  static const Operator op;
  /// Makes `fused_mask`. A softmax gives NaN for a row that is masked throughout, where the fused operator gives zeros.
  static const Operator nan_for_hidden_rows;
};

// Shared by the families.

/// Saturates at the largest FP8, unless the attribute `saturate` is 0.
Tensor cast(const Call& call, const Tensor& x, Dtype dtype);
/// Narrow floats as float32, so that a formula rounds only once.
Tensor wide(const Tensor& x);
/// What to divide floats by so that their squares stay in range: the largest over `axes`, which it keeps, or else 1.
Tensor largest_magnitude(const Tensor& x, const Axes& axes);
/// The product of the extents from `begin` up to `end`.
std::int64_t extent_of(const Shape& shape, std::int64_t begin, std::int64_t end);
/// A vector as a tensor of `rank` that varies along `axis`.
Tensor along(const Tensor& vector, int axis, int rank);
void require_rank(const Tensor& x, int least, int most = max_rank);
/// With the attributes of a Conv node.
Tensor convolution(const Call& call, const Tensor& x, const Tensor& w, const std::optional<Tensor>& bias);
constexpr std::string_view convolution_attributes = "auto_pad dilations group kernel_shape pads strides";
/// `rows` on the axes that a Softmax node means: one, or before opset 13 all from that one on.
Tensor over_softmax_axes(const Call& call, const Tensor& x, Tensor (*rows)(const Tensor&, int axis));

}  // namespace tegula::onnx
