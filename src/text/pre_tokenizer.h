#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/json.h"
#include "text/pattern.h"

namespace tegula::llm {

inline constexpr std::string_view gpt2_words =
    R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// Cuts text into the words that no token spans: the "pre_tokenizer" of tokenizer.json.
class PreTokenizer {
 public:
  using Visitor = std::function<void(std::string_view)>;

  /// For a `byte_level` model it must end in ByteLevel, which no other model may have.
  PreTokenizer(const Json& tokenizer, bool byte_level);

  /// `is_first` says that no added token came before `text`.
  void for_each_word(std::string_view text, bool is_first, const Visitor& visit) const {
    split(text, is_first, 0, visit);
  }

 private:
  /// What becomes of the matches of a pattern.
  enum class Behavior { isolated, removed, contiguous, merged_with_previous, merged_with_next };
  enum class Prepend { never, first, always };

  /// Spells each space as `space`, perhaps puts one before the text, and cuts it at `pattern`.
  struct Step {
    std::optional<Pattern> pattern;
    Behavior behavior = Behavior::isolated;
    bool invert = false;  ///< What lies between the matches takes their place.
    std::string space = " ";
    Prepend prepend = Prepend::never;
  };

  static Behavior read_behavior(const Json& settings);
  static Step read_metaspace(const Json& settings);
  static Step read_step(const Json& settings);
  static std::vector<std::string_view> cut(std::string_view text, const Step& step);
  void split(std::string_view text, bool is_first, std::size_t depth, const Visitor& visit) const;

  std::vector<Step> steps_;
};

}  // namespace tegula::llm
