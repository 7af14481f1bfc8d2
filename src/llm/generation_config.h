#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "formats/json.h"
#include "llm/engine/request.h"
#include "tegula/error.h"
#include "tegula/llm.h"

namespace tegula::llm {

/// A setting of the model that cannot be followed, and which generations it would change.
struct Refusal {
  enum class When : std::uint8_t { always, greedy, sampling, penalizing, ending };

  Error error;
  When when = When::always;
  /// It changes nothing after a prompt of this many tokens.
  std::optional<std::int64_t> prompt_limit;
};

/// How a model's makers want it to generate. No setting is checked until a generation needs it.
struct GenerationConfig {
  std::string source;  ///< For errors.
  bool do_sample = false;
  Sampling sampling{.temperature = 1};
  std::optional<std::int64_t> max_new_tokens, max_length;
  std::vector<TokenId> eos_token_ids;
  std::vector<std::string> stop_strings;
  std::vector<Refusal> refusals;

  /// The caller's settings, and these where the caller has none.
  Sampling sampling_for(const GenerateOptions& options) const;
  std::vector<std::string> stop_strings_for(const GenerateOptions& options) const;
  std::optional<std::int64_t> max_tokens_for(const GenerateOptions& options, std::int64_t prompt_length,
                                             std::int64_t context) const;
  /// Throws the first of `refusals` that would change the result of `request`.
  void check(const Request& request) const;
};

/// `file` is generation_config.json. A model without one has its settings in `config`.
GenerationConfig read_generation_config(const std::optional<Json>& file, const Json& config);
GenerationConfig read_gguf_generation_config(const Json& metadata);

}  // namespace tegula::llm
