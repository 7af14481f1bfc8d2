// A model's settings: its config.json, or the metadata of its GGUF file.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "formats/json.h"

namespace tegula::llm {

/// What transformers calls a setting or a weight, and what GGUF does. Either is empty if that format lacks it.
struct Name {
  std::string transformers, gguf;

  Name operator+(const std::string& suffix) const {
    return {transformers.empty() ? "" : transformers + suffix, gguf.empty() ? "" : gguf + suffix};
  }
};

// Far beyond any real model, and small enough that no product of two sizes overflows.
inline constexpr std::int64_t max_size = std::int64_t{1} << 24;
inline constexpr std::int64_t max_layers = 4096;
inline constexpr std::int64_t max_experts = 16384;

/// A setting that is not implemented, and the value with which it does nothing.
struct NeutralSetting {
  std::string_view key;
  std::optional<double> value = {};  ///< False is 0. With nothing, only an empty list or object is neutral.
};

/// Null counts as absent. A setting without a fallback must be there.
class Settings {
 public:
  /// Those of a multimodal model are its `text_config`.
  static Settings of_transformers(const Json& config);
  /// The keys that start with the architecture's name, which a `Name` leaves out.
  static Settings of_gguf(const Json& metadata);

  bool is_gguf() const { return !prefix_.empty(); }
  /// The `model_type`, or GGUF's architecture.
  Json type() const { return file_.at(is_gguf() ? "general.architecture" : "model_type"); }
  /// The whole file, and the part of it that is about text.
  const Json& file() const { return file_; }
  const Json& text() const { return text_; }

  std::optional<Json> find(const Name& name) const;
  Json at(const Name& name) const;
  /// For the few settings whose null means "none", where leaving them out means the default.
  bool is_null(const Name& name) const;

  std::int64_t size(const Name& name, std::optional<std::int64_t> fallback = {}, std::int64_t most = max_size) const;
  /// The same, but it may be 0.
  std::int64_t count(const Name& name, std::int64_t fallback, std::int64_t most = max_size) const;
  double positive(const Name& name, std::optional<double> fallback = {}) const;
  bool flag(const Name& name, bool fallback) const;
  /// Null and 0 mean none.
  std::optional<std::int64_t> size_or_none(const Name& name, std::optional<std::int64_t> fallback = {}) const;
  std::optional<double> positive_or_none(const Name& name, std::optional<double> fallback = {}) const;

  /// A list with an entry for each of the `layers`. GGUF may give one value for them all.
  std::optional<std::vector<Json>> by_layer(const Name& name, std::int64_t layers) const;
  /// For each layer, whether such a list says `yes` or true, rather than `no` or false.
  std::optional<std::vector<bool>> layers_where(const Name& name, std::int64_t layers, std::string_view yes = {},
                                                std::string_view no = {}) const;

  /// Refuses any other value. With nothing, only an empty list or object is accepted.
  void expect(const Name& name, std::optional<double> value, std::string_view advice = {}) const;
  void expect_text(const Name& name, std::string_view value) const;
  /// Any key of a GGUF file may change the result, so one that nobody has asked for is refused.
  void refuse_the_rest() const;

 private:
  Settings(Json file, Json text, std::string prefix)
      : file_(std::move(file)), text_(std::move(text)), prefix_(std::move(prefix)) {}
  /// Empty if this format has no such setting.
  std::string key_of(const Name& name) const;

  Json file_, text_;
  std::string prefix_;
  mutable std::set<std::string> asked_;
};

/// True for each of the `layers` but the last of every `period`.
std::vector<bool> all_but_every(std::int64_t period, std::int64_t layers);

std::int64_t as_size(const Json& setting, std::int64_t most = max_size);
std::int64_t size_or(const std::optional<Json>& setting, std::int64_t fallback, std::int64_t most = max_size);
double as_positive(const Json& setting);
double positive_or(const std::optional<Json>& setting, double fallback);
/// The first of a setting's spellings that is there.
std::optional<Json> find_any(const Json& json, std::initializer_list<std::string_view> keys);

/// Throws `unsupported`, with the setting's name and value.
[[noreturn]] void refuse_setting(const Json& setting, std::string_view advice = {});
void refuse_unless_neutral(const Json& json, const std::vector<NeutralSetting>& settings, std::string_view advice = {});

}  // namespace tegula::llm
