// A template comes with a download, so its time, its memory and its stack are bounded.
#pragma once

#include <cstddef>
#include <string_view>

namespace tegula::jinja {

/// Of expressions, statements and values, which are all walked by recursion.
inline constexpr int max_depth = 200;

/// While it lives, bounds the time and the memory of the template that this thread runs. Both count in bytes.
class Budget {
 public:
  /// What a value or an operation costs, beside its text.
  static constexpr std::size_t step = 64;

  explicit Budget(std::size_t bytes);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

  static void spend(std::size_t bytes);
};

/// One level of the running template's stack, which macros and filters can deepen without end.
class StackLevel {
 public:
  StackLevel();
  StackLevel(const StackLevel&) = delete;
  StackLevel& operator=(const StackLevel&) = delete;
  ~StackLevel();
};

/// Refuses a part of Jinja that is not implemented.
[[noreturn]] void refuse(std::string_view what);

}  // namespace tegula::jinja
