#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "formats/json.h"
#include "llm/sampling.h"
#include "tegula/error.h"
#include "tegula/llm.h"

namespace tegula::llm {

/// How a model's makers want it to generate.
struct GenerationConfig {
  bool do_sample = false;
  Sampling sampling{.temperature = 1};
  std::optional<std::int64_t> max_tokens;
  std::vector<TokenId> eos_token_ids;
  /// Why these settings cannot be followed. It is thrown unless the caller gives a temperature.
  std::optional<Error> refusal;

  /// The caller's settings, checked, and these where the caller has none.
  Sampling sampling_for(const GenerateOptions& options) const;
};

/// `json` is generation_config.json, or for a model without one, its `config`.
GenerationConfig read_generation_config(const Json& json, const Json& config);
GenerationConfig read_gguf_generation_config(const Json& metadata);

}  // namespace tegula::llm
