#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tegula/llm.h"

namespace tegula::llm {

/// As in `GenerateOptions`. The defaults take the likeliest token.
struct Sampling {
  double repetition_penalty = 1, presence_penalty = 0, frequency_penalty = 0;
  std::int64_t no_repeat_ngram_size = 0;
  double temperature = 0;
  std::int64_t top_k = 0;
  double top_p = 1, min_p = 0;

  bool penalizes() const { return repetition_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0; }
};

/// What is to be generated, once it has been checked and the model's defaults are filled in.
struct Request {
  std::vector<TokenId> prompt;
  /// The length at which the text ends, if nothing else ends it first.
  std::int64_t limit = 0;
  StopReason reason_at_limit = StopReason::max_tokens;
  std::vector<TokenId> eos;
  std::vector<std::string> stop_strings;

  Sampling sampling;
  std::uint64_t seed = 0;
  std::map<TokenId, double> logit_bias;
  std::optional<GrammarMatcher> matcher;
  std::optional<std::int64_t> logprobs;

  /// If the model has a tokenizer.
  std::optional<DecodeStream> decoder;
  std::stop_token stop;
};

}  // namespace tegula::llm
