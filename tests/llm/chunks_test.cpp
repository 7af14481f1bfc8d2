#include "llm/engine/chunks.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

namespace tegula::llm {
namespace {

using Widths = std::vector<std::int64_t>;

Widths steps(const Target& target, Dtype dtype, std::int64_t length, const ChunkingOptions& options = {}) {
  Widths widths;
  for (const Chunk& chunk : Chunking(target, dtype, options).cut(length)) {
    EXPECT_EQ(chunk.first % chunk.width, 0);
    widths.push_back(Chunking::step_width(chunk, length));
  }
  return widths;
}

TEST(Chunks, AreWideOnlyWithMatrixUnits) {
  const Target gpu{.execution = Execution::threads,
                   .block_threads = 256,
                   .resident_threads = 2048,
                   .matrix_instructions = {{.left = float16, .right = float16}},
                   .matrix_unit = MatrixUnit::warp};
  EXPECT_EQ(steps(gpu, float16, 4096), (Widths{2048, 2048}));
  EXPECT_EQ(steps(gpu, float16, 4096, {.has_experts = true}), Widths{4096});
  EXPECT_EQ(steps(gpu, float16, 1100, {.is_shared = true}), (Widths{512, 512, 128}));
  EXPECT_EQ(steps(gpu, float16, 1830), (Widths{1024, 512, 256, 64}));
  EXPECT_EQ(steps(gpu, float16, 255), Widths{256});
  EXPECT_EQ(steps(gpu, float32, 290), (Widths{256, 32, 32}));
  EXPECT_EQ(steps({}, float16, 9), Widths{16});
  EXPECT_EQ(steps({}, float16, 1), Widths{1});
}

}  // namespace
}  // namespace tegula::llm
