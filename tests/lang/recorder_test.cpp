// What the tile language records, and what it refuses.
#include <thread>

#include "core/bits.h"
#include "core/text.h"
#include "lang/recording.h"

namespace tegula::lang::test {
namespace {

void copy(const Operand& from) {
  const std::vector<Tile> origin(from.shape.size(), 0);
  keep(load(input(from), origin, {8}));
}

std::string copy_text(const Operand& from) {
  return text([&] { copy(from); });
}

/// Expects `message`, and the file of the kernel rather than one of the library.
void expect_refusal(const std::function<void()>& body, const std::string& message, Where where = Where::current()) {
  SCOPED_TRACE(str("line ", where.line()));
  expect_error([&] { record(body); }, message);
  expect_error([&] { record(body); }, "tests/lang/record");
}

TEST(Recorder, CarriesOnlyWhatIsAssigned) {
  const Call call = record([] {
    const Tile fixed = some(float32, {4});
    Tile total = fixed, before = fixed;
    for (const Tile& i : range(some(int32, {}, 1))) {
      Tile local = fixed;
      local += i;
      total += local;
    }
    keep(total + before);
  });
  EXPECT_EQ(find(call, Opcode::for_).at(0).results.size(), 1);
}

TEST(Recorder, GivesPlainNumbersTheDtypeThatTheyMeet) {
  record([] {
    EXPECT_EQ((some(float16) * 0.5).dtype(), float16);
    EXPECT_EQ((some(uint8) + 1).dtype(), uint8);
    EXPECT_EQ((some(int64) * 0.5).dtype(), float32);
    EXPECT_EQ((some(bool_) + 1).dtype(), int32);
    EXPECT_EQ((some(int8) + some(uint8)).dtype(), int16);
    EXPECT_EQ(where(some(bool_), some(bfloat16), 0).dtype(), bfloat16);
    EXPECT_EQ(exp(some(int64)).dtype(), float32);
    EXPECT_EQ(floor(some(int64)).dtype(), int64);
    EXPECT_EQ(sum(some(bfloat16, {4})).dtype(), float32);
    EXPECT_EQ(sum(some(bool_, {4})).dtype(), int32);
    EXPECT_EQ(max(some(float16, {4})).dtype(), float16);
    EXPECT_EQ(dot(some(float16, {2, 2}), some(float16, {2, 2})).dtype(), float32);
    EXPECT_EQ(dot(some(int8, {2, 2}), some(int8, {2, 2}), zeros({2, 2}, int32)).dtype(), int32);
    EXPECT_EQ(Tile(1LL << 40).dtype(), int64);
    Tile x = some(float16, {4});
    x = 1;
    EXPECT_EQ(x.dtype(), float16);
    EXPECT_EQ(x.shape(), Shape{4});
  });
}

TEST(Recorder, KeepsANumberExactWhenALoopReadsIt) {
  const Call call = record([] {
    const Tile tenth = 0.1;
    for (const Tile& i : range(some(int32))) {
      for (const Tile& j : range(i)) keep(astype(j, float64) * tenth);
    }
  });
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "float64 = constant 0.1\n", to_string(call.kernel));
}

TEST(Recorder, LetsALoopSettleTheWidthOfANumber) {
  record([] {
    Tile total = 0;
    for (const Tile& i : range(some(int32))) if_(i > 2, [&] { total += some(int64); });
    EXPECT_EQ(total.dtype(), int64);
    keep(total);
  });
}

TEST(Recorder, LetsContainersMoveTilesAbout) {
  record([] {
    std::vector<Tile> origin{iota({4}), 0};
    origin.reserve(4);
    origin.insert(origin.begin(), 1);
    EXPECT_EQ(origin[0].ndim(), 0);
    EXPECT_EQ(origin[1].ndim(), 1);
    if_(some(bool_), [&] { origin.emplace_back(2); });
    origin.back() = origin[1];
    keep(origin.back());
  });
}

TEST(Recorder, IsOneForEachThreadAndMayNest) {
  const std::string alone = copy_text(dense(0, float32, {8}));
  record([&] {
    const Tile x = some(int32);
    std::jthread([&] { EXPECT_EQ(copy_text(dense(0, float32, {8})), alone); }).join();
    EXPECT_EQ(copy_text(dense(0, float32, {8})), alone);
    keep(x);
  });
}

TEST(Trace, GivesOneKernelForAnAlignmentClass) {
  const std::string aligned = copy_text(dense(0, float16, {3, 5, 64}));
  EXPECT_EQ(copy_text(dense(7, float16, {9, 2, 8})), aligned);
  EXPECT_EQ(copy_text(dense(0, float16, {1, 1, 8})), aligned);
  EXPECT_EQ(copy_text({0, float16, {1, 5, 64}, {3, 64, 1}, 800}), aligned);
  const std::string misaligned = copy_text(dense(0, float16, {3, 5, 63}));
  EXPECT_NE(misaligned, aligned);
  const std::string in_words = copy_text(dense(0, float16, {3, 5, 62}));
  EXPECT_NE(in_words, misaligned);
  EXPECT_EQ(copy_text(dense(0, float16, {9, 2, 10})), in_words);
  EXPECT_EQ(copy_text({0, float16, {3, 5, 64}, {320, 64, 1}, 1}), misaligned);
  EXPECT_NE(copy_text({0, float16, {3, 5, 63}, {320, 64, 1}}), aligned);
  EXPECT_NE(copy_text({0, float16, {3, 5, 64}, {0, 64, 1}}), aligned);
  EXPECT_EQ(copy_text({0, float32, {1}, {5}}), copy_text(dense(0, float32, {3})));
}

TEST(Trace, PassesSizesAndStridesDirectly) {
  const Call call = record(
      [] { keep(load(input({0, uint8, {3, 5, 64}, {320, 64, 1}, 32}).reinterpret(float32)[2], {0, 0}, {4, 4})); });
  const ir::Access access = ir::Access::of(find(call, Opcode::load).at(0));
  const auto value_of = [&](ir::Value value) -> std::int64_t {
    for (const ir::Op& op : call.kernel.body.ops) {
      if (op.code == Opcode::constant && op.result() == value) return op.attributes[0];
      if (op.code == Opcode::parameter && op.result() == value)
        return static_cast<std::int64_t>(call.scalars[op.attributes[0]]);
    }
    return -1;
  };
  Shape seen{value_of(access.offset)};
  for (const auto& axis : access.axes)
    seen.insert(seen.end(), {value_of(axis.index), value_of(axis.size), value_of(axis.stride), axis.tile_axis});
  EXPECT_EQ(seen, (Shape{0, 2, 3, 80, -1, 0, 5, 16, 0, 0, 16, 1, 1}));
  EXPECT_EQ(call.kernel.buffers[0].alignment, 16);
  EXPECT_EQ(call.buffers[0].offset, 32);
}

TEST(Trace, SharesAndDropsArguments) {
  const Call call = record([] {
    some(float32, {8}, 5);
    parameter(1, int32);
    keep(some(float32, {}, 6) + some(float32, {}, 6) + parameter(2, float32));
  });
  ASSERT_EQ(call.buffers.size(), 2);
  EXPECT_EQ(call.buffers[0].slot, 6);
  EXPECT_EQ(call.scalars, std::vector{to_bits(2, float32)});
}

TEST(Trace, KnowsThatOperandsInOneSlotMayOverlap) {
  EXPECT_TRUE(record([] { copy({99, float32, {4}, {2}}); }).kernel.buffers[0].writable);
}

TEST(Trace, CountsBindings) {
  const auto bindings = [](std::int64_t size, std::int64_t limit) {
    return record([&] { copy(dense(0, uint8, {size})); }, {}, {.max_binding_bytes = limit}).kernel.buffers[0].bindings;
  };
  EXPECT_EQ(bindings(768, 1024), 1);
  EXPECT_EQ(bindings(769, 1024), 2);
  EXPECT_EQ(bindings(1LL << 40, INT64_MAX), 1);
}

TEST(Trace, WidensTheIndexNearTwoToThe31) {
  constexpr std::int64_t limit = (1LL << 31) - (1 << 24);
  const auto index = [](const Operand& operand) { return record([&] { copy(operand); }).kernel.index_dtype; };
  EXPECT_EQ(index(dense(0, float32, {limit - 1})), int32);
  EXPECT_EQ(index(dense(0, float32, {limit})), int64);
  EXPECT_EQ(index({0, float32, {limit}, {0}}), int64);
  EXPECT_EQ(index({0, float32, {3}, {-limit / 2}, limit}), int64);
  EXPECT_EQ(record([] { keep(index_parameter(limit) + 4 * limit); }).kernel.index_dtype, int64);
}

TEST(Trace, FindsTheGridsRank) {
  EXPECT_EQ(record([] { keep(block_id(0)); }, {9}).kernel.grid_rank, 1);
  EXPECT_EQ(record([] { keep(block_id(1)); }, {9}).kernel.grid_rank, 2);
  EXPECT_EQ(record([] { keep(block_id(0)); }, {1, 1, 2}).kernel.grid_rank, 3);
}

TEST(Refusal, GivesTheAuthorsLine) {
  const std::string line = str(__FILE__, ":", __LINE__ + 1, ": ");
  const auto wrong = [](bool located) { return located ? reshape(iota({4}), {3}) : iota({4}) + iota({3}); };
  expect_error([&] { record([&] { wrong(true); }); }, line + "reshape");
  expect_error([&] { record([&] { wrong(false); }); }, "near " + line + "add");
}

TEST(Refusal, OfTilesAndViewsOutOfTheirPlace) {
  std::optional<Tile> tile;
  std::optional<View> view;
  record([&] {
    tile = some(int32);
    view = input(dense(0, int32, {4}));
  });
  expect_error([] { iota({4}); }, "used outside a kernel");
  expect_error([&] { -*tile; }, "used outside a kernel");
  expect_refusal([&] { sum(*tile); }, "a tile is used outside the kernel that made it");
  expect_refusal([&] { load(*view, {0}); }, "a view is used outside the kernel that made it");
  expect_refusal([&] { if_(true, [&] { tile = some(int32); }), keep(*tile); },
                 "a tile is used after the end of the region");
  expect_refusal([&] { if_(true, [&] { view = input(dense(0, int32, {4}))[1]; }), load(*view, {}); },
                 "a view is used after the end of the region");
}

TEST(Refusal, OfTypeChangesInRegions) {
  const auto assign = [](Tile variable, const Tile& value) { if_(some(bool_), [&] { variable = value; }); };
  expect_refusal([&] { assign(some(int32), some(int64)); }, "changes from int32 to int64");
  expect_refusal([&] { assign(some(int32, {4}), some(int32, {1})); }, "changes from int32[4] to int32[1]");
  expect_refusal([&] { assign(0, some(float32)); }, "changes from int32 to float32");
  expect_refusal([&] { assign(0.0, some(float32, {4})); }, "changes from float32 to float32[4]");
  expect_refusal([] { some(int32) = 0.5; }, "the number 0.5 is assigned to a tile of int32");
  expect_refusal(
      [] {
        Tile x = 0;
        if_(some(bool_), [&] { x = some(int8); }, [&] { x = some(int16); });
      },
      "changes from int8 to int16");
}

TEST(Refusal, OfALoopLeftEarly) {
  const std::string line = str(":", __LINE__ + 2, ": this region was left before its end");
  const auto leave = [] {
    for ([[maybe_unused]] const Tile& i : range(4)) break;
  };
  expect_refusal(leave, line);
  expect_refusal([&] { if_(true, leave); }, line);
  expect_refusal(
      [&] {
        for ([[maybe_unused]] const Tile& i : range(4)) leave();
      },
      line);
}

TEST(Refusal, OfAContainerReplacedInALoop) {
  expect_refusal(
      [] {
        std::vector<Tile> state{some(float32)};
        for ([[maybe_unused]] const Tile& i : range(4)) {
          keep(state[0]);
          state = std::vector<Tile>{state[0] + 1};
        }
      },
      "assign to the elements");
}

TEST(Refusal, OfWrongShapes) {
  expect_refusal([] { zeros({4, 0}, int32); }, "extents must be at least 1, not [4, 0]");
  expect_refusal([] { zeros({1LL << 40, 1LL << 40}, int32); }, "has more than 16777216 elements");
  expect_refusal([] { iota({4}) * iota({3}); }, "multiply: shapes [4] and [3] do not broadcast");
  expect_refusal([] { broadcast_to(iota({4}), {4, 2}); }, "shape [4] does not broadcast to [4, 2]");
  expect_refusal([] { iota({4}, 1); }, "axis 1 is out of range for rank 1");
  expect_refusal([] { transpose(iota({2, 2}), {0, 0}); }, "[0, 0] is not an order of 2 axes");
  expect_refusal([] { slice(iota({4}), {2}, {3}); }, "shape [3] at [2] does not lie within [4]");
  expect_refusal([] { concat({}); }, "needs at least one tile");
  expect_refusal([] { concat({iota({2, 3}), iota({2, 4})}); }, "shapes [2, 3] and [2, 4] differ off axis 0");
  expect_refusal([] { gather(iota({2, 3}), iota({2})); }, "need the rank of [2, 3]");
  expect_refusal([] { dot(iota({2, 3}), iota({2, 3})); }, "not [2, 3] and [2, 3]");
  expect_refusal([] { if_(iota({2}) > 0, [] {}); }, "the condition must be a scalar");
  expect_refusal([] { range(iota({2})).begin(); }, "the stop must be a scalar");
}

TEST(Refusal, OfWrongDtypesAndValues) {
  expect_refusal([] { some(float32) & 1; }, "bit_and: needs integers, not float32");
  expect_refusal([] { some(uint64) + some(int8); }, "add: no dtype holds both");
  expect_refusal([] { some(uint8) + -1; }, "the number -1 does not fit in uint8");
  expect_refusal([] { bitcast(some(float32), int16); }, "needs numbers of one size, not float32 and int16");
  expect_refusal([] { where(some(int32), 1, 2); }, "the condition must be a bool, not int32");
  expect_refusal([] { dot(some(bool_, {2, 2}), some(bool_, {2, 2})); }, "needs numbers, not bool");
  expect_refusal([] { dot(some(float16, {2, 2}), some(float16, {2, 2}), some(float16, {2, 2})); },
                 "the sum must be float32[2, 2], not float16[2, 2]");
  expect_refusal([] { range(0, 4, 0).begin(); }, "the step must be positive");
  expect_refusal([] { check(true, "{} {}", {1}); }, "2 places for 1 values");
  expect_refusal([] { check(true, "", {1, 2, 3}); }, "up to two values");
  expect_refusal([] { check(true, "{}", {0.5}); }, "shows integers, not float32");
  expect_refusal([] { assume_multiple(iota({4}), 2); }, "needs an integer scalar, not int32[4]");
  expect_refusal([] { assume_multiple(4, 0); }, "the divisor must be positive");
  expect_error([] { record([] { block_id(3); }); }, "a grid has axes 0, 1 and 2, not 3");
  expect_error([] { record([] { hint({.threads = 96}); }); }, "threads must be a power of two, not 96");
  expect_error([] { record([] {}, {-1}); }, "a grid cannot have extents [-1, 1, 1]");
}

TEST(Refusal, OfWrongAccesses) {
  const auto view = [] { return some(int32), input(dense(0, uint8, {4, 6})); };
  expect_refusal([&] { store(view(), {0, 0}, 1); }, "the view is an input");
  expect_refusal([&] { load(view(), {0}); }, "the view has rank 2 but the origin has 1 entries");
  expect_refusal([&] { load(view(), {0, 0.5}); }, "an origin must be an integer, not float32");
  expect_refusal([&] { load(view(), {0, 0}, {4}, {.mask = 1}); }, "a mask must be a bool");
  expect_refusal([&] { view()[0][0][0]; }, "rank 0 has no axis to index");
  expect_refusal([&] { view().narrow(0, -1, 2); }, "the start must be at least 0");
  expect_refusal([&] { view().narrow(0, 0, 2, 0); }, "the step must be at least 1");
  expect_refusal([&] { view().narrow(1, 0, 2, 2).reinterpret(uint16); }, "needs a last axis of stride 1");
  expect_refusal([&] { view().reinterpret(uint32); }, "a last axis of 6 bytes is not a whole number of uint32");
}

TEST(Refusal, OfWrongCombiners) {
  using Tuple = std::vector<Tile>;
  const auto with = [](const std::function<Tuple(const Tile&, Tile&)>& combine) {
    return [=] {
      Tile outside = some(int32);
      reduce({iota({4})}, [&](const Tuple& a, const Tuple&) { return combine(a[0], outside); });
    };
  };
  expect_refusal(with([](auto& a, auto& outside) { return Tuple{a + outside}; }),
                 "only its arguments and plain numbers");
  expect_refusal(with([](auto&, auto& outside) { return Tuple{outside}; }), "only its arguments and plain numbers");
  expect_refusal(with([](auto& a, auto& outside) { return Tuple{outside = a}; }),
                 "may not assign to a tile from outside");
  expect_refusal(with([](auto& a, auto&) { return Tuple{a + block_id(0)}; }), "only elementwise maths");
  expect_refusal(with([](auto& a, auto&) { return Tuple{a, a}; }), "gives 2 tiles for 1");
  expect_refusal(with([](auto& a, auto&) { return Tuple{a * 0.5}; }), "gives float32 for int32");
}

}  // namespace
}  // namespace tegula::lang::test
