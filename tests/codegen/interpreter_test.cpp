// The interpreter finds what is taken out of a sound program. That it computes the right values is for tests/device.
#include "interpreter/interpreter.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "codegen/codegen.h"
#include "interpreter/gpus.h"
#include "lang/trace.h"

namespace tegula::interpreter {
namespace {

using namespace lang;
using codegen::Block;
using codegen::Instruction;
using codegen::Kind;

constexpr std::int64_t side = 256;

Operand matrix(int slot) { return {slot, bfloat16, {side, side}, {side, 1}}; }

void multiply() {
  hint({.stages = 2});
  Tile total = zeros({64, 64}, float32);
  for (const Tile k : range(0, input(matrix(0)).shape(1), 32)) {
    total = dot(load(input(matrix(0)), {0, k}, {64, 32}), load(input(matrix(1)), {k, 0}, {32, 64}), total);
  }
  store(output(matrix(2)), {0, 0}, total);
}

void add_up() { store(output(matrix(2)), {0, 0}, sum(load(input(matrix(0)), {0, 0}, {64, 64}), {.keepdims = true})); }

/// A kernel's program, to be damaged.
class Trial {
 public:
  Trial(const Target& gpu, void (*kernel)())
      : target_(gpu),
        call_(trace("test", target_,
                    [&] {
                      kernel();
                      return Grid{};
                    })),
        program_(codegen::lower(call_.kernel, target_)) {}

  /// What the interpreter objects to, if anything.
  std::string fault() const {
    std::vector<std::byte> memory(side * side * itemsize(bfloat16));
    try {
      interpret(program_,
                {call_.grid, std::vector(call_.buffers.size(), Buffer{memory}), call_.scalars, target_.lanes});
    } catch (const Error& error) {
      return error.what();
    }
    return {};
  }

  /// Each instruction of a `kind`, in order.
  std::vector<Instruction*> find(Kind kind) {
    std::vector<Instruction*> found;
    const std::function<void(Block&)> search = [&](Block& block) {
      for (Instruction& instruction : block) {
        if (instruction.kind == kind) found.push_back(&instruction);
        std::ranges::for_each(instruction.blocks, search);
      }
    };
    search(program_.body);
    return found;
  }

  /// The fault that comes of leaving out every instruction of a `kind`.
  std::string fault_without(Kind kind) const {
    Trial damaged = *this;
    EXPECT_EQ(fault(), "");
    EXPECT_FALSE(damaged.find(kind).empty());
    for (Instruction* instruction : damaged.find(kind)) *instruction = {Kind::pin};
    return damaged.fault();
  }

 private:
  Target target_;
  Call call_;
  codegen::Program program_;
};

#define EXPECT_SAYS(fault, words) EXPECT_PRED_FORMAT2(testing::IsSubstring, words, fault)

TEST(Interpreter, FindsTheRaceThatAMissingBarrierLeaves) {
  for (const Target& gpu : {hopper(), ampere(), webgpu_card(), subgroups_of_16(), subgroups_of_64()}) {
    EXPECT_SAYS(Trial(gpu, add_up).fault_without(Kind::barrier), "a race");
  }
  EXPECT_SAYS(Trial(ampere(), multiply).fault_without(Kind::barrier), "a race");
}

TEST(Interpreter, NeedsEachOfTheBarriersInALoop) {
  const Trial sound(subgroups_of_64(), multiply);
  const std::size_t count = Trial(sound).find(Kind::barrier).size();
  ASSERT_EQ(count, 2);  // Before the operands are written, and before they are read.
  for (std::size_t i = 0; i < count; ++i) {
    Trial damaged = sound;
    *damaged.find(Kind::barrier)[i] = {Kind::pin};
    EXPECT_SAYS(damaged.fault(), i == 0 ? "a write by thread" : "a read by thread");
  }
}

TEST(Interpreter, FindsAsynchronousWorkThatIsNotWaitedFor) {
  EXPECT_SAYS(Trial(ampere(), multiply).fault_without(Kind::copy_wait), "not ordered after a write by a copy");
  const Trial trial(hopper(), multiply);
  EXPECT_SAYS(trial.fault_without(Kind::mbarrier_wait), "a race");
  EXPECT_SAYS(trial.fault_without(Kind::mma_wait), "not ordered after a read by a product");
  EXPECT_SAYS(trial.fault_without(Kind::bulk_wait), "TMA still reads");
  EXPECT_SAYS(trial.fault_without(Kind::subgroup_barrier), "a read by TMA");
}

TEST(Interpreter, FindsAnAccumulatorThatIsReadTooSoon) {
  Trial trial(hopper(), multiply);
  trial.find(Kind::mma_wait).back()->immediate = 1;
  EXPECT_SAYS(trial.fault(), "uses an accumulator while its product is under way");
}

TEST(Interpreter, FindsBarriersThatDoNotMeet) {
  EXPECT_SAYS(Trial(hopper(), multiply).fault_without(Kind::mbarrier_arrive), "an mbarrier does not meet");

  // Only the threads that write their partial sums come to the barrier.
  Trial trial(ampere(), add_up);
  trial.find(Kind::if_).front()->blocks[0].push_back({Kind::barrier});
  EXPECT_SAYS(trial.fault(), "a barrier does not meet");
}

}  // namespace
}  // namespace tegula::interpreter
