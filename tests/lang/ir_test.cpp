// The text form, the simplifier and the verifier.
#include <array>
#include <cmath>
#include <utility>

#include "core/bits.h"
#include "lang/recording.h"

namespace tegula::lang::test {
namespace {

void sum_rows() {
  hint({.threads = 64});
  const View x = input(dense(0, float16, {5, 32}));
  Tile total = zeros({32}, float32);
  for (const Tile& row : range(x.shape(0))) total += load(x, {row, 0}, {32});
  check(max(total) < 0.5, "a \"large\" sum");
  keep(total);
}

/// Whether two expressions in the same tile simplify to the same kernel.
bool same(Dtype dtype, const Shape& shape, const std::function<Tile(Tile)>& a, const std::function<Tile(Tile)>& b) {
  return text([&] { keep(a(some(dtype, shape))); }) == text([&] { keep(b(some(dtype, shape))); });
}

bool vanishes(Dtype dtype, const std::function<Tile(Tile)>& expression) {
  return same(dtype, {4, 8}, expression, [](const Tile& x) { return x; });
}

/// The body of a loop that keeps what `step` gives for its counter.
ir::Region loop_body(const std::function<Tile(const Tile& counter, const Tile& fixed)>& step) {
  const Call call = record([&] {
    const Tile fixed = some(float32, {8});
    for (const Tile& i : range(some(int32, {}, 1))) keep(step(i, fixed));
  });
  return find(call, Opcode::for_).at(0).regions[0];
}

TEST(TextForm, ShowsTheWholeKernel) {
  EXPECT_EQ(text(sum_rows), R"(kernel index int32, grid rank 1, threads 64
buffer @0 read-only, aligned to 16
buffer @1 writable, aligned to 16
scalars int32, int32, int32, int32
{
  %0: int32 = constant 0
  %1: int32 = parameter {0, 1}
  %2: int32 = parameter {1, 8}
  %3: int32 = parameter {2, 8}
  %4: int32 = constant 1
  %5: float32 = constant 0
  %6: float32[32] = broadcast %5
  %7: bool = constant true
  %8: float16 = constant 0
  %9: float32[32] = for %0, %1, %4, %6 (%10: int32, %11: float32[32]) {
    %12: float16[32] = load @0+%0 [%10 of %1 by %2, %0+axis0 of %3 by %4] mask %7 fill %8
    %13: float32[32] = cast %12
    %14: float32[32] = add %11, %13
    yield %14
  }
  %15: float32[1] = reduce %9 {0} (%16: float32, %17: float32) {
    %18: float32 = maximum %16, %17
    yield %18
  }
  %19: float32 = reshape %15
  %20: float32 = constant 0.5
  %21: bool = less %19, %20
  check %21 "a \"large\" sum"
  %22: int32 = parameter {3, 4}
  store @1+%0 [%0+axis0 of %22 by %4] mask %7 value %9
}
)");
}

TEST(TextForm, IgnoresNamesAndPlacesButNoBit) {
  ir::Kernel kernel = record(sum_rows).kernel;
  kernel.name = "other";
  walk_mutable(kernel.body, [](ir::Op& op) { op.location = {}; });
  EXPECT_EQ(to_string(kernel), text(sum_rows));
  const auto of_bits = [](std::uint32_t bits) { return text([=] { keep(bitcast(astype(bits, uint32), float32)); }); };
  EXPECT_NE(of_bits(0), of_bits(0x80000000));
  EXPECT_NE(of_bits(0x3f800000), of_bits(0x3f800001));
  EXPECT_NE(of_bits(0x7fc00000), of_bits(0x7fc00001));
}

TEST(Fold, ComputesAsTheDevicesDo) {
  const auto folds = [](Opcode code, Dtype dtype, Scalar a, Scalar b, Scalar want) {
    return fold(code, dtype, dtype, std::array{to_bits(a, dtype), to_bits(b, dtype)}) == to_bits(want, dtype);
  };
  EXPECT_TRUE(folds(Opcode::add, int8, 127, 1, -128));
  EXPECT_TRUE(folds(Opcode::divide, int32, -7, 2, -3));
  EXPECT_TRUE(folds(Opcode::divide, int32, 7, 0, 0));
  EXPECT_TRUE(folds(Opcode::divide, int64, INT64_MIN, -1, INT64_MIN));
  EXPECT_TRUE(folds(Opcode::remainder, int64, INT64_MIN, -1, 0));
  EXPECT_TRUE(folds(Opcode::shift_left, int32, 1, 32, 0));
  EXPECT_TRUE(folds(Opcode::shift_right, int16, -5, -1, -1));
  EXPECT_TRUE(folds(Opcode::shift_right, uint8, 255, 4, 15));
  EXPECT_TRUE(folds(Opcode::maximum, uint64, UINT64_MAX, 1, UINT64_MAX));
  EXPECT_TRUE(folds(Opcode::minimum, float32, 1, std::nan(""), std::nan("")));
  EXPECT_TRUE(folds(Opcode::add, float16, 2048, 1, 2048));
  EXPECT_FALSE(fold(Opcode::exp, float32, float32, std::array{to_bits(1, float32)}));
}

TEST(Simplify, UsesIdentities) {
  EXPECT_TRUE(vanishes(int32, [](const Tile& x) { return (((1 * x + 3) + -3) / 1 | (x ^ x)) + x * 0; }));
  EXPECT_TRUE(vanishes(bool_, [](const Tile& x) { return (!!x && true) || x != x; }));
  EXPECT_TRUE(vanishes(float32, [](const Tile& x) { return where(Tile(1) < 2, -(-x) * 1 - 0, 5); }));
  EXPECT_TRUE(vanishes(float16, [](const Tile& x) { return astype(astype(x, float32), float16); }));
}

TEST(Simplify, LeavesWhatIsNotExact) {
  EXPECT_FALSE(vanishes(float32, [](const Tile& x) { return x + 0; }));
  EXPECT_FALSE(vanishes(float32, [](const Tile& x) { return x + 1 + -1; }));
  EXPECT_FALSE(vanishes(float32, [](const Tile& x) { return x - x * 0; }));
  EXPECT_FALSE(vanishes(float32, [](const Tile& x) { return where(x == x, x, 0); }));
  EXPECT_FALSE(vanishes(float32, [](const Tile& x) { return astype(astype(x, float16), float32); }));
  EXPECT_FALSE(vanishes(int32, [](const Tile& x) { return astype(astype(x, float32), int32); }));
  EXPECT_FALSE(same(
      int8, {}, [](const Tile& x) { return astype(astype(x, uint16), int32); },
      [](const Tile& x) { return astype(x, int32); }));
}

TEST(Simplify, ShortensChainsOfShaping) {
  EXPECT_TRUE(vanishes(int32, [](const Tile& x) { return transpose(transpose(x)); }));
  EXPECT_TRUE(vanishes(int32, [](const Tile& x) { return reshape(reshape(x, {32}), {4, 8}); }));
  EXPECT_TRUE(vanishes(int32, [](const Tile& x) { return max(expand_dims(x, 1), {.axis = 1}); }));
  EXPECT_TRUE(same(
      int32, {8}, [](const Tile& x) { return transpose(broadcast_to(x, {4, 8})); },
      [](const Tile& x) { return broadcast_to(expand_dims(x, 1), {8, 4}); }));
  EXPECT_EQ(text([] { keep(transpose(expand_dims(iota({4, 8}), 0))); }), text([] { keep(iota({8, 4, 1}, 1)); }));
}

TEST(Simplify, ComputesBeforeItBroadcasts) {
  const Call call =
      record([] { keep(exp(full({4, 8}, some(float32), float32)) * broadcast_to(some(float32, {4, 1}), {4, 8})); });
  EXPECT_EQ(call.kernel.type(find(call, Opcode::exp).at(0).result()).shape, Shape{});
  EXPECT_EQ(call.kernel.type(find(call, Opcode::multiply).at(0).result()).shape, (Shape{4, 1}));
}

TEST(Simplify, GivesAccessesScalars) {
  const Call call = record([] {
    const Tile id = full({8}, block_id(0), int32);
    keep(load(input(dense(0, int32, {8})), {id}, {8}, {.mask = id > 2, .fill = id}));
  });
  const ir::Op access = find(call, Opcode::load).at(0);
  for (const ir::Value operand : access.operands) EXPECT_EQ(call.kernel.type(operand).shape, Shape{});
}

TEST(Simplify, SharesLoadsOnlyOfWhatIsNotWritten) {
  EXPECT_EQ(find(record([] { keep(some(int32) + some(int32)); }), Opcode::load).size(), 1);
  EXPECT_EQ(find(record([] { keep(some(int32, {}, 99) + some(int32, {}, 99)); }), Opcode::load).size(), 2);
}

TEST(Simplify, SharesNothingBetweenBranches) {
  const Call call = record([] {
    const Tile x = some(float32, {8});
    if_(some(bool_), [&] { keep(exp(x)); }, [&] { keep(exp(x)); });
    keep(exp(x));
  });
  EXPECT_EQ(find(call, Opcode::exp).size(), 3);
}

TEST(Simplify, HoistsWhatALoopDoesNotChange) {
  const ir::Region body =
      loop_body([](const Tile& i, const Tile& fixed) { return exp(fixed * 2) / sum(fixed) + (block_id(0) * 3 + i); });
  for (const Opcode code : {Opcode::exp, Opcode::multiply, Opcode::reduce, Opcode::divide, Opcode::constant}) {
    EXPECT_TRUE(find(body, code).empty()) << to_string(code);
  }
  EXPECT_EQ(find(body, Opcode::add).size(), 2);
}

TEST(Simplify, LeavesLoadsAndCheapTilesInTheLoop) {
  const ir::Region body = loop_body([](const Tile& i, const Tile&) { return iota({64}) * 3 + i + some(int32, {}, 2); });
  for (const Opcode code : {Opcode::iota, Opcode::multiply, Opcode::load})
    EXPECT_EQ(find(body, code).size(), 1) << to_string(code);
}

TEST(Simplify, ResolvesKnownControlFlow) {
  EXPECT_TRUE(vanishes(int32, [](Tile x) {
    if_(Tile(2) > 1, [&] { x += 1; }, [&] { keep(x); });
    for (const Tile& i : range(5, 5)) x += i;
    for (const Tile& i : range(-1, 3, 4)) x += i;
    for (const Tile& i : range(block_id(0))) x += i * 0;
    check(true, "never raised");
    return x;
  }));
}

TEST(Simplify, DropsDeadThreadsButNoEffect) {
  const Call call = record([] {
    Tile live = some(int32), dead = live, steering = live;
    for (const Tile& i : range(block_id(0))) if_(i > 3, [&] { dead *= live, live += i; });
    while_([&] { return steering < 9; }, [&] { steering += 1, dead += 1, check(live > 0, "kept"); });
    const Combiner both = [](const auto& a, const auto& b) { return std::vector{a[0] * b[0], a[1] + b[1]}; };
    keep(reduce({iota({4}) + dead, iota({4})}, both)[1]);
  });
  for (const Opcode code : {Opcode::for_, Opcode::if_, Opcode::while_, Opcode::reduce}) {
    EXPECT_EQ(find(call, code).at(0).results.size(), 1) << to_string(code);
  }
  EXPECT_TRUE(find(call, Opcode::multiply).empty());
  EXPECT_EQ(find(call, Opcode::check).size(), 1);
}

TEST(Simplify, NeitherSharesNorMovesWhatCodegenAdds) {
  ir::Kernel kernel = record([] {
                        const Tile fixed = some(float32, {8});
                        for (const Tile& i : range(block_id(0))) keep(sin(fixed + i) + cos(fixed + i));
                      }).kernel;
  ir::Value fetched;
  walk_mutable(kernel.body, [&](ir::Op& op) {
    if (op.code == Opcode::load) op.code = Opcode::fetch, fetched = op.result();
    if (op.code == Opcode::sin || op.code == Opcode::cos) op.code = Opcode::await, op.operands = {fetched};
  });
  simplify(kernel);
  verify(kernel);
  EXPECT_EQ(find(find(kernel.body, Opcode::for_).at(0).regions[0], Opcode::await).size(), 2);
}

TEST(Simplify, TakesALongKernel) {
  const Call call = record([] {
    Tile x = some(float32, {8});
    for (int i = 0; i < 5000; ++i) x = sin(x);
    keep(x);
  });
  EXPECT_EQ(find(call, Opcode::sin).size(), 5000);
}

/// Damages the first operation of `sum_rows` with that code.
void expect_invalid(Opcode code, const std::function<void(ir::Kernel&, ir::Op&)>& damage, const std::string& rule) {
  ir::Kernel kernel = record(sum_rows).kernel;
  bool done = false;
  walk_mutable(kernel.body, [&](ir::Op& op) {
    if (op.code == code && !std::exchange(done, true)) damage(kernel, op);
  });
  expect_error([&] { verify(kernel); }, rule, ErrorCode::internal);
}

TEST(Verify, FindsValuesOutOfPlace) {
  expect_invalid(Opcode::add, [](auto&, auto& op) { op.operands[0] = op.result(); }, "used where it is not defined");
  expect_invalid(Opcode::add, [](auto&, auto& op) { op.operands[0] = {}; }, "used where it is not defined");
  expect_invalid(Opcode::add, [](auto&, auto& op) { op.results[0] = op.operands[0]; }, "defined twice");
  expect_invalid(
      Opcode::reduce, [](auto& kernel, auto& op) { op.operands[0] = find(kernel.body, Opcode::add)[0].result(); },
      "used where it is not defined");
  expect_invalid(
      Opcode::maximum,
      [](auto& kernel, auto& op) { op.operands[0] = find(kernel.body, Opcode::broadcast)[0].operands[0]; },
      "uses a value from outside");
}

TEST(Verify, FindsWrongFormsAndTypes) {
  expect_invalid(Opcode::add, [](auto&, auto& op) { op.operands.pop_back(); }, "add: wrong number of operands");
  expect_invalid(Opcode::add, [](auto&, auto& op) { op.code = Opcode::bit_and; }, "not defined on this dtype");
  expect_invalid(Opcode::add, [](auto&, auto& op) { op.code = Opcode::less; }, "wrong dtype of the result");
  expect_invalid(Opcode::cast, [](auto&, auto& op) { op.code = Opcode::bitcast; }, "must have one size");
  expect_invalid(Opcode::broadcast, [](auto&, auto& op) { op.code = Opcode::reshape; }, "number of elements");
  expect_invalid(Opcode::parameter, [](auto&, auto& op) { op.attributes[0] = 9; }, "an attribute is out of range");
  expect_invalid(Opcode::load, [](auto&, auto& op) { op.operands[1] = op.operands[0]; }, "wrong type of the mask");
  expect_invalid(Opcode::load, [](auto&, auto& op) { op.attributes[1] = 0; }, "taken twice");
  expect_invalid(Opcode::store, [](auto&, auto& op) { op.attributes[0] = 0; }, "the buffer is read-only");
  expect_invalid(
      Opcode::for_, [](auto&, auto& op) { op.regions[0].yields[0] = op.operands[0]; }, "must keep their types");
}

}  // namespace
}  // namespace tegula::lang::test
