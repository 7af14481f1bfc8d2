#pragma once

#include <cstdint>
#include <vector>

namespace tegula {

using Shape = std::vector<std::int64_t>;

/// The distance between neighbours along each axis, in elements. It may be zero or negative.
using Strides = std::vector<std::int64_t>;

inline constexpr int max_rank = 8;

/// How many blocks run a kernel, along up to three axes.
struct Grid {
  std::int64_t x = 1;
  std::int64_t y = 1;
  std::int64_t z = 1;

  friend bool operator==(const Grid&, const Grid&) = default;
};

}  // namespace tegula
