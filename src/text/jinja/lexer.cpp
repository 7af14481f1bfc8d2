#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <cstdint>

#include "core/text.h"
#include "core/utf8.h"
#include "text/jinja/text.h"

namespace tegula::jinja {
namespace {

using enum Token::Kind;

bool is_digit(char32_t code) { return code >= '0' && code <= '9'; }
bool is_word_character(char32_t code) {
  return is_digit(code) || code == '_' || (code >= 'a' && code <= 'z') || (code >= 'A' && code <= 'Z');
}

// Jinja reads every kind of line end as \n, and drops the last one.
std::string normalize_line_ends(std::string_view source) {
  std::string result;
  for (std::size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") result += source[i] == '\r' ? '\n' : source[i];
  }
  if (result.ends_with('\n')) result.pop_back();
  return result;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> run() && {
    while (!rest_.empty()) {
      read_text();
      if (rest_.starts_with("{#")) {
        skip_comment();
      } else if (!rest_.empty()) {
        read_tag();
      }
    }
    emit(end, "");
    return std::move(tokens_);
  }

 private:
  [[noreturn]] void reject(std::string_view problem) const {
    fail(ErrorCode::invalid_file, "line ", line_, ": ", problem);
  }

  void emit(Token::Kind kind, std::string_view content) { tokens_.push_back({kind, std::string(content), line_}); }

  std::string_view take(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    return taken;
  }

  std::string_view take_while(bool (*wanted)(char32_t)) {
    return take(rest_.size() - utf8::trim_front(rest_, wanted).size());
  }

  bool accept(std::string_view prefix) { return rest_.starts_with(prefix) && !take(prefix.size()).empty(); }

  void read_text() {
    std::size_t size = rest_.find('{');
    while (size < rest_.size() && rest_.substr(size + 1, 1).find_first_of("{%#") != 0) size = rest_.find('{', size + 1);
    std::string_view content = take(size);

    if (rest_.size() > 2 && rest_[2] == '-') {
      content = utf8::trim_back(content, is_space);
    } else if (rest_.size() > 2 && rest_[2] != '+' && rest_[1] != '{') {
      const auto is_indent = [](char32_t code) { return code != '\n' && is_space(code); };
      const std::string_view before = utf8::trim_back(source_.substr(0, source_.size() - rest_.size()), is_indent);
      if (before.empty() || before.ends_with('\n')) content = utf8::trim_back(content, is_indent);
    }
    if (!content.empty()) emit(text, content);
  }

  // Takes the end of a tag, if it is next, with the whitespace that it controls.
  bool accept_closer(std::string_view closer) {
    const bool is_block = closer != "}}";
    if (accept(str('-', closer))) {
      take_while(is_space);
    } else if (accept(closer)) {
      if (is_block) accept("\n");
    } else {
      return is_block && accept(str('+', closer));
    }
    return true;
  }

  std::string_view take_opener() {
    const std::string_view opener = take(2);
    if (!accept("-")) accept("+");
    return opener;
  }

  void skip_comment() {
    take_opener();
    while (!accept_closer("#}")) {
      if (take(1).empty()) reject("a comment is not closed");
    }
  }

  void read_tag() {
    const std::string_view opener = take_opener();
    const std::string_view closer = opener == "{{" ? "}}" : "%}";
    emit(symbol, opener);
    int open_braces = 0;
    for (take_while(is_space); open_braces > 0 || !accept_closer(closer); take_while(is_space)) {
      if (rest_.empty()) reject(str(opener, " is not closed"));
      if (rest_[0] == '{' || rest_[0] == '}') open_braces += rest_[0] == '{' ? 1 : -1;
      read_token();
    }
    emit(symbol, closer);
  }

  void read_token() {
    const utf8::Character first = utf8::front(rest_);
    if (first.code == '"' || first.code == '\'') return read_string();
    if (is_digit(first.code)) return read_number();
    if (is_word_character(first.code)) return emit(word, take_while(is_word_character));
    for (const char* pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (accept(pair)) return emit(symbol, pair);
    }
    emit(symbol, take(first.size));
  }

  void read_number() {
    const auto digit_at = [&](std::size_t at) { return at < rest_.size() && is_digit(rest_[at]); };
    const bool is_index = tokens_.back().kind == symbol && tokens_.back().text == ".";  // As in pairs.0.1.
    std::string digits(take_while(is_word_character));
    if (!is_index && rest_.starts_with('.') && digit_at(1)) {
      digits += take(1);
      digits += take_while(is_word_character);
    }
    if ((digits.back() | ' ') == 'e' && (rest_.starts_with('+') || rest_.starts_with('-')) && digit_at(1)) {
      digits += take(1);
      digits += take_while(is_digit);
    }
    std::erase(digits, '_');
    emit(number, digits);
  }

  void read_string() {
    const std::string_view quote = take(1);
    std::string content;
    while (!accept(quote)) {
      if (rest_.empty()) reject("a string is not closed");
      if (accept("\\")) {
        content += read_escape();
      } else {
        content += take(1);
      }
    }
    emit(string, content);
  }

  std::string read_escape() {
    constexpr std::string_view letters = "abfnrtv\\'\"";
    constexpr std::string_view meanings = "\a\b\f\n\r\t\v\\'\"";
    if (rest_.empty()) reject("a string is not closed");
    const std::string_view letter = take(utf8::front(rest_).size);
    if (const std::size_t known = letters.find(letter); known != std::string_view::npos) return {meanings[known]};
    if (letter == "\n") return "";
    if (letter == "N" || letter.size() > 1 || is_digit(letter[0]))
      refuse(str("line ", line_, ": the escape \\", letter));
    if (letter != "x" && letter != "u" && letter != "U") return str('\\', letter);

    const std::string_view digits = take(letter == "x" ? 2 : letter == "u" ? 4 : 8);
    const char* const digits_end = digits.data() + digits.size();
    std::uint32_t code = 0;
    if (std::from_chars(digits.data(), digits_end, code, 16).ptr != digits_end || code > 0x10FFFF ||
        (code >= 0xD800 && code < 0xE000)) {
      reject(str("an escape \\", letter, " names no character"));
    }
    return utf8::encode(code);
  }

  std::string_view source_;
  std::string_view rest_;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) { return Lexer(normalize_line_ends(source)).run(); }

}  // namespace tegula::jinja
