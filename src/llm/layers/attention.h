// Causal self-attention, in which several heads may share their keys and values.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "llm/layers/linear.h"
#include "llm/layers/norm.h"
#include "llm/layers/rope.h"
#include "llm/layers/step.h"

namespace tegula::llm {

struct AttentionNames {
  Name query{"self_attn.q_proj", "attn_q"}, key{"self_attn.k_proj", "attn_k"}, value{"self_attn.v_proj", "attn_v"};
  /// The three as one matrix, which is used if the checkpoint has it.
  Name joined{"self_attn.qkv_proj", "attn_qkv"};
  Name output{"self_attn.o_proj", "attn_output"};
  Name query_norm{"self_attn.q_norm", "attn_q_norm"}, key_norm{"self_attn.k_norm", "attn_k_norm"};
};

/// Where a layer keeps its keys and values.
struct KeySlots {
  int keys = 0, values = 0;
};

struct AttentionSettings {
  /// What the norms of queries and keys run over.
  enum class Norms : std::uint8_t { none, each_head, all_heads };

  std::optional<Rope> rope;
  /// How many keys a query sees, its own included.
  std::optional<std::int64_t> window;
  std::optional<double> scale;  ///< `1 / sqrt(head size)` by default.
  std::optional<double> softcap;
  Norms norms = Norms::none;
  bool bias = false, output_bias = false;
  bool transposed = false;  ///< The matrices are stored [in, out].
  /// GGUF has moved the rows that RoPE turns together next to each other.
  bool reordered_in_gguf = false;
  /// Each head's query is followed by a gate for its result.
  bool gated = false;
  /// The values are the keys, before their norm and RoPE.
  bool values_are_keys = false;
  /// It has no keys or values of its own, and sees those of an earlier layer.
  std::optional<KeySlots> shared;
  AttentionNames names = {};
};

struct Attention {
  AttentionSettings settings;
  std::int64_t heads = 0, head_size = 0;
  KeySlots slots;
  Projections inputs;
  Linear output;
  std::optional<Norm> query_norm, key_norm;

  // A family sets these itself.
  std::optional<Norm> value_norm;
  /// [heads]: a further score in each softmax, which has no value.
  std::optional<Tensor> sinks;
  /// A float32 factor for the queries at these positions.
  std::function<Tensor(const Tensor& positions)> query_factor;

  Tensor operator()(const Tensor& x, Step& step) const;
};

Attention load_attention(const Loader& layer, const Config& config, const AttentionSettings& settings);

/// [batch, width, heads * size] as [batch, heads, width, size], and back.
Tensor split_heads(const Tensor& x, std::int64_t size);
Tensor join_heads(const Tensor& heads);

/// Refuses heads that attention cannot take.
void require_head_size(const Settings& settings, std::string_view name, std::int64_t size);

/// The size of the window, if the layers have one.
inline const Name sliding_window{"sliding_window", "attention.sliding_window"};
/// Which layers have it, if the settings list them.
std::optional<std::vector<bool>> windowed_layers(const Settings& settings, const Config& config);

}  // namespace tegula::llm
