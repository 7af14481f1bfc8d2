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

struct ChunkingOptions {
  bool has_experts = false;
  bool is_shared = false;  ///< Several sequences run at once.
};

/// Each chunk starts at a multiple of its width, so prompts that start alike are cut alike.
class Chunking {
 public:
  Chunking(const Target& target, Dtype dtype, const ChunkingOptions& options = {});

  /// The last one may reach past the end.
  std::vector<Chunk> cut(std::int64_t length) const;
  /// How many tokens the step for `chunk` runs. One that a prompt does not fill may run fewer than its width, since any
  /// later prompt runs it again.
  static std::int64_t step_width(const Chunk& chunk, std::int64_t length);
  std::int64_t widest() const { return widths_.front(); }
  std::int64_t narrowest() const { return widths_.back(); }
  /// How many tokens of prompts to read before the next interrupt is heard, and the other sequences get their turn.
  std::int64_t tokens_per_round() const { return tokens_per_round_; }

 private:
  std::vector<std::int64_t> widths_;  ///< From the widest down.
  std::int64_t tokens_per_round_;
};

}  // namespace tegula::llm
