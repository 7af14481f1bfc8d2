#include "core/utf8.h"

namespace tegula::utf8 {

Character front(std::string_view text) {
  using enum Character::State;
  const char32_t lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {whole, lead, 1};
  if (lead < 0xC2 || lead > 0xF4) return {invalid, 0xFFFD, 1};

  const std::size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and codes beyond U+10FFFF.
  char32_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  char32_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  char32_t code = lead & (0x7FU >> size);
  for (std::size_t i = 1; i < size; ++i) {
    if (i == text.size()) return {unfinished, 0xFFFD, i};
    const char32_t byte = static_cast<unsigned char>(text[i]);
    if (byte < low || byte > high) return {invalid, 0xFFFD, i};
    code = code << 6 | (byte & 0x3F);
    low = 0x80;
    high = 0xBF;
  }
  return {whole, code, size};
}

Character back(std::string_view text) {
  std::size_t start = text.size() - 1;
  while (start > 0 && (text[start] & 0xC0) == 0x80) --start;
  return front(text.substr(start));
}

std::size_t valid_prefix(std::string_view text) {
  std::size_t size = 0;
  while (size < text.size()) {
    const Character next = front(text.substr(size));
    if (next.state != Character::State::whole) break;
    size += next.size;
  }
  return size;
}

std::string encode(char32_t code) {
  if (code < 0x80) return {static_cast<char>(code)};
  const std::size_t size = code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
  std::string bytes(size, '\0');
  for (std::size_t i = size - 1; i > 0; --i, code >>= 6) bytes[i] = static_cast<char>(0x80 | (code & 0x3F));
  bytes[0] = static_cast<char>((0xFF00U >> size) | code);
  return bytes;
}

bool is_space(char32_t code) {
  constexpr std::u32string_view singles = U" \x85\u00A0\u1680\u2028\u2029\u202F\u205F\u3000";
  return (code >= '\t' && code <= '\r') || (code >= 0x2000 && code <= 0x200A) ||
         singles.find(code) != std::u32string_view::npos;
}

}  // namespace tegula::utf8
