#include "device/cpu/host.h"

#include <hwy/timer.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/text.h"

namespace tegula::cpu {

std::int64_t core_cache_bytes() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  if (const std::int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) return bytes;
#endif
  return 512 << 10;
}

std::string processor_name() {
  std::array<char, 100> text{};
  std::string name = hwy::platform::GetCpuString(text.data()) ? text.data() : "";
  name.erase(name.find_last_not_of(' ') + 1);
  return name.empty() ? "CPU" : name;
}

std::shared_ptr<std::byte> allocate_bytes(std::int64_t bytes) {
  constexpr std::int64_t huge_page = 2 << 20;
  const bool huge = bytes >= 2 * huge_page;
  void* address = nullptr;
  if (bytes < 0 || posix_memalign(&address, huge ? huge_page : 256, std::max<std::int64_t>(bytes, 1)) != 0) {
    fail(ErrorCode::out_of_memory, "cpu: cannot allocate ", bytes, " bytes");
  }
#ifdef MADV_HUGEPAGE
  // Streaming weights through small pages is bound by the TLB.
  if (huge) madvise(address, bytes, MADV_HUGEPAGE);
#endif
  return {static_cast<std::byte*>(address), [](std::byte* memory) { std::free(memory); }};
}

}  // namespace tegula::cpu
