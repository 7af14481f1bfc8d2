// A decoder-only language model, as functions of tensors.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "llm/config.h"
#include "llm/layers/linear.h"
#include "llm/layers/norm.h"
#include "llm/layers/step.h"

namespace tegula::llm {

/// From [batch, width, hidden] to the same.
using Layer = std::function<Tensor(const Tensor&, Step&)>;

/// `x + scale * after(inner(before(x)))`.
struct Residual {
  std::optional<Norm> before;
  Layer inner;
  std::optional<Norm> after;
  double scale = 1;

  Tensor operator()(const Tensor& x, Step& step) const;
  /// What it adds to `x`.
  Tensor change(const Tensor& x, Step& step) const;
};

struct Decoder {
  Device device;
  Dtype dtype = float32;
  std::int64_t vocab_size = 0, context_length = 0;

  Matrix embedding;
  double embedding_scale = 1;
  /// [context length, hidden], for a model that has learned its positions.
  std::optional<Tensor> position_embedding;
  std::vector<Layer> layers;
  Norm final_norm;
  Matrix head;
  double logit_scale = 1;
  std::optional<double> logit_softcap;

  /// With longrope, a text of more tokens than this has other positions, so one that grows past it is read again.
  std::optional<std::int64_t> short_context;
  bool has_experts = false;
  /// What the layers have declared, by slot.
  std::vector<State> states;
  std::int64_t nbytes = 0;

  void add(Residual residual) { layers.emplace_back(std::move(residual)); }

  /// The last layer's output [batch, width, hidden].
  Tensor hidden_states(Step step) const;
  /// In float32.
  Tensor logits(const Tensor& hidden) const;

  bool is_long(std::int64_t length) const { return short_context && length > *short_context; }
  /// Throws if there are no position embeddings for `length` tokens.
  void require_positions(std::int64_t length) const;
};

/// The norms that most families have before attention and before the MLP.
inline const Name attention_norm{"input_layernorm", "attn_norm"}, mlp_norm{"post_attention_layernorm", "ffn_norm"};

struct DecoderNames {
  Name embedding{"embed_tokens", "token_embd"}, final_norm{"norm", "output_norm"};
};

/// The embedding, the final norm and the head, with no layers between them yet.
Decoder load_ends(const Loader& loader, const Config& config, const DecoderNames& names = {});

}  // namespace tegula::llm
