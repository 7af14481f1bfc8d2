// Each family reads its settings and its weights, from either format, and gives its layers.
#pragma once

#include "llm/layers/decoder.h"

namespace tegula::llm {

using Family = Decoder (*)(const Loader&);

/// Refuses a model of an unknown type.
Family find_family(const Settings& settings);

/// Runs `family`, and refuses the settings and the weights that it left unread.
Decoder load_decoder(Family family, const Loader& loader);

Decoder load_deepseek_v3(const Loader& loader);
Decoder load_gemma2(const Loader& loader);
Decoder load_gemma3(const Loader& loader);
Decoder load_gemma4(const Loader& loader);
Decoder load_glm4_moe_lite(const Loader& loader);
Decoder load_gpt2(const Loader& loader);
Decoder load_gpt_oss(const Loader& loader);
Decoder load_granite(const Loader& loader);
Decoder load_granite4(const Loader& loader);
Decoder load_lfm2(const Loader& loader);
Decoder load_llama(const Loader& loader);
Decoder load_ministral3(const Loader& loader);
Decoder load_mistral(const Loader& loader);
Decoder load_mixtral(const Loader& loader);
Decoder load_olmo2(const Loader& loader);
Decoder load_phi3(const Loader& loader);
Decoder load_qwen2(const Loader& loader);
Decoder load_qwen3(const Loader& loader);
Decoder load_qwen3_5(const Loader& loader);
Decoder load_qwen3_5_moe(const Loader& loader);
Decoder load_qwen3_moe(const Loader& loader);
Decoder load_smollm3(const Loader& loader);

}  // namespace tegula::llm
