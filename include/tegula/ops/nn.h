// The layers of neural networks. They take floats, compute half precision in float32, and give the dtype of their first
// operand.
#pragma once

#include <cstdint>
#include <optional>

#include "tegula/tensor.h"

namespace tegula {

Tensor softmax(const Tensor& x, int axis = -1);
Tensor log_softmax(const Tensor& x, int axis = -1);

struct RmsNormOptions {
  std::optional<Tensor> weight;  ///< As long as the last axis.
  double eps = 1e-5;
};
/// `x / sqrt(mean(x²) + eps) * weight`, over the last axis.
Tensor rms_norm(const Tensor& x, const RmsNormOptions& options = {});

struct LayerNormOptions {
  std::optional<Tensor> weight;  ///< As long as the last axis.
  std::optional<Tensor> bias;
  double eps = 1e-5;
};
/// `(x - mean(x)) / sqrt(var(x) + eps) * weight + bias`, over the last axis.
Tensor layer_norm(const Tensor& x, const LayerNormOptions& options = {});

struct RopeOptions {
  /// Pairs are neighbours, `(2i, 2i + 1)`, instead of `(i, i + dim / 2)`.
  bool interleaved = false;
};
/// Rotary position embedding: turns pair `i` of the last axis of `x` by the angle `position * inverse_frequencies[i]`.
/// `positions` broadcasts to the shape of `x` without its last axis, so `[length]` serves `[batch, heads, length,
/// dim]`. `inverse_frequencies` is `[dim / 2]`.
Tensor rope(const Tensor& x, const Tensor& positions, const Tensor& inverse_frequencies,
            const RopeOptions& options = {});

/// How many keys a query sees before and after the one that it is aligned with. Nothing sets no bound.
struct AttentionWindow {
  std::optional<std::int64_t> left;
  std::optional<std::int64_t> right;
};

struct AttentionOptions {
  /// No query sees a key after its own. The last query is aligned with the last key.
  bool causal = false;
  /// Broadcasts to `[batch, heads, queries, keys]`. Bools keep a key where true, and floats are added to the scores.
  std::optional<Tensor> mask;
  std::optional<double> scale;  ///< `1 / sqrt(dim)` by default.
  AttentionWindow window;
  /// Integers that broadcast to `[batch]`: later keys are never read, and the alignment follows it.
  std::optional<Tensor> key_length;
  /// Each score `s` becomes `softcap * tanh(s / softcap)`, after the scale and before the mask.
  std::optional<double> softcap;
  /// Floats that broadcast to `[batch, heads]`: one more score in each row's softmax, which has no value.
  std::optional<Tensor> sinks;
};
/// `softmax(q · kᵀ · scale + mask) · v` over `[batch, heads, length, dim]`, in memory linear in the length. `k` and `v`
/// may have fewer heads, a divisor of those of `q`, and `v` a `dim` of its own. A query that sees no key gives zeros.
/// `dim` is at most 576.
Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options = {});

}  // namespace tegula
