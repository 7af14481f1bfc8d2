#include "text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>
#include <new>

#include "core/text.h"
#include "core/utf8.h"

namespace tegula::llm {
namespace {

PCRE2_SPTR units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string describe(int error) {
  std::array<char, 256> message{};
  pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(message.data()), message.size());
  return message.data();
}

template <class Object>
auto own(Object* object, void (*release)(Object*)) {
  if (object == nullptr) throw std::bad_alloc();
  return std::unique_ptr<Object, void (*)(Object*)>(object, release);
}

bool is_punctuation(char letter) { return std::ispunct(static_cast<unsigned char>(letter)) != 0; }

// The escape, group opening, interval or single byte at the start of `rest`.
std::string_view first_element(std::string_view rest, bool in_class) {
  const auto through = [&](std::string_view closers, std::size_t from) {
    return rest.substr(0, std::min(rest.find_first_of(closers, from), rest.size()) + 1);
  };
  if (rest.starts_with("\\p{") || rest.starts_with("\\P{") || rest.starts_with("\\x{")) return through("}", 3);
  if (rest.starts_with('\\')) return rest.substr(0, 2);
  if (in_class) return rest.substr(0, rest.starts_with("&&") ? 2 : 1);
  if (rest.starts_with("(?") || rest.starts_with("(*")) return through(":=!>)", 2);
  // After an interval, + is possessive in PCRE2, and repeats the interval in Oniguruma.
  return rest.substr(0, rest.starts_with("}+") ? 2 : 1);
}

bool means_the_same(std::string_view element, bool in_class) {
  if (element.size() == 1) return in_class ? element != "[" : element != "^";
  if (element.starts_with("\\x{")) return true;
  if (element.starts_with("\\p{") || element.starts_with("\\P{")) return element.size() <= 6;  // General categories.
  if (element.starts_with('\\') && is_punctuation(element[1])) return true;
  constexpr auto shared = std::to_array<std::string_view>(
      {"\\d", "\\D", "\\f", "\\n", "\\r", "\\t", "(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"});
  return std::ranges::count(shared, element) > 0;
}

}  // namespace

Pattern Pattern::from_oniguruma(std::string_view expression, std::string_view source) {
  std::string translated;
  bool in_class = false;
  while (!expression.empty()) {
    const std::string_view element = first_element(expression, in_class);
    expression.remove_prefix(element.size());
    if (element == "\\s" || element == "\\S") {  // PCRE2's own \s also takes U+180E.
      translated += element == "\\s" ? "\\p{White_Space}" : "\\P{White_Space}";
      continue;
    }
    if (element == "$" && !in_class) {  // In Oniguruma it ends any line.
      translated += R"((?=\n|\z))";
      continue;
    }
    if (!means_the_same(element, in_class)) {
      fail(ErrorCode::unsupported, source, " uses ", element, ", which is not supported");
    }
    if (element == "[" || element == "]") in_class = element == "[";
    translated += element;
  }
  return Pattern(translated, source);
}

Pattern Pattern::literal(std::string_view text, std::string_view source) {
  std::string escaped;
  for (const char letter : text) escaped += str(is_punctuation(letter) ? "\\" : "", letter);
  return Pattern(escaped, source);
}

Pattern::Pattern(std::string_view expression, std::string_view source) : source_(source) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code =
      pcre2_compile(units(expression), expression.size(), PCRE2_UTF | PCRE2_UCP, &error, &offset, nullptr);
  if (code == nullptr) fail(ErrorCode::invalid_file, source, " is not a regular expression: ", describe(error));
  code_ = own(code, pcre2_code_free);
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // Where this fails, matching is interpreted.
}

std::vector<std::string_view> Pattern::find_all(std::string_view text) const {
  const auto data = own(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const auto context = own(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  // Room to go over a run of spaces several times, but not for a pattern that backtracks without end.
  pcre2_set_match_limit(context.get(), std::min<std::size_t>(100'000 + 256 * text.size(), UINT32_MAX));
  const auto match = [&](std::size_t start, std::uint32_t options) {
    return pcre2_match(static_cast<const pcre2_code*>(code_.get()), units(text), text.size(), start,
                       options | PCRE2_NO_UTF_CHECK, data.get(), context.get());
  };

  std::vector<std::string_view> matches;
  for (std::size_t start = 0; start < text.size();) {
    int status = match(start, 0);
    if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = match(start, PCRE2_NO_JIT);  // Backtracks on the heap.
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status < 0) fail(ErrorCode::out_of_range, source_, " cannot split the text into words: ", describe(status));

    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(data.get());
    matches.push_back(text.substr(bounds[0], bounds[1] - bounds[0]));
    start = bounds[1];
    if (matches.back().empty() && start < text.size()) start += utf8::front(text.substr(start)).size;
  }
  return matches;
}

}  // namespace tegula::llm
