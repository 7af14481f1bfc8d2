#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/map.h"
#include "lang/trace.h"

namespace tegula::graph {

/// One launch. The slots of its operands are the graph's values.
struct Step {
  /// `to` starts with the elements of `from`.
  struct Overwrite {
    int from = 0;
    int to = 0;
  };

  std::string name;
  /// The operations that it computes, by their places in the graph. It runs at the last of them.
  std::vector<int> ops;
  std::vector<int> reads;
  /// Those that it reads for which the graph has no other use, the latest first.
  std::vector<int> sole_reads;
  std::vector<int> writes;
  std::vector<Overwrite> overwrites;
  /// Of its products, for the profiler.
  double flops = 0;

  // It is either maps, which can still join other steps, or a kernel of its own.
  std::vector<kernels::Map> maps;
  std::function<lang::Call(const Target&)> kernel;

  /// Steps that share one launch the same kernel on the same operands, so it is recorded once for them all.
  struct Series {};
  std::shared_ptr<const Series> series;
  /// Takes the place of the kernel's first scalar.
  std::optional<std::int32_t> turn;

  static Step of_map(std::string name, kernels::Map map);

  void note_reads(const std::vector<lang::Operand>& arrays);
  /// Makes it the kernel that `body` records. What its maps read and write is now that kernel's to do.
  void set_kernel(std::string kernel_name, std::function<Grid()> body);

  lang::Call record(const Target& target) const;
};

struct Calls {
  std::vector<lang::Call> distinct;
  std::vector<std::size_t> places;  ///< By step: that of its call.
};
Calls record(const std::vector<Step>& steps, const std::function<lang::Call(const Step&)>& record_one);

}  // namespace tegula::graph
