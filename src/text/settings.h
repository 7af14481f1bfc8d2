// Helpers for reading tokenizer.json.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/json.h"
#include "text/pattern.h"

namespace tegula::llm {

/// Of one stage of the pipeline.
inline constexpr std::size_t max_steps = 64;

/// Refuses a setting that would change the result and is not implemented.
[[noreturn]] void refuse_setting(const Json& setting);

/// The steps of one stage of the pipeline, with each Sequence, which lists its steps under `list_key`, flattened.
std::vector<Json> steps_of(const std::optional<Json>& stage, std::string_view list_key);

/// A string that is put into a text many times, and so must be short.
const std::string& read_mark(const Json& setting);

/// From {"String": ...} or {"Regex": ...}.
Pattern read_pattern(const Json& setting);

/// What the pre-tokenizer and the decoder of this name share.
struct Metaspace {
  explicit Metaspace(const Json& settings);

  std::string mark;            ///< Stands for a space.
  std::string prepend_scheme;  ///< Which parts of a text get one in front: "always", "first" or "never".
};

/// Replaces each occurrence of a string, which is not empty.
struct Replacement {
  Replacement(std::string from, std::string to) : from(std::move(from)), to(std::move(to)) {}
  /// From a step of type Replace.
  explicit Replacement(const Json& settings);

  std::string operator()(std::string_view text) const;

  std::string from, to;
};

}  // namespace tegula::llm
