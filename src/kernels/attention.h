#pragma once

#include <optional>

#include "lang/trace.h"

namespace tegula::kernels {

/// All but the keys' length are at least 1, and `heads` is a multiple of `key_heads`.
struct Attention {
  lang::Operand q;    ///< [batch, heads, queries, dim], of a floating dtype that `k`, `v` and `out` share
  lang::Operand k;    ///< [batch, key_heads, keys, dim]
  lang::Operand v;    ///< [batch, key_heads, keys, value_dim]
  lang::Operand out;  ///< [batch, heads, queries, value_dim]
  std::optional<lang::Operand> mask;        ///< [batch, heads, queries, keys]: bool keeps, floats add
  std::optional<lang::Operand> key_length;  ///< [batch] integers, checked against `keys`
  double scale = 1;
  /// How many keys a query sees before and after the one it is aligned with. Causal attention has `right` 0.
  std::optional<std::int64_t> left, right;
  /// Where keys are split, what each split found: of `partial_attention_shape`, in the dtype of the sums.
  std::optional<lang::Operand> partial;
};

/// The shape of `Attention::partial`, if the keys are to be split.
std::optional<Shape> partial_attention_shape(const Attention& problem, const Target& target);

/// Records flash attention, within `lang::trace`. It writes `partial` if there is one, and otherwise `out`.
Grid attention(const Attention& problem);
/// Records the kernel that makes `out` of `partial`.
Grid merge_attention(const Attention& problem);

}  // namespace tegula::kernels
