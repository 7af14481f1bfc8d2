// GGUF's quantised types.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "lang/packing.h"

namespace tegula {

/// A row of such a tensor is a run of blocks. In GGUF each has its own scales among its codes.
struct BlockFormat {
  std::string_view name;
  int bytes;  ///< Of a block.
  Packing packing;
  /// Rearranges a row of `length` weights into the planes of `packing`. No value changes.
  void (*repack)(const std::byte* blocks, std::int64_t length, std::byte* planes);
};

std::span<const BlockFormat> block_formats();

}  // namespace tegula
