#include "kernels/schedule/cost.h"

#include <algorithm>
#include <cmath>

#include "core/extent.h"

namespace tegula::kernels {
namespace {

// These differ little between GPUs. The ratios are fitted to timings of products in many tiles, on a Hopper card.
constexpr std::int64_t registers_a_unit = 65536, most_registers = 255;
/// The least that a driver has been seen to give all the blocks of a compute unit together.
constexpr std::int64_t least_shared_bytes_a_unit = 49152;
constexpr double memory_latency = 5e-7;
/// Shared memory moves half a byte in the time of one operation.
constexpr double shared_bytes_a_flop = 0.5;
/// The share of their peak that multiply-adds reach, between the loads of their operands.
constexpr double multiply_add_efficiency = 0.55;
/// A block with fewer threads than this leaves some of a compute unit's arithmetic idle.
constexpr double threads_to_fill_a_unit = 128;
/// While others idle, a compute unit can take this many times its share of the cache's bandwidth.
constexpr double greatest_share = 1.2;
/// Against a byte that is loaded: one that TMA fills in beyond an edge, and one that is converted and stored.
constexpr double padding_cost = 4, store_cost = 5;

/// Of two things that go on side by side. Where they take about as long, they get in each other's way.
double overlapped(double a, double b) { return std::sqrt(std::hypot(a * a, b * b)); }

}  // namespace

std::int64_t resident_blocks(const Work& work, const Target& target) {
  if (work.registers > most_registers || work.threads > target.max_threads || work.shared_bytes > target.local_bytes)
    return 0;
  return std::min(
      {std::max(target.local_bytes, least_shared_bytes_a_unit) / std::max<std::int64_t>(work.shared_bytes, 1),
       registers_a_unit / (std::int64_t{work.registers} * work.threads),
       std::max<std::int64_t>(target.resident_threads / work.threads, 1)});
}

double estimate_seconds(const Work& work, const Target& target) {
  const Rates& rates = target.rates;
  const double units = target.compute_units;
  const auto turns = static_cast<double>(ceil_div(work.blocks, target.compute_units));
  const double together = std::min(static_cast<double>(resident_blocks(work, target)), turns);
  if (together == 0) return INFINITY;

  // What one block keeps its compute unit busy for.
  const double busy_share = static_cast<double>(work.blocks) / (turns * units);
  const double unit_bandwidth = rates.cache_bandwidth / units * std::min(1 / busy_share, greatest_share);
  const double arithmetic = std::max(work.matrix_seconds, work.flops / rates.flops / multiply_add_efficiency) * units;
  const double computing = overlapped(arithmetic, work.shared_traffic / shared_bytes_a_flop / rates.flops * units);
  const double filling =
      (work.loaded_bytes + padding_cost * work.padding_bytes) / (rates.cache_bandwidth / units * greatest_share);
  const double read = work.loaded_bytes - work.shared_loads * (1 - 1.0 / work.cluster);
  const double step = overlapped(computing, std::max(read / unit_bandwidth, filling)) + rates.barrier_seconds;
  const double storing = store_cost * work.stored_bytes / unit_bandwidth;
  const auto steps = static_cast<double>(work.steps);
  const double throughput = turns * (steps * step + storing);

  // What it waits for, which only the blocks beside it can fill.
  const double alone =
      std::max({step, memory_latency / work.steps_ahead, computing * threads_to_fill_a_unit / work.threads});
  const double waiting_step = alone + (work.has_producer ? 0 : 2 * rates.barrier_seconds);
  const double latency = std::ceil(turns / together) * (memory_latency / 2 + steps * waiting_step + storing);

  // A cluster waits for all its blocks, at the start and at the end.
  const double start = rates.launch_seconds + (work.cluster > 1 ? 1.3 * memory_latency : 0);
  return start + std::hypot(std::max(throughput, latency), work.memory_bytes / rates.bandwidth);
}

double streaming_seconds(double bytes, const Target& target) {
  return target.rates.launch_seconds + bytes / target.rates.bandwidth;
}

}  // namespace tegula::kernels
