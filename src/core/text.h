// Building strings and errors, without the compile time of <format> or <sstream>.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

#include "tegula/dtype.h"
#include "tegula/error.h"

namespace tegula {

/// Anything that can stand in a message, as text. Shapes print as `[2, 3]`.
class Piece {
 public:
  Piece(const char* text) : text_(text) {}
  Piece(std::string_view text) : text_(text) {}
  Piece(std::string text) : text_(std::move(text)) {}
  Piece(char letter) : text_(1, letter) {}
  Piece(std::integral auto number) : text_(std::to_string(number)) {}
  Piece(double number);
  Piece(Dtype dtype) : text_(to_string(dtype)) {}
  template <std::convertible_to<std::span<const std::int64_t>> List>
  Piece(const List& list) : text_(bracket(list)) {}

  const std::string& text() const { return text_; }

 private:
  static std::string bracket(std::span<const std::int64_t> list);

  std::string text_;
};

std::string concatenate(std::initializer_list<Piece> pieces);
std::string join(std::span<const std::string> parts, std::string_view separator);

template <class... Pieces>
std::string str(const Pieces&... pieces) {
  return concatenate({Piece(pieces)...});
}

template <class... Pieces>
[[noreturn]] void fail(ErrorCode code, const Pieces&... pieces) {
  throw Error(code, str(pieces...));
}

/// Refuses a caller's argument unless `condition` holds.
template <class... Pieces>
void require(bool condition, const Pieces&... pieces) {
  if (!condition) fail(ErrorCode::invalid_argument, pieces...);
}

}  // namespace tegula
