#include "llm/generation_config.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>

#include "core/text.h"
#include "llm/config.h"
#include "llm/text/gguf_tokenizer.h"

namespace tegula::llm {
namespace {

/// What is wrong with the settings, if anything. No comparison holds for NaN.
std::optional<std::string> find_fault(const Sampling& sampling) {
  const auto& [penalty, temperature, top_k, top_p] = sampling;
  if (!std::isfinite(penalty) || penalty <= 0) return str("repetition_penalty must be positive, not ", penalty);
  if (!std::isfinite(temperature) || temperature < 0) return str("temperature must be 0 or more, not ", temperature);
  if (top_k < 0) return str("top_k must be 0 or more, not ", top_k);
  if (std::isnan(top_p) || top_p < 0 || top_p > 1) return str("top_p must be from 0 to 1, not ", top_p);
  return {};
}

std::vector<TokenId> read_token_ids(const Json& setting) {
  std::vector<TokenId> ids;
  for (const std::int64_t id : setting.is_array() ? setting.as_ints() : std::vector{setting.as_int()}) {
    if (id < 0 || id > std::numeric_limits<TokenId>::max()) {
      fail(ErrorCode::invalid_file, setting.where(), " has ", id, ", which is not a token id");
    }
    ids.push_back(static_cast<TokenId>(id));
  }
  return ids;
}

}  // namespace

Sampling GenerationConfig::sampling_for(const GenerateOptions& options) const {
  if (refusal && !options.temperature) throw Error(*refusal);
  const bool sampled = do_sample || options.top_k || options.top_p;
  const Sampling chosen{
      .repetition_penalty = options.repetition_penalty.value_or(sampling.repetition_penalty),
      .temperature = options.temperature.value_or(sampled ? sampling.temperature : 0),
      .top_k = options.top_k.value_or(sampling.top_k),
      .top_p = options.top_p.value_or(sampling.top_p),
  };
  if (const std::optional<std::string> fault = find_fault(chosen)) fail(ErrorCode::invalid_argument, *fault);
  return chosen;
}

GenerationConfig read_generation_config(const Json& json, const Json& config) {
  refuse_unless_neutral(json,
                        {{"num_beams", 1},
                         {"num_beam_groups", 1},
                         {"num_return_sequences", 1},
                         {"penalty_alpha", 0},
                         {"dola_layers"},
                         {"guidance_scale", 1},
                         {"min_p", 0},
                         {"top_h"},
                         {"typical_p", 1},
                         {"epsilon_cutoff", 0},
                         {"eta_cutoff", 0},
                         {"presence_penalty", 0},
                         {"frequency_penalty", 0},
                         {"encoder_repetition_penalty", 1},
                         {"no_repeat_ngram_size", 0},
                         {"encoder_no_repeat_ngram_size", 0},
                         {"exponential_decay_length_penalty"},
                         {"min_length", 0},
                         {"min_new_tokens", 0},
                         {"max_time"},
                         {"stop_strings"},
                         {"bad_words_ids"},
                         {"force_words_ids"},
                         {"constraints"},
                         {"sequence_bias"},
                         {"suppress_tokens"},
                         {"begin_suppress_tokens"},
                         {"forced_bos_token_id"},
                         {"forced_eos_token_id"},
                         {"token_healing", 0},
                         {"watermarking_config"}},
                        "remove it to generate without it");

  GenerationConfig result{.do_sample = json.bool_or("do_sample", false)};
  result.sampling = {
      .repetition_penalty = json.double_or("repetition_penalty", 1),
      .temperature = json.double_or("temperature", 1),
      // transformers leaves its own default out of the file.
      .top_k = json.int_or("top_k", result.do_sample ? 50 : 0),
      .top_p = json.double_or("top_p", 1),
  };
  if (const std::optional<std::string> fault = find_fault(result.sampling)) {
    fail(ErrorCode::invalid_file, json.where(), ": ", *fault);
  }
  if (const std::optional<Json> most = json.find("max_new_tokens")) {
    if (most->as_int() < 0) fail(ErrorCode::invalid_file, most->where(), " is negative");
    result.max_tokens = most->as_int();
  }
  for (const Json& file : {config, json}) {
    if (const std::optional<Json> eos = file.find("eos_token_id")) result.eos_token_ids = read_token_ids(*eos);
  }
  return result;
}

GenerationConfig read_gguf_generation_config(const Json& metadata) {
  GenerationConfig result{.do_sample = metadata.find("general.sampling.temp").has_value(),
                          .eos_token_ids = gguf_end_tokens(metadata)};
  result.sampling = {
      .repetition_penalty = metadata.double_or("general.sampling.penalty_repeat", 1),
      .temperature = metadata.double_or("general.sampling.temp", 1),
      .top_k = std::max<std::int64_t>(metadata.int_or("general.sampling.top_k", 0), 0),
      .top_p = metadata.double_or("general.sampling.top_p", 1),
  };
  if (const std::optional<std::string> fault = find_fault(result.sampling)) {
    fail(ErrorCode::invalid_file, metadata.where(), ": ", *fault);
  }
  // Nobody can be asked to edit such a file, so the model loads all the same.
  try {
    refuse_unless_neutral(metadata,
                          {{"general.sampling.sequence"},
                           {"general.sampling.min_p", 0},
                           {"general.sampling.xtc_probability", 0},
                           {"general.sampling.penalty_last_n", -1},
                           {"general.sampling.mirostat", 0}},
                          "give a temperature to generate without it");
  } catch (const Error& error) {
    result.refusal = error;
  }
  return result;
}

}  // namespace tegula::llm
