#include "llm/engine/chunks.h"

#include <algorithm>

#include "core/extent.h"

namespace tegula::llm {
namespace {

/// Each width is one more program to compile, so there are few.
constexpr std::int64_t narrowest_step = 16, narrow = 32, wide = 256;

}  // namespace

// With matrix units, a step of up to some hundred tokens takes little longer than reading the weights does. So the end
// of a prompt is one step, and the rest is as wide as it takes for that reading not to count. Wider steps would only
// take more memory and delay an interrupt. Without them, padding costs as much as tokens do.
Chunking::Chunking(const Target& target, Dtype dtype, const ChunkingOptions& options)
    : widths_{wide, narrow}, tokens_per_round_(wide) {
  if (!target.hides_latency() || target.matrix_instruction(dtype, dtype) == nullptr) return;
  // An expert sees only a few of a chunk's tokens.
  tokens_per_round_ = (options.has_experts ? 16 : 8) * wide;
  widths_.clear();
  // Prompts share only whole chunks.
  for (std::int64_t width = tokens_per_round_ / (options.is_shared ? 4 : 1); width >= wide; width /= 2) {
    widths_.push_back(width);
  }
}

std::vector<Chunk> Chunking::cut(std::int64_t length) const {
  std::vector<Chunk> chunks;
  std::int64_t first = 0;
  for (const std::int64_t width : widths_) {
    for (; first + width <= length; first += width) chunks.push_back({first, width});
  }
  if (first < length) chunks.push_back({first, widths_.back()});
  return chunks;
}

std::int64_t Chunking::step_width(const Chunk& chunk, std::int64_t length) {
  if (length == 1) return 1;
  if (chunk.first > 0 && chunk.width == narrow) return narrow;
  return std::clamp(ceil_pow2(length - chunk.first), narrowest_step, chunk.width);
}

}  // namespace tegula::llm
