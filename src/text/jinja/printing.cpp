#include "text/jinja/printing.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "core/text.h"

namespace tegula::jinja {
namespace {

std::string spell_finite(double number) {
  const bool is_fixed = number == 0 || (std::abs(number) >= 1e-4 && std::abs(number) < 1e16);
  std::array<char, 32> digits{};
  const auto format = is_fixed ? std::chars_format::fixed : std::chars_format::scientific;
  const std::string text(digits.data(),
                         std::to_chars(digits.data(), digits.data() + digits.size(), number, format).ptr);
  return is_fixed && text.find('.') == std::string::npos ? text + ".0" : text;
}

std::string hex_escape(char letter, char32_t code, int digits) {
  std::string escape{'\\', letter};
  while (digits-- > 0) escape += "0123456789abcdef"[code >> 4 * digits & 15];
  return escape;
}

bool is_printable(char32_t code) {
  const std::string_view category = utf8proc_category_string(static_cast<utf8proc_int32_t>(code));
  return code == ' ' || (category[0] != 'C' && category[0] != 'Z');
}

/// Writes Python's literals, or with a style JSON, which is nearly the same.
class Printer {
 public:
  explicit Printer(const JsonStyle* json) : json_(json) {}

  Text run(const Value& value) && {
    print(value, 0);
    return std::move(output_);
  }

 private:
  // Punctuation and numbers go with the string before them, so that a user's data stay one run of one tag.
  void write(std::string_view bytes) { output_.append(bytes, output_.tags().empty() ? 0 : output_.tags().back()); }
  void write(std::string_view python, std::string_view json) { write(json_ != nullptr ? json : python); }
  void write_separator(const Text& text) {
    const Text::Tag last = output_.tags().back();
    output_.append(text.bytes(), std::max(last, text.tag_of(text.bytes())));
  }

  void print(const Value& value, int level) {
    Budget::spend(Budget::step);
    if (value.is<None>()) return write("None", "null");
    if (value.is<bool>()) return value.truth() ? write("True", "true") : write("False", "false");
    if (value.is_integer()) return write(str(value.integer()));
    if (value.is<double>()) return print_float(value.number());
    if (value.is<Text>()) return print_string(value.as_text());
    if (value.is<Dict>()) return print_dict(value.as_dict().entries(), level);
    if (value.is<Undefined>() && json_ == nullptr) return write("Undefined");
    const bool is_tuple = value.subtype() == Subtype::tuple;
    if (!value.is<List>() || (value.subtype() != Subtype::plain && !is_tuple)) refuse(str("printing ", value.kind()));

    write(is_tuple ? "(" : "[", "[");
    print_elements(*value.get<List>(), level, [&](const Value& element) { print(element, level + 1); });
    write(!is_tuple ? "]" : value.length() == 1 ? ",)" : ")", "]");
  }

  void print_float(double number) {
    if (std::isfinite(number)) return write(spell_finite(number));
    if (std::isnan(number)) return write("nan", "NaN");
    write(number < 0 ? "-" : "");
    write("inf", "Infinity");
  }

  void print_dict(std::vector<Dict::Entry> entries, int level) {
    if (json_ != nullptr && json_->sort_keys) {
      std::ranges::stable_sort(entries,
                               [](const auto& a, const auto& b) { return std::is_lt(a.first.compare(b.first)); });
    }
    write("{");
    print_elements(entries, level, [&](const Dict::Entry& entry) {
      const bool needs_quotes = json_ != nullptr && !entry.first.is<Text>();
      print(needs_quotes ? Value(to_json(entry.first, {})) : entry.first, level + 1);
      json_ != nullptr ? write_separator(json_->colon) : write(": ");
      print(entry.second, level + 1);
    });
    write("}");
  }

  void print_elements(const auto& elements, int level, const auto& print_element) {
    for (const auto& element : elements) {
      if (&element != elements.data()) json_ != nullptr ? write_separator(json_->comma) : write(", ");
      break_line(level + 1);
      print_element(element);
    }
    if (!elements.empty()) break_line(level);
  }

  void break_line(int level) {
    if (json_ == nullptr || !json_->indent) return;
    write("\n");
    Budget::spend(level);
    for (int i = 0; i < level; ++i) write_separator(*json_->indent);
  }

  void print_string(const Text& text) {
    const auto has = [&](char letter) { return text.bytes().find(letter) != std::string::npos; };
    const char quote = json_ != nullptr || (has('\'') && !has('"')) ? '"' : '\'';
    write({&quote, 1});
    for_each_character(text.bytes(), [&](char32_t code, std::string_view bytes) {
      const std::string escape = escape_of(code, quote);
      output_.append(escape.empty() ? bytes : escape, text.tag_of(bytes));
    });
    write({&quote, 1});
  }

  /// Empty for a character that stands for itself.
  std::string escape_of(char32_t code, char quote) const {
    if (code == '\\' || code == static_cast<char32_t>(quote)) return {'\\', static_cast<char>(code)};
    if (code >= ' ' && code < 0x7F) return {};
    const std::u32string_view controls = json_ != nullptr ? U"\n\r\t\b\f" : U"\n\r\t";
    if (const std::size_t known = controls.find(code); known != controls.npos) return {'\\', "nrtbf"[known]};
    if (json_ == nullptr) {
      if (is_printable(code)) return {};
      return code < 0x100     ? hex_escape('x', code, 2)
             : code < 0x10000 ? hex_escape('u', code, 4)
                              : hex_escape('U', code, 8);
    }
    if (code >= ' ' && !json_->ensure_ascii) return {};
    if (code < 0x10000) return hex_escape('u', code, 4);
    return hex_escape('u', 0xD800 + ((code - 0x10000) >> 10), 4) + hex_escape('u', 0xDC00 + (code & 0x3FF), 4);
  }

  const JsonStyle* json_;
  Text output_;
};

}  // namespace

Text repr(const Value& value) { return Printer(nullptr).run(value); }
Text to_json(const Value& value, const JsonStyle& style) { return Printer(&style).run(value); }

}  // namespace tegula::jinja
