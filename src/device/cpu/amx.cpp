#include "device/cpu/amx.h"

namespace tegula::cpu {

#ifdef __x86_64__
namespace {

/// In assembly, since GCC's intrinsics neither take a template's tile numbers nor tell what memory they read. Steps are
/// in words.
struct TileUnit {
  static void configure(const amx::Configuration& configuration) { asm volatile("ldtilecfg %0" ::"m"(configuration)); }
  static void release() { asm volatile("tilerelease"); }

  template <int tile>
  static void load(const std::uint32_t* from, std::int64_t step) {
    asm volatile("tileloadd (%0,%1,4), %%tmm%c2" ::"r"(from), "r"(step), "i"(tile) : "memory");
  }
  /// Spares what is in the first cache.
  template <int tile>
  static void stream(const std::uint32_t* from, std::int64_t step) {
    asm volatile("tileloaddt1 (%0,%1,4), %%tmm%c2" ::"r"(from), "r"(step), "i"(tile) : "memory");
  }
  template <int tile>
  static void store(std::uint32_t* to, std::int64_t step) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,4)" ::"r"(to), "r"(step), "i"(tile) : "memory");
  }

  template <Dtype left, Dtype right, int c, int a, int b>
  static void multiply() {
#define TEGULA_TILE_PRODUCT(name) asm volatile(name " %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(c), "i"(a), "i"(b))
    if constexpr (left == bfloat16) TEGULA_TILE_PRODUCT("tdpbf16ps");
    if constexpr (left == int8 && right == int8) TEGULA_TILE_PRODUCT("tdpbssd");
    if constexpr (left == int8 && right == uint8) TEGULA_TILE_PRODUCT("tdpbsud");
    if constexpr (left == uint8 && right == int8) TEGULA_TILE_PRODUCT("tdpbusd");
    if constexpr (left == uint8 && right == uint8) TEGULA_TILE_PRODUCT("tdpbuud");
#undef TEGULA_TILE_PRODUCT
  }
};

}  // namespace

MicroKernel amx_kernel(Dtype left, Dtype right) { return amx::kernel<TileUnit>(left, right); }
#else
MicroKernel amx_kernel(Dtype /*left*/, Dtype /*right*/) { return {}; }
#endif

}  // namespace tegula::cpu
