// What atomics refuse, and what the simplifier leaves of them.
#include "lang/recording.h"

namespace tegula::lang::test {
namespace {

View cells(const Shape& shape = {}, Dtype dtype = int32) { return output(dense(1, dtype, shape)); }

void refuses(const std::function<void()>& body, const std::string& message) {
  expect_error([&] { record(body); }, message);
}

TEST(Atomics, ExtentsMustAgree) {
  refuses([] { atomic_add(cells({4, 8}), input(dense(2, int32, {8}))); },
          "atomic_add: two whole views must have equal shapes, not [4, 8] and [8]");
  refuses([] { atomic_max(cells({4, 8}), some(int32, {4})); },
          "atomic_max: dst has extents [4, 8] but value has extents [4]");
  refuses([] { atomic_add({cells({4, 8}), {0, 0}, {2, 2}}, 1, {.mask = some(bool_, {3, 1})}); },
          "dst has extents [2, 2] but mask has extents [3, 1]");
  refuses([] { atomic_add({cells({9}), {some(int32, {4})}}, some(int32, {5}, 2)); },
          "dst has extents [4] but value has extents [5]");
  refuses([] { atomic_add({cells({4, 8}), {0}}, 1); }, "atomic_add: the view has rank 2 but the origin has 1 entries");
  refuses([] { atomic_addx2({cells({8}), {some(int32, {4, 1})}}, some(int32, {4, 2}, 2)); },
          "atomic_addx2: dst must have neighbours along its last axis");
  refuses([] { atomic_load(cells({8}).narrow(0, 0, block_id(0))); }, "atomic_load: the previous values are a tile");
}

TEST(Atomics, DtypesAndOptionsMustSuit) {
  using enum MemoryOrder;
  refuses([] { atomic_add(cells({}, int8), 1); },
          "atomic_add: works on integers of 32 and 64 bits and on floats of 16 or more, not on int8");
  refuses([] { atomic_xor(cells({}, float32), 1); }, "atomic_xor: works on integers of 32 and 64 bits, not on float32");
  refuses([] { atomic_min(input(dense(0, int32, {})), 1); }, "atomic_min: the view is an input, which is read-only");
  refuses([] { atomic_max(cells(), 1, {.use_tma = true}); }, "atomic_max: only additions take use_tma");
  refuses([] { atomic_store(cells(), 1, {.return_prev = true}); }, "use atomic_exchange");
  for (const MemoryOrder order : {release, acq_rel}) {
    refuses([&] { atomic_load(cells(), {.memory_order = order}); }, "atomic_load: a load cannot release");
  }
  for (const MemoryOrder order : {consume, acquire, acq_rel}) {
    refuses([&] { atomic_store(cells(), 1, {.memory_order = order}); }, "atomic_store: a store cannot acquire");
  }
}

TEST(Atomics, AreNeverSharedDroppedOrHoisted) {
  const Call call = record([] {
    for ([[maybe_unused]] const Tile step : range(block_id(0))) {
      atomic_load(cells());
      atomic_load(cells());
      const Tile ticket = atomic_add(cells(), 1, {.return_prev = true}).value_or(0);
      keep(ticket + ticket);
    }
  });
  EXPECT_EQ(find(call, Opcode::atomic).size(), 3);
  EXPECT_EQ(find(find(call, Opcode::for_).at(0).regions[0], Opcode::atomic).size(), 3);
}

TEST(Atomics, AViewOfAnotherSizeCompilesNothing) {
  const auto add = [](const Shape& shape) {
    return text([&] { atomic_add(cells(shape), input(dense(2, int32, shape))); });
  };
  EXPECT_EQ(add({3, 8}), add({5000, 4096}));
}

}  // namespace
}  // namespace tegula::lang::test
