#include "device/cpu/extensions.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ranges>
#include <string_view>
#include <utility>

#include "core/process.h"
#include "core/text.h"

namespace tegula::cpu {
namespace {

using Named = std::pair<std::string_view, bool Extensions::*>;
constexpr std::array<Named, 3> names{
    {{"VNNI", &Extensions::vnni}, {"BF16", &Extensions::bf16}, {"AMX", &Extensions::amx}}};

Extensions of_processor([[maybe_unused]] int vector_bytes) {
#ifdef __x86_64__
  if (vector_bytes == 32) return {.vnni = static_cast<bool>(__builtin_cpu_supports("avxvnni"))};
  if (vector_bytes == 64) {
    const bool amx = __builtin_cpu_supports("amx-int8") && __builtin_cpu_supports("amx-bf16");
    // The cores that have AMX run `vdpbf16ps` more slowly than they multiply float32.
    return {.vnni = static_cast<bool>(__builtin_cpu_supports("avx512vnni")),
            .bf16 = __builtin_cpu_supports("avx512bf16") && !amx,
            .amx = amx};
  }
#endif
  return {};
}

}  // namespace

Extensions usable_extensions(int vector_bytes) {
  Extensions extensions = of_processor(vector_bytes);
  const char* disabled = std::getenv("TEGULA_CPU_DISABLE");
  for (const auto word : std::views::split(std::string_view(disabled != nullptr ? disabled : ""), ',')) {
    const std::string_view name(word.begin(), word.end());
    const auto* known = std::ranges::find(names, name, &Named::first);
    require(known != names.end(), "cpu: TEGULA_CPU_DISABLE takes VNNI, BF16 and AMX between commas, not '", name, "'");
    extensions.*known->second = false;
  }
  extensions.amx = extensions.amx && request_amx();
  return extensions;
}

std::string to_string(const Extensions& extensions) {
  std::string text;
  for (const auto& [name, member] : names) {
    if (extensions.*member) text += str(", ", name);
  }
  return text;
}

}  // namespace tegula::cpu
