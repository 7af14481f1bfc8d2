// How a prompt is cut into steps.
#pragma once

#include <cstdint>
#include <vector>

#include "tegula/dtype.h"
#include "tegula/target.h"

namespace tegula::llm {

struct Chunk {
  std::int64_t first = 0, width = 0;

  friend bool operator==(const Chunk&, const Chunk&) = default;
};

/// Each chunk starts at a multiple of its width, so prompts that start alike are cut alike.
class Chunking {
 public:
  Chunking(const Target& target, Dtype dtype);

  /// The last one may reach past the end.
  std::vector<Chunk> cut(std::int64_t length) const;
  /// How many tokens the step for `chunk` runs. One that a prompt does not fill may run fewer than its width, since any
  /// later prompt runs it again.
  static std::int64_t step_width(const Chunk& chunk, std::int64_t length);
  std::int64_t widest() const { return widths_.front(); }

 private:
  std::vector<std::int64_t> widths_;  ///< From the widest down.
};

}  // namespace tegula::llm
