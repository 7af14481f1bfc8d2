#include "core/hardware.h"

#include <sys/sysinfo.h>

#include <algorithm>
#include <fstream>
#include <thread>

namespace tegula {

std::int64_t host_memory_bytes() {
  struct sysinfo system{};
  if (sysinfo(&system) != 0) return INT64_MAX;
  auto memory = static_cast<std::int64_t>(system.totalram * system.mem_unit);
  // A container's limit. The file says "max" if there is none.
  if (std::int64_t limit = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> limit) memory = std::min(memory, limit);
  return memory + static_cast<std::int64_t>(system.totalswap * system.mem_unit);
}

Rates typical_gpu_rates(int compute_units) {
  const double cycles = 1.7e9 * compute_units;
  return {.bandwidth = 6 * cycles, .cache_bandwidth = 48 * cycles, .flops = 256 * cycles, .launch_seconds = 3e-6};
}

void describe_as_software(Target& target) {
  const int cores = std::max(static_cast<int>(std::thread::hardware_concurrency()), 1);
  target.compute_units = cores;
  target.block_threads = target.resident_threads = 8;
  target.max_unroll = 64;
  target.rates = {.bandwidth = 1e9 * cores,
                  .cache_bandwidth = 1e9 * cores,
                  .flops = 5e8 * cores,
                  .launch_seconds = 1e-4,
                  .barrier_seconds = 1e-6};
  target.emulated = true;
}

}  // namespace tegula
