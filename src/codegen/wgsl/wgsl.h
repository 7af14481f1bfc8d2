// From the thread IR to WGSL, and what a host must know to launch the result.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "codegen/thread_ir.h"
#include "tegula/target.h"

namespace tegula::codegen {

/// A module whose entry point is `main`. A browser takes it if `target` has one lane and no 64-bit types.
/// The bindings of group 0, in order:
///  - a uniform buffer: a `WgslLaunch`, then 8 bytes for each buffer, the distance in bytes from the start of its first
///    window to its origin, and 8 for the bits of each scalar;
///  - the windows of each buffer, as many as its `bindings`, each `wgsl_window_bytes` after the one before;
///  - if there are checks, a `CheckReport`.
std::string print_wgsl(const Program& program, const Target& target);

struct WgslLaunch {
  /// Hides values from the driver's optimiser, which cannot know that it is 0.
  std::uint32_t zero = 0;
  /// The grid is folded into rows of `row_blocks` workgroups, which are numbered from `first_block`. Those from number
  /// `blocks` on do nothing.
  std::uint32_t blocks = 0;
  std::uint32_t row_blocks = 0;
  std::uint32_t first_check = 0;        ///< The code of the program's first check.
  std::array<std::uint32_t, 4> grid{};  ///< x, y, z and padding.
  std::uint32_t first_block = 0;
  std::uint32_t padding = 0;

  /// The blocks of `grid` from `first` up to `end`.
  static WgslLaunch fold(const Grid& grid, std::int64_t first, std::int64_t end, std::uint32_t first_check);
  std::uint32_t rows() const { return (blocks - first_block + row_blocks - 1) / row_blocks; }
};

/// Windows start at multiples of this, so an argument may lie almost this far into its first.
inline constexpr std::int64_t wgsl_window_alignment = 256;
/// A buffer's words are numbered in 32 bits.
inline constexpr std::int64_t wgsl_max_buffer_bytes = std::int64_t{1} << 34;

/// What WebGPU gives by default.
const Target& browser_target();

inline std::int64_t wgsl_window_bytes(const Target& target) { return target.max_binding_bytes + wgsl_window_alignment; }

}  // namespace tegula::codegen
