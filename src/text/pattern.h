#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace tegula::llm {

/// The inside of a class that matches Unicode's \w.
inline constexpr std::string_view word_characters = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control})";

/// A regular expression over UTF-8. Copies are cheap, and threads may share it.
class Pattern {
 public:
  /// tokenizer.json holds expressions for Oniguruma. Syntax that PCRE2 would read differently is translated or
  /// refused. `source` stands for the expression in errors.
  static Pattern from_oniguruma(std::string_view expression, std::string_view source);
  static Pattern literal(std::string_view text, std::string_view source);
  /// In PCRE2's own syntax.
  explicit Pattern(std::string_view expression, std::string_view source = "a built-in pattern");

  /// The matches in valid UTF-8, from left to right, as views of `text`.
  std::vector<std::string_view> find_all(std::string_view text) const;

 private:
  std::shared_ptr<void> code_;
  std::string source_;
};

}  // namespace tegula::llm
