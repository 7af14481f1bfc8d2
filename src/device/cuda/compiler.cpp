#include "device/cuda/compiler.h"

#include <algorithm>
#include <cstdlib>

#include "codegen/codegen.h"
#include "core/extent.h"
#include "core/text.h"
#include "device/disk_cache.h"
#include "device/inspect.h"

namespace tegula::cuda {
namespace {

constexpr int most_registers = 255, multiprocessor_registers = 65536;
constexpr int enough_waiting_threads = 1024;

/// The sum of the numbers that stand just before each `label`.
int total_before(const std::string& log, std::string_view label) {
  int total = 0;
  for (std::size_t at = log.find(label, 1); at != std::string::npos; at = log.find(label, at + 1)) {
    const std::size_t digits = log.find_last_not_of("0123456789", at - 1) + 1;
    total += static_cast<int>(std::strtol(log.c_str() + digits, nullptr, 10));
  }
  return total;
}

/// ptxas's own words, without the name of the function at their end.
std::string why_serialized(const std::string& log) {
  constexpr std::string_view lead = "serialized due to ";
  const std::size_t start = log.find(lead);
  if (start == std::string::npos) return "a reason that it does not give";
  const std::string line = log.substr(start + lead.size(), log.find('\n', start) - start - lead.size());
  return line.substr(
      0, std::min({line.find(" in function"), line.find(" in the function"), line.find(" for the function")}));
}

Cubin compile_for_blocks(const std::string& source, std::vector<std::string> options, int resident) {
  options.push_back(str("--ptxas-options=--minnctapersm=", resident));
  return nvrtc_compile(source, options);
}

Cubin compile_with_best_registers(const std::string& source, const std::vector<std::string>& options,
                                  int waiting_threads) {
  Cubin cubin = nvrtc_compile(source, options);
  const Diagnostics found = Diagnostics::parse(cubin.log);
  // Left to itself, ptxas spills a few registers in order to fit one more block on a multiprocessor.
  if (found.spill_bytes > 0) return found.registers == most_registers ? cubin : compile_for_blocks(source, options, 1);
  if (waiting_threads == 0) return cubin;

  // It also takes registers that it can do without, which leaves fewer blocks to wait for memory side by side.
  const int resident = multiprocessor_registers / (waiting_threads * static_cast<int>(round_up(found.registers, 8)));
  if (resident * waiting_threads > enough_waiting_threads) return cubin;
  Cubin leaner = compile_for_blocks(source, options, resident + 1);
  return Diagnostics::parse(leaner.log).spill_bytes == 0 ? leaner : cubin;
}

}  // namespace

Cubin compile(const std::string& source, const Architecture& architecture, backend::DiskCache* cache,
              int waiting_threads) {
  // NVRTC's own cache would start the driver, and write where the user did not ask. Warning 549 is of
  // the registers that `wgmma` only writes.
  const std::vector<std::string> options{"--gpu-architecture=" + architecture.name(),
                                         "--std=c++17",
                                         "--minimal",
                                         "--no-cache",
                                         "--diag-suppress=549",
                                         "--ptxas-options=--verbose"};
  if (cache == nullptr) return compile_with_best_registers(source, options, waiting_threads);

  // An entry is the log, a zero, and the image.
  const std::string key = str("nvrtc ", nvrtc_version(), ' ', join(options, " "), ' ', waiting_threads, '\n', source);
  if (const std::optional<std::string> entry = cache->load(key)) {
    const std::size_t zero = entry->find('\0');
    return {.image = entry->substr(zero + 1), .log = entry->substr(0, zero)};
  }
  Cubin cubin = compile_with_best_registers(source, options, waiting_threads);
  cache->store(key, str(cubin.log, '\0', cubin.image));
  return cubin;
}

Cubin compile(const ir::Kernel& kernel, const Architecture& architecture, backend::DiskCache* cache) {
  return compile(codegen::print_cuda(codegen::lower(kernel, architecture.target())), architecture, cache);
}

Diagnostics Diagnostics::parse(const std::string& log) {
  const auto says = [&](std::string_view words) { return log.find(words) != std::string::npos; };
  return {.registers = total_before(log, " registers"),
          .spill_bytes = total_before(log, " bytes spill "),
          .wgmma_serialized = says("instructions are serialized"),
          .setmaxnreg_ignored = says("'setmaxnreg' ignored")};
}

}  // namespace tegula::cuda

tegula::backend::Inspection tegula::backend::inspect_cuda(const std::string& source, const Target& target) {
  // The oldest architecture that has the target's instructions.
  const cuda::Architecture architecture{target.bulk_copy ? 90 : target.converts_float8 ? 89 : 80};
  std::string log;
  try {
    log = cuda::compile(source, architecture).log;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unavailable) throw;
    return {str("registers: unknown (", error.what(), ")\n")};
  }
  const cuda::Diagnostics found = cuda::Diagnostics::parse(log);
  return {str("registers: ", found.registers, " a thread, on ", architecture.name(), "\nspills: ", found.spill_bytes,
              " bytes\n"),
          found.spill_bytes > 0, found.wgmma_serialized ? cuda::why_serialized(log) : ""};
}
