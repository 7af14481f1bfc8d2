// Shares memory between values whose lives do not overlap.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tegula::graph {

struct Tenant {
  std::int64_t bytes = 0;
  /// The steps from its first write to its last use.
  int first = 0;
  int last = 0;
  /// The tenants that may not be in its buffer.
  std::vector<int> rivals;
};

struct Place {
  int buffer = -1;
  std::int64_t offset = 0;  ///< A multiple of 256.
};

struct Arena {
  std::vector<std::int64_t> buffer_bytes;
  std::vector<Place> places;  ///< By tenant.
};

/// `tenants` are in the order of their first steps. A buffer exceeds `max_buffer_bytes` only for one tenant that does.
Arena plan_arena(std::span<const Tenant> tenants, std::int64_t max_buffer_bytes);

}  // namespace tegula::graph
