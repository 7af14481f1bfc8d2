#include "text/jinja/string_operations.h"

#include <utf8proc.h>

#include <array>
#include <charconv>

#include "core/text.h"

namespace tegula::jinja {
namespace {

constexpr auto npos = std::string_view::npos;

bool is_among(char32_t code, std::u32string_view codes) { return codes.find(code) != npos; }

List split_at_spaces(const Text& whole, std::int64_t limit) {
  Budget::spend(whole.bytes().size());
  List parts;
  for (std::string_view rest = utf8::trim_front(whole.bytes(), is_space); !rest.empty();) {
    const bool is_last = std::ssize(parts) == limit;
    const std::string_view after = utf8::trim_front(rest, [&](char32_t code) { return is_last || !is_space(code); });
    parts.emplace_back(whole.part(rest.substr(0, rest.size() - after.size())));
    rest = utf8::trim_front(after, is_space);
  }
  return parts;
}

bool is_cased(char32_t code) {
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category == UTF8PROC_CATEGORY_LU || category == UTF8PROC_CATEGORY_LL || category == UTF8PROC_CATEGORY_LT;
}

std::string to_lower(char32_t code, bool ends_word) {
  if (code == U'İ') return "i\u0307";
  return utf8::encode(code == U'Σ' && ends_word ? U'ς' : utf8proc_tolower(static_cast<utf8proc_int32_t>(code)));
}

// A letter that has no capital, such as ß or ﬁ, takes those of the letters that it folds to.
std::string to_upper(char32_t code, bool as_title) {
  std::array<utf8proc_int32_t, 4> letters{static_cast<utf8proc_int32_t>(code)};
  utf8proc_ssize_t count = 1;
  if (utf8proc_category(letters[0]) == UTF8PROC_CATEGORY_LL) {
    int boundary = 0;
    count = utf8proc_decompose_char(letters[0], letters.data(), letters.size(), UTF8PROC_CASEFOLD, &boundary);
  }
  std::string text = utf8::encode(as_title ? utf8proc_totitle(letters[0]) : utf8proc_toupper(letters[0]));
  for (const utf8proc_int32_t letter : std::span(letters).subspan(1, count - 1)) {
    text += utf8::encode(as_title ? letter : utf8proc_toupper(letter));
  }
  return text;
}

const Value& positional(const List& values, std::size_t index) {
  if (index >= values.size()) fail(ErrorCode::invalid_file, "a format has more fields than values");
  return values[index];
}

}  // namespace

Value strip(const Value& text, const Value& characters, Side side) {
  const auto unwanted = [&](char32_t code) {
    return characters.is<None>() ? is_space(code) : find(characters.as_text().bytes(), utf8::encode(code)) != npos;
  };
  std::string_view kept = text.string();
  if (side != Side::right) kept = utf8::trim_front(kept, unwanted);
  if (side != Side::left) kept = utf8::trim_back(kept, unwanted);
  return {text.as_text().part(kept), text.subtype()};
}

List split(const Text& text, const Value& separator, std::int64_t limit) {
  if (separator.is<None>()) return split_at_spaces(text, limit);
  const std::string& mark = separator.string();
  if (mark.empty()) fail(ErrorCode::invalid_file, "the separator of a split is empty");
  std::string_view rest = text.bytes();
  List parts;
  for (std::size_t end = find(rest, mark); end != npos && std::ssize(parts) != limit; end = find(rest, mark)) {
    parts.emplace_back(text.part(rest.substr(0, end)));
    rest.remove_prefix(end + mark.size());
  }
  parts.emplace_back(text.part(rest));
  return parts;
}

List split_lines(const Text& text) {
  const auto is_in_line = [](char32_t code) { return !is_among(code, U"\n\r\v\f\x1C\x1D\x1E\x85\u2028\u2029"); };
  List lines;
  for (std::string_view rest = text.bytes(); !rest.empty();) {
    const std::string_view after = utf8::trim_front(rest, is_in_line);
    lines.emplace_back(text.part(rest.substr(0, rest.size() - after.size())));
    rest = after.substr(after.empty() ? 0 : after.starts_with("\r\n") ? 2 : utf8::front(after).size);
  }
  return lines;
}

Text join(const List& parts, const Text& separator) {
  Text text;
  for (const Value& part : parts) {
    if (&part != parts.data()) text += separator;
    text += part.text();
  }
  return text;
}

Text replace(const Text& text, const Value& old, const Text& replacement, std::int64_t limit) {
  if (old.string().empty()) refuse("replacing an empty string");
  return join(split(text, old, limit), replacement);
}

Text repeat(const Text& text, std::int64_t times) {
  Text repeated;
  for (std::int64_t i = 0; i < times; ++i) {
    Budget::spend(Budget::step);
    repeated += text;
  }
  return repeated;
}

Value change_case(const Value& text, Case wanted) {
  const Text whole = text.text();
  Budget::spend(whole.bytes().size() * 8);
  std::string_view rest = whole.bytes();
  char32_t previous = ' ';
  Text changed;
  for_each_character(whole.bytes(), [&](char32_t code, std::string_view bytes) {
    rest.remove_prefix(bytes.size());
    const bool is_capital = wanted == Case::upper || (wanted == Case::capitalized && changed.bytes().empty()) ||
                            (wanted == Case::title && !is_cased(previous)) ||
                            (wanted == Case::filter_title && (is_space(previous) || is_among(previous, U"-({[<")));
    const bool ends_word = is_cased(previous) && (rest.empty() || !is_cased(utf8::front(rest).code));
    const bool as_title = wanted == Case::capitalized || wanted == Case::title;
    changed.append(is_capital ? to_upper(code, as_title) : to_lower(code, ends_word), whole.tag_of(bytes));
    previous = code;
  });
  return {std::move(changed), text.is<Text>() ? text.subtype() : Subtype::plain};
}

Value escape(const Value& value) {
  if (value.subtype() == Subtype::markup) return value;
  constexpr std::u32string_view signs = U"&<>'\"";
  constexpr auto entities = std::to_array<std::string_view>({"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"});
  const Text text = value.text();
  Text escaped;
  for_each_character(text.bytes(), [&](char32_t code, std::string_view bytes) {
    escaped.append(is_among(code, signs) ? entities[signs.find(code)] : bytes, text.tag_of(bytes));
  });
  return {std::move(escaped), Subtype::markup};
}

Text format_percent(const Text& pattern, const List& values) {
  std::string_view rest = pattern.bytes();
  std::size_t used = 0;
  Text text;
  for (std::size_t at = rest.find('%'); at != npos; at = rest.find('%')) {
    const std::string_view field = rest.substr(at, 2);
    text += pattern.part(rest.substr(0, field == "%%" ? at + 1 : at));
    if (field == "%s") {
      text += positional(values, used++).text();
    } else if (field == "%d") {
      text.append(str(positional(values, used++).integer()), pattern.tag_of(field));
    } else if (field != "%%") {
      refuse("a format other than %s and %d");
    }
    rest.remove_prefix(at + 2);
  }
  if (used != values.size()) fail(ErrorCode::invalid_file, "a format has fewer fields than values");
  return std::move(text) + pattern.part(rest);
}

Text format_braces(const Text& pattern, const Arguments& arguments) {
  std::string_view rest = pattern.bytes();
  std::size_t used = 0;
  Text text;
  for (std::size_t at = rest.find_first_of("{}"); at != npos; at = rest.find_first_of("{}")) {
    const bool is_doubled = rest.substr(at + 1).starts_with(rest[at]);
    text += pattern.part(rest.substr(0, is_doubled ? at + 1 : at));
    const std::size_t end = is_doubled ? at + 1 : rest.find_first_of("}:![.", at);
    if (!is_doubled) {
      if (end == npos || end == at || rest[end] != '}') refuse("a format other than {}, {0} and {name}");
      const std::string_view field = rest.substr(at + 1, end - at - 1);
      std::size_t index = field.empty() ? used++ : npos;
      const bool is_number = std::from_chars(field.data(), &rest[end], index).ptr == &rest[end];
      Budget::spend(Budget::step + field.size());
      text += (is_number ? positional(arguments.positional, index) : arguments[field]).text();
    }
    rest.remove_prefix(end + 1);
  }
  return std::move(text) + pattern.part(rest);
}

}  // namespace tegula::jinja
