// What the generations of Gemma share.
#pragma once

#include <cstdint>
#include <optional>

#include "llm/layers/decoder.h"

namespace tegula::llm::gemma {

inline const Name before_mlp{"pre_feedforward_layernorm", "ffn_norm"};
inline const Name after_mlp{"post_feedforward_layernorm", "post_ffw_norm"};

Defaults defaults(std::int64_t vocab_size, std::int64_t layers, std::int64_t context_length, NormKind norm);
/// `logit_softcap` is the default.
Decoder load_ends(const Loader& loader, const Config& config, std::optional<double> logit_softcap);
Residual around_attention(const Loader& layer, const Config& config, Layer attention);

}  // namespace tegula::llm::gemma
