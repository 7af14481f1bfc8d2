#include "llm/settings.h"

#include <algorithm>

#include "core/text.h"

namespace tegula::llm {
namespace {

bool is_neutral(const Json& setting, std::optional<double> neutral) {
  if (setting.is_bool()) return neutral == (setting.as_bool() ? 1 : 0);
  if (setting.is_number()) return neutral == setting.as_double();
  return (setting.is_array() && setting.elements().empty()) || (setting.is_object() && setting.members().empty());
}

bool is_zero(const std::optional<Json>& setting) { return setting && setting->is_number() && is_neutral(*setting, 0); }

/// The value with which a key of GGUF does nothing, in a family that has no use for it.
std::optional<double> neutral_in_gguf(std::string_view key) {
  const auto is_among = [&](std::initializer_list<std::string_view> keys) { return std::ranges::count(keys, key) > 0; };
  if (is_among({"attention.clamp_kqv", "attention.max_alibi_bias", "attention.sliding_window", "pooling_type",
                "expert_count", "expert_used_count", "expert_shared_count", "expert_shared_feed_forward_length",
                "use_parallel_residual"})) {
    return 0;
  }
  if (is_among({"attention.causal", "expert_gating_func", "expert_weights_norm", "expert_weights_scale",
                "expert_group_count", "expert_group_used_count"})) {
    return 1;
  }
  return {};
}

}  // namespace

Settings Settings::of_transformers(const Json& config) {
  return {config, config.find("text_config").value_or(config), ""};
}

Settings Settings::of_gguf(const Json& metadata) {
  if (metadata.string_or("general.type", "model") != "model") refuse_setting(metadata.at("general.type"));
  return {metadata, metadata, metadata.at("general.architecture").as_string() + '.'};
}

std::string Settings::key_of(const Name& name) const {
  if (!is_gguf()) return name.transformers;
  return name.gguf.empty() ? "" : *asked_.insert(prefix_ + name.gguf).first;
}

std::optional<Json> Settings::find(const Name& name) const {
  const std::string key = key_of(name);
  return key.empty() ? std::nullopt : text_.find(key);
}

Json Settings::at(const Name& name) const { return text_.at(key_of(name)); }

bool Settings::is_null(const Name& name) const {
  const std::string key = key_of(name);
  const auto is_it = [&](const auto& member) { return member.first == key && member.second.is_null(); };
  return !key.empty() && std::ranges::any_of(text_.members(), is_it);
}

std::int64_t Settings::size(const Name& name, std::optional<std::int64_t> fallback, std::int64_t most) const {
  return fallback ? size_or(find(name), *fallback, most) : as_size(at(name), most);
}

std::int64_t Settings::count(const Name& name, std::int64_t fallback, std::int64_t most) const {
  return is_zero(find(name)) ? 0 : size(name, fallback, most);
}

double Settings::positive(const Name& name, std::optional<double> fallback) const {
  return fallback ? positive_or(find(name), *fallback) : as_positive(at(name));
}

bool Settings::flag(const Name& name, bool fallback) const {
  const std::optional<Json> setting = find(name);
  return setting ? setting->as_bool() : fallback;
}

std::optional<std::int64_t> Settings::size_or_none(const Name& name, std::optional<std::int64_t> fallback) const {
  const std::optional<Json> setting = find(name);
  if (is_null(name) || is_zero(setting)) return {};
  return setting ? as_size(*setting) : fallback;
}

std::optional<double> Settings::positive_or_none(const Name& name, std::optional<double> fallback) const {
  const std::optional<Json> setting = find(name);
  if (is_null(name) || is_zero(setting)) return {};
  return setting ? as_positive(*setting) : fallback;
}

std::optional<std::vector<Json>> Settings::by_layer(const Name& name, std::int64_t layers) const {
  const std::optional<Json> list = find(name);
  if (!list) return {};
  if (is_gguf() && !list->is_array()) return std::vector(layers, *list);
  std::vector<Json> entries = list->elements();
  // GGUF also counts the layers that guess further tokens.
  const std::int64_t guessing = count({"", "nextn_predict_layers"}, 0, max_layers);
  if (std::ssize(entries) != layers && std::ssize(entries) != layers + guessing) {
    fail(ErrorCode::invalid_file, list->where(), " has ", entries.size(), " entries for ", layers, " layers");
  }
  entries.erase(entries.begin() + layers, entries.end());
  return entries;
}

std::optional<std::vector<bool>> Settings::layers_where(const Name& name, std::int64_t layers, std::string_view yes,
                                                        std::string_view no) const {
  if (const std::optional<Json> period = find(name); is_gguf() && period && period->is_number()) {
    return all_but_every(as_size(*period), layers);
  }
  const std::optional<std::vector<Json>> entries = by_layer(name, layers);
  if (!entries) return {};
  std::vector<bool> answers;
  for (const Json& entry : *entries) {
    if (is_gguf() || yes.empty()) {
      answers.push_back(entry.is_bool() ? entry.as_bool() : entry.as_int() != 0);
    } else if (entry.as_string() == yes || entry.as_string() == no) {
      answers.push_back(entry.as_string() == yes);
    } else {
      refuse_setting(entry, str("a layer is ", yes, " or ", no));
    }
  }
  return answers;
}

void Settings::expect(const Name& name, std::optional<double> value, std::string_view advice) const {
  const std::optional<Json> setting = find(name);
  if (setting && !is_neutral(*setting, value)) refuse_setting(*setting, advice);
}

void Settings::expect_text(const Name& name, std::string_view value) const {
  const std::optional<Json> setting = find(name);
  if (setting && setting->as_string() != value) refuse_setting(*setting, str("only ", value, " is"));
}

void Settings::refuse_the_rest() const {
  if (!is_gguf()) return;
  for (const char* remark : {"rope.scaling.original_context_length", "rope.scaling.finetuned", "tensor_data_layout"}) {
    find({"", remark});
  }
  for (const auto& [key, value] : file_.members()) {
    if (!key.starts_with(prefix_) || asked_.contains(std::string(key))) continue;
    const std::string_view own = key.substr(prefix_.size());
    // The file does not say which layers would have the window, but one as long as the context changes nothing.
    if (own == "attention.sliding_window" && value.as_int() >= size({"", "context_length"})) continue;
    const std::optional<double> neutral = neutral_in_gguf(own);
    if (!neutral || !is_neutral(value, neutral)) refuse_setting(value);
  }
}

std::vector<bool> all_but_every(std::int64_t period, std::int64_t layers) {
  std::vector<bool> answers(layers);
  for (std::int64_t i = 0; i < layers; ++i) answers[i] = (i + 1) % period != 0;
  return answers;
}

std::int64_t as_size(const Json& setting, std::int64_t most) {
  const std::int64_t size = setting.as_int();
  if (size < 1 || size > most) {
    fail(ErrorCode::invalid_file, setting.where(), " is ", size, ", but must be from 1 to ", most);
  }
  return size;
}

std::int64_t size_or(const std::optional<Json>& setting, std::int64_t fallback, std::int64_t most) {
  return setting ? as_size(*setting, most) : fallback;
}

double as_positive(const Json& setting) {
  if (setting.as_double() <= 0) {
    fail(ErrorCode::invalid_file, setting.where(), " is ", setting.excerpt(), ", but must be positive");
  }
  return setting.as_double();
}

double positive_or(const std::optional<Json>& setting, double fallback) {
  return setting ? as_positive(*setting) : fallback;
}

std::optional<Json> find_any(const Json& json, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    if (std::optional<Json> setting = json.find(key)) return setting;
  }
  return {};
}

void refuse_setting(const Json& setting, std::string_view advice) {
  fail(ErrorCode::unsupported, setting.where(), " is ", setting.excerpt(), ", which is not implemented",
       advice.empty() ? "" : "; ", advice);
}

void refuse_unless_neutral(const Json& json, const std::vector<NeutralSetting>& settings, std::string_view advice) {
  for (const auto& [key, neutral] : settings) {
    const std::optional<Json> setting = json.find(key);
    if (setting && !is_neutral(*setting, neutral)) refuse_setting(*setting, advice);
  }
}

}  // namespace tegula::llm
