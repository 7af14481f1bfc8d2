#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/utf8.h"
#include "text/jinja/budget.h"

namespace tegula::jinja {

/// A string whose bytes each keep a tag through whatever a template does with them. The template's own have 0, and a
/// byte that is derived from others has the largest of theirs. Every byte that is written is charged to the `Budget`.
class Text {
 public:
  using Tag = std::uint8_t;

  Text() = default;
  Text(std::string_view bytes, Tag tag = 0) { append(bytes, tag); }
  Text(const Text& other) { *this += other; }
  Text(Text&&) = default;
  Text& operator=(const Text& other) { return *this = Text(other); }
  Text& operator=(Text&&) = default;

  const std::string& bytes() const { return bytes_; }
  const std::vector<Tag>& tags() const { return tags_; }

  /// The part that `view`, a view of `bytes()`, shows, and the largest of its tags.
  Text part(std::string_view view) const;
  Tag tag_of(std::string_view view) const;
  /// Byte by byte, to search from the end.
  Text reversed() const;

  void append(std::string_view bytes, Tag tag = 0);
  Text& operator+=(const Text& other);
  friend Text operator+(Text left, const Text& right) { return std::move(left += right); }

 private:
  std::string bytes_;
  std::vector<Tag> tags_;
};

/// As `std::string_view::find`, but in linear time.
std::size_t find(std::string_view text, std::string_view part);

/// Python's `str.isspace`.
bool is_space(char32_t code);

/// Visits the code and the bytes of each character of valid UTF-8.
template <class Visitor>
void for_each_character(std::string_view text, const Visitor& visit) {
  Budget::spend(text.size());
  while (!text.empty()) {
    const utf8::Character next = utf8::front(text);
    visit(next.code, text.substr(0, next.size));
    text.remove_prefix(next.size);
  }
}

}  // namespace tegula::jinja
