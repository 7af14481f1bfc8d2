#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace tegula::utf8 {

inline constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
inline constexpr std::string_view replacement_character = "\xEF\xBF\xBD";

struct Character {
  enum class State { whole, unfinished, invalid };

  State state;
  char32_t code;
  /// In bytes. For a character that is not whole, the longest prefix that could have begun one, and at least 1.
  std::size_t size;
};

/// The first and last characters of a text that is not empty. `back` needs valid text.
Character front(std::string_view text);
Character back(std::string_view text);

/// How many bytes at the start of `text` are whole characters.
std::size_t valid_prefix(std::string_view text);

std::string encode(char32_t code);

/// Unicode's White_Space property.
bool is_space(char32_t code);

/// `text` without the leading or trailing characters whose code satisfies `unwanted`.
std::string_view trim_front(std::string_view text, const auto& unwanted) {
  while (!text.empty() && unwanted(front(text).code)) text.remove_prefix(front(text).size);
  return text;
}
std::string_view trim_back(std::string_view text, const auto& unwanted) {
  while (!text.empty() && unwanted(back(text).code)) text.remove_suffix(back(text).size);
  return text;
}

}  // namespace tegula::utf8
