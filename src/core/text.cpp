#include "core/text.h"

#include <array>
#include <charconv>

namespace tegula {

Piece::Piece(double number) {
  std::array<char, 32> digits{};
  text_.assign(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr);
}

std::string Piece::bracket(std::span<const std::int64_t> list) {
  std::string text;
  for (const std::int64_t number : list) text += (text.empty() ? "" : ", ") + std::to_string(number);
  return "[" + text + "]";
}

std::string concatenate(std::initializer_list<Piece> pieces) {
  std::string text;
  for (const Piece& piece : pieces) text += piece.text();
  return text;
}

std::string join(std::span<const std::string> parts, std::string_view separator) {
  std::string text;
  for (std::size_t i = 0; i < parts.size(); ++i) text.append(i == 0 ? "" : separator).append(parts[i]);
  return text;
}

}  // namespace tegula
