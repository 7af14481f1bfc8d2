#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tegula::jinja {

struct Token {
  /// `word` is a name or a keyword. `symbol` is an operator, a bracket, or one of {{ }} {% %}.
  enum class Kind { text, word, string, number, symbol, end };

  Kind kind;
  std::string text;
  int line;
};

/// The tokens of a template, closed by one of kind `end`. Whitespace control is applied, with Jinja's trim_blocks and
/// lstrip_blocks on, as transformers has them.
std::vector<Token> tokenize(std::string_view source);

}  // namespace tegula::jinja
