#include "llm/generation_config.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>

#include "core/text.h"
#include "core/utf8.h"
#include "llm/settings.h"
#include "text/gguf_tokenizer.h"

namespace tegula::llm {
namespace {

/// What is wrong with the settings, if anything. No comparison holds for NaN.
std::optional<std::string> find_fault(const Sampling& sampling) {
  const auto& [penalty, presence, frequency, ngram_size, temperature, top_k, top_p, min_p] = sampling;
  if (!std::isfinite(penalty) || penalty <= 0) return str("repetition_penalty must be positive, not ", penalty);
  if (!std::isfinite(presence)) return str("presence_penalty must be finite, not ", presence);
  if (!std::isfinite(frequency)) return str("frequency_penalty must be finite, not ", frequency);
  if (ngram_size < 0) return str("no_repeat_ngram_size must be 0 or more, not ", ngram_size);
  if (!std::isfinite(temperature) || temperature < 0) return str("temperature must be 0 or more, not ", temperature);
  if (top_k < 0) return str("top_k must be 0 or more, not ", top_k);
  if (std::isnan(top_p) || top_p < 0 || top_p > 1) return str("top_p must be from 0 to 1, not ", top_p);
  if (std::isnan(min_p) || min_p < 0 || min_p > 1) return str("min_p must be from 0 to 1, not ", min_p);
  return {};
}

std::optional<std::string> find_fault(const std::vector<std::string>& stop_strings) {
  // Each is looked for after each token, while the other requests wait.
  constexpr std::size_t most = 64, longest = 1024;
  if (stop_strings.size() > most) return str("stop_strings has ", stop_strings.size(), ", but the most are ", most);
  for (const std::string& stop : stop_strings) {
    if (stop.empty() || stop.size() > longest) {
      return str("each of stop_strings must have from 1 to ", longest, " bytes, not ", stop.size());
    }
    if (utf8::valid_prefix(stop) < stop.size()) return "stop_strings must be UTF-8";
  }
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

using When = Refusal::When;

void defer_refusals(GenerationConfig& config, const Json& json, When when, const std::vector<NeutralSetting>& settings,
                    std::optional<std::int64_t> prompt_limit = {}) {
  const char* advice =
      when == When::sampling ? "remove it, or generate with a temperature of 0" : "remove it to generate without it";
  for (const NeutralSetting& setting : settings) {
    try {
      refuse_unless_neutral(json, {setting}, advice);
    } catch (const Error& error) {
      config.refusals.push_back({error, when, prompt_limit});
    }
  }
}

bool takes_effect(const Refusal& refusal, const Request& request) {
  if (refusal.prompt_limit && std::ssize(request.prompt) >= *refusal.prompt_limit) return false;
  switch (refusal.when) {
    case When::greedy: return request.sampling.temperature == 0;
    case When::sampling: return request.sampling.temperature > 0;
    case When::penalizing: return request.sampling.repetition_penalty != 1;
    case When::ending: return !request.eos.empty();
    case When::always: break;
  }
  return true;
}

/// `fallback` has the values that `options` lack.
Sampling overridden(const Sampling& fallback, const GenerateOptions& options) {
  return {
      .repetition_penalty = options.repetition_penalty.value_or(fallback.repetition_penalty),
      .presence_penalty = options.presence_penalty.value_or(fallback.presence_penalty),
      .frequency_penalty = options.frequency_penalty.value_or(fallback.frequency_penalty),
      .no_repeat_ngram_size = options.no_repeat_ngram_size.value_or(fallback.no_repeat_ngram_size),
      .temperature = options.temperature.value_or(fallback.temperature),
      .top_k = options.top_k.value_or(fallback.top_k),
      .top_p = options.top_p.value_or(fallback.top_p),
      .min_p = options.min_p.value_or(fallback.min_p),
  };
}

/// Other engines spell "keep all" as -1.
std::int64_t read_top_k(const Json& json, std::string_view key, std::int64_t fallback) {
  return std::max<std::int64_t>(json.int_or(key, fallback), 0);
}

}  // namespace

Sampling GenerationConfig::sampling_for(const GenerateOptions& options) const {
  if (const auto fault = find_fault(overridden({}, options))) fail(ErrorCode::invalid_argument, *fault);
  Sampling chosen = overridden(sampling, options);
  const bool sampled = do_sample || options.temperature || options.top_k || options.top_p || options.min_p;
  if (!sampled || chosen.temperature == 0) {
    chosen = {chosen.repetition_penalty, chosen.presence_penalty, chosen.frequency_penalty,
              chosen.no_repeat_ngram_size};
  }
  if (const auto fault = find_fault(chosen)) fail(ErrorCode::invalid_file, source, ": ", *fault);
  return chosen;
}

std::vector<std::string> GenerationConfig::stop_strings_for(const GenerateOptions& options) const {
  if (options.stop_strings) {
    if (const auto fault = find_fault(*options.stop_strings)) fail(ErrorCode::invalid_argument, *fault);
    return *options.stop_strings;
  }
  if (const auto fault = find_fault(stop_strings)) fail(ErrorCode::invalid_file, source, ": ", *fault);
  return stop_strings;
}

std::optional<std::int64_t> GenerationConfig::max_tokens_for(const GenerateOptions& options, std::int64_t prompt_length,
                                                             std::int64_t context) const {
  if (options.max_tokens) {
    require(*options.max_tokens >= 0, "max_tokens must be 0 or more, not ", *options.max_tokens);
    return options.max_tokens;
  }
  if (max_new_tokens) {
    if (*max_new_tokens < 0) fail(ErrorCode::invalid_file, source, ": max_new_tokens is negative; give max_tokens");
    return max_new_tokens;
  }
  if (!max_length || *max_length >= context) return {};
  if (*max_length <= prompt_length) {
    fail(ErrorCode::out_of_range, source, ": max_length is ", *max_length, ", but the prompt has ", prompt_length,
         " tokens; give max_tokens");
  }
  return *max_length - prompt_length;
}

void GenerationConfig::check(const Request& request) const {
  for (const Refusal& refusal : refusals) {
    if (takes_effect(refusal, request)) throw Error(refusal.error);
  }
}

GenerationConfig read_generation_config(const std::optional<Json>& file, const Json& config) {
  const Json& json = file ? *file : config;
  GenerationConfig result{.source = json.where(), .do_sample = json.bool_or("do_sample", false)};
  result.sampling = {
      .repetition_penalty = json.double_or("repetition_penalty", 1),
      .presence_penalty = json.double_or("presence_penalty", 0),
      .frequency_penalty = json.double_or("frequency_penalty", 0),
      .no_repeat_ngram_size = json.int_or("no_repeat_ngram_size", 0),
      .temperature = json.double_or("temperature", 1),
      // transformers leaves its own default out of the file.
      .top_k = read_top_k(json, "top_k", result.do_sample ? 50 : 0),
      .top_p = json.double_or("top_p", 1),
      .min_p = json.double_or("min_p", 0),
  };
  if (const std::optional<Json> stops = json.find("stop_strings")) {
    for (const Json& stop : stops->is_array() ? stops->elements() : std::vector{*stops}) {
      result.stop_strings.push_back(stop.as_string());
    }
  }
  if (const std::optional<Json> most = json.find("max_new_tokens")) result.max_new_tokens = most->as_int();
  // In config.json it is a default that older versions of transformers wrote out.
  if (const std::optional<Json> most = json.find("max_length"); most && file && most->is_number())
    result.max_length = most->as_int();
  for (const Json& place : {config.find("text_config").value_or(config), config, json}) {
    if (const std::optional<Json> eos = place.find("eos_token_id")) result.eos_token_ids = read_token_ids(*eos);
  }

  defer_refusals(result, json, When::always,
                 {{"num_beams", 1},
                  {"num_beam_groups", 1},
                  {"num_return_sequences", 1},
                  {"dola_layers"},
                  {"guidance_scale", 1},
                  {"encoder_repetition_penalty", 1},
                  {"encoder_no_repeat_ngram_size", 0},
                  {"max_time"},
                  {"bad_words_ids"},
                  {"force_words_ids"},
                  {"constraints"},
                  {"sequence_bias"},
                  {"suppress_tokens"},
                  {"begin_suppress_tokens"},
                  {"forced_eos_token_id"},
                  {"token_healing", 0},
                  {"watermarking_config"}});
  defer_refusals(result, json, When::always, {{"forced_bos_token_id"}}, /*prompt_limit=*/2);
  defer_refusals(result, json, When::greedy, {{"penalty_alpha", 0}});
  defer_refusals(result, json, When::sampling, {{"top_h"}, {"typical_p", 1}, {"epsilon_cutoff", 0}, {"eta_cutoff", 0}});
  defer_refusals(result, json, When::ending, {{"min_new_tokens", 0}, {"exponential_decay_length_penalty"}});
  defer_refusals(result, json, When::ending, {{"min_length", 0}}, json.int_or("min_length", 0));
  return result;
}

GenerationConfig read_gguf_generation_config(const Json& metadata) {
  GenerationConfig result{.source = metadata.where(),
                          .do_sample = metadata.find("general.sampling.temp").has_value(),
                          .eos_token_ids = gguf_end_tokens(metadata)};
  result.sampling = {
      .repetition_penalty = metadata.double_or("general.sampling.penalty_repeat", 1),
      // In llama.cpp, a negative one is greedy too.
      .temperature = std::max(metadata.double_or("general.sampling.temp", 1), 0.0),
      .top_k = read_top_k(metadata, "general.sampling.top_k", result.do_sample ? 40 : 0),
      .top_p = metadata.double_or("general.sampling.top_p", 1),
      .min_p = metadata.double_or("general.sampling.min_p", 0),
  };
  defer_refusals(
      result, metadata, When::sampling,
      {{"general.sampling.sequence"}, {"general.sampling.xtc_probability", 0}, {"general.sampling.mirostat", 0}});
  defer_refusals(result, metadata, When::penalizing, {{"general.sampling.penalty_last_n", -1}});
  return result;
}

}  // namespace tegula::llm
