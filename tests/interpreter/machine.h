// One block of a GPU. Each thread runs until it must wait; asynchronous work is done at once, and counts as under way
// until it has been waited for.
#pragma once

#include <deque>
#include <map>
#include <optional>

#include "interpreter/arithmetic.h"
#include "interpreter/interpreter.h"
#include "interpreter/races.h"
#include "tegula/error.h"

namespace tegula::interpreter {

using codegen::Instruction;
using codegen::Kind;

class Machine {
 public:
  /// It is number `rank` of `cluster`, whose machines run side by side.
  Machine(const codegen::Program& program, const Launch& launch, int launched_blocks, std::deque<Machine>& cluster,
          int rank);

  void start_block(int index);
  /// Whether any thread got further.
  bool run();
  void end_block();
  const std::optional<Error>& failed_check() const { return failed_check_; }

 private:
  using Use = SharedMemory::Use;
  static constexpr std::int64_t shared_start = 1024;

  /// An instruction of the flattened program. One with blocks, and a `break_unless`, may go on at `jump`.
  struct Line {
    const Instruction* instruction;
    std::size_t jump = 0;
  };

  struct Thread {
    int index = 0;
    std::size_t next = 0;  ///< Its line.
    bool waits = false;    ///< For other threads, the last of which wakes it.
    std::vector<Bits> registers;
    Knowledge knowledge;
    std::array<std::uint32_t, 4> committed{};  ///< Groups, by `Agent`.

    Bits& argument(const Instruction& it, std::size_t i) { return registers[it.arguments[i].id]; }
    Bits& result(const Instruction& it, std::size_t i = 0) { return registers[it.results[i].id]; }
    /// Of the asynchronous work that it starts now.
    Event open_group(Agent agent);
  };

  struct Barrier {
    const Instruction* at = nullptr;
    int arrived = 0;
    std::vector<Thread*> waiting;
    Arrivals arrivals;
  };

  struct Subgroup {
    Barrier barrier;
    /// For each variable that an `mma_async` has written, the group of the last to do so.
    std::map<codegen::Reg, std::uint32_t> accumulators;
  };

  struct Mbarrier {
    int number = 0;
    std::int64_t arrivals_a_phase = 0, missing_arrivals = 0, missing_bytes = 0;
    std::uint32_t phase = 0;
    Arrivals arrivals;
    std::shared_ptr<const Clock> ended;  ///< What the last phase has made known.
    /// `ended` joined to what threads knew before, so that those which shared that still share the result.
    std::map<std::shared_ptr<const Clock>, std::shared_ptr<const Clock>> joined;
  };

  // machine.cpp: control flow, registers and barriers.
  void flatten(const codegen::Block& block, std::vector<std::size_t>& breaks);
  /// Whether the thread got any further.
  bool resume(Thread& thread);
  void execute(Thread& thread, const Instruction& it);
  Bits value_of(Thread& thread, const Instruction& it);
  std::int64_t integer(Thread& thread, const Instruction& it, std::size_t argument) const;
  void raise(Thread& thread, const Instruction& it);
  /// Whether the thread is the last of `count` to come, and has woken the others.
  static bool meet(Barrier& barrier, Thread& thread, const Instruction& it, std::int64_t count);
  void execute_together(std::span<Thread> lanes, const Instruction& it);
  bool has_ended(const Thread& thread) const { return !thread.waits && thread.next == lines_.size(); }
  /// A block of the cluster, which must still be there.
  Machine& member(std::int64_t rank);
  [[noreturn]] void report_deadlock() const;

  // memory.cpp
  std::byte* global(Bits address, int bytes) const;
  Bits global_address(int buffer, std::int64_t offset) const;
  void access_global(Thread& thread, const Instruction& it);
  void access_shared(Thread& thread, const Instruction& it);
  void atomic_at(Thread& thread, const Instruction& it);
  void bulk_add(Thread& thread, const Instruction& it);

  // copies.cpp
  Mbarrier& mbarrier_at(Thread& thread, Bits address);
  static void arrive(Mbarrier& mbarrier, Thread& thread);
  static void count_bytes(Mbarrier& mbarrier, std::int64_t bytes);
  bool try_wait(Thread& thread, const Instruction& it);
  /// The instructions that start, commit and wait for asynchronous work.
  void execute_asynchronous(Thread& thread, const Instruction& it);
  void copy_async(Thread& thread, const Instruction& it);
  void copy_box(Thread& thread, const Instruction& it);

  // matrices.cpp
  void load_matrices(std::span<Thread> lanes, const Instruction& it);
  void load_fragment(std::span<Thread> lanes, const Instruction& it);
  void multiply(std::span<Thread> lanes, const Instruction& it);
  /// `count` rows or columns of an operand from `first` on, each `k` long, into `operand`.
  void read_operand(Thread& thread, const MatrixInstruction& mma, Dtype dtype, Bits descriptor, bool transposed,
                    int first, int count, std::span<float> operand);
  void require_settled(const Thread& thread, codegen::Reg variable) const;

  const codegen::Program& program_;
  const Launch& launch_;
  int launched_blocks_;
  std::deque<Machine>& cluster_;
  int rank_;
  int lanes_;
  std::vector<Line> lines_;
  std::optional<Error> failed_check_;
  std::uint32_t luck_ = 1;

  int block_ = 0;
  std::vector<Thread> threads_;
  std::vector<Subgroup> subgroups_;
  std::map<Bits, Barrier> barriers_;
  Barrier cluster_barrier_;  // The first block's serves all.
  std::map<Bits, Mbarrier> mbarriers_;
  SharedMemory shared_{0};
};

/// Where the hardware keeps the byte at `address` of rows that are swizzled in spans of `bytes`.
constexpr std::int64_t swizzle(std::int64_t address, int bytes) {
  return address ^ (address >> 7 & (bytes / 16 - 1)) << 4;
}

}  // namespace tegula::interpreter
