// The time that a launch takes, estimated from the target's rates. Schedules are chosen by it.
#pragma once

#include <cstdint>

#include "tegula/target.h"

namespace tegula::kernels {

/// A launch whose blocks each take a number of like steps.
struct Work {
  std::int64_t blocks = 1, steps = 1;

  // What a block holds.
  int threads = 1;
  int registers = 32;  ///< For each thread.
  std::int64_t shared_bytes = 0;

  // What it does in each step.
  double matrix_seconds = 0;  ///< If it had the matrix units of the whole device.
  double flops = 0;           ///< Without them.
  double loaded_bytes = 0;
  double padding_bytes = 0;   ///< That TMA fills with zeros, beyond an edge.
  double shared_traffic = 0;  ///< Bytes read from shared memory, or written to it.
  /// How many steps' loads are under way at once.
  double steps_ahead = 1;
  /// Otherwise the threads load for themselves, and all meet in each step.
  bool has_producer = false;

  /// So many blocks run as a cluster, and read `shared_loads` of their `loaded_bytes` once for all.
  int cluster = 1;
  double shared_loads = 0;

  double stored_bytes = 0;  ///< At its end.
  /// What the whole launch moves to and from memory, counting each byte once.
  double memory_bytes = 0;
};

/// How many such blocks a compute unit holds at once. With 0, one does not fit.
std::int64_t resident_blocks(const Work& work, const Target& target);

double estimate_seconds(const Work& work, const Target& target);

/// Of a launch that only copies or adds up so many bytes, read and written.
double streaming_seconds(double bytes, const Target& target);

}  // namespace tegula::kernels
