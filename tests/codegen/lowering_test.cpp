// Which instructions the compiler picks. That they give the right values is for tests/device to show.
#include <gtest/gtest.h>

#include "codegen/codegen.h"
#include "codegen/layout.h"
#include "device/cuda/compiler.h"
#include "lang/trace.h"
#include "tegula/error.h"

namespace tegula::codegen {
namespace {

using namespace lang;

/// Outlives the programs, which point to its instructions.
template <int capability>
const Target& card() {
  static const Target target = cuda::Architecture{capability}.target();
  return target;
}
constexpr auto hopper = card<90>, ampere = card<80>;

Operand matrix(int slot, std::int64_t columns = 512, Dtype dtype = bfloat16) {
  return {slot, dtype, {512, columns}, {columns, 1}};
}

Program compile(const Target& target, const std::function<void()>& kernel) {
  const auto body = [&] {
    kernel();
    return Grid{};
  };
  return lower(trace("test", target, body).kernel, target);
}

Program product(const Target& target, const Operand& a, std::int64_t rows = 128) {
  return compile(target, [&] {
    Tile sum = zeros({rows, 128}, float32);
    for (const Tile k : range(0, input(a).shape(1), 64)) {
      sum = dot(load(input(a), {0, k}, {rows, 64}), transpose(load(input(matrix(1)), {0, k}, {128, 64})), sum);
    }
    store(output(matrix(2)), {0, 0}, sum);
  });
}

int count(const Program& program, std::string_view instruction) {
  const std::string source = print_cuda(program);
  int found = 0;
  for (auto at = source.find(instruction); at != std::string::npos; at = source.find(instruction, at + 1)) ++found;
  return found;
}

TEST(Layout, NumbersEachElementOnce) {
  const Layout layout = Layout::blocked({16, 64}, 1, 4, 64);
  EXPECT_EQ(layout.threads, (std::vector{2, 3, 4, 5, 6, 7}));
  ASSERT_EQ(layout.register_count(), 16);
  for (int index = 0; index < 16; ++index) {
    EXPECT_EQ(layout.element(index), index % 4 + index / 4 * 256);
    EXPECT_EQ(layout.register_of(layout.element(index)), index);
  }
}

TEST(Lowering, HopperOverlapsProductsAndFeedsThemByTma) {
  const Program program = product(hopper(), matrix(0));
  EXPECT_EQ(program.threads, program.consumers + 128);
  EXPECT_EQ(program.tensor_maps.size(), 3);
  EXPECT_EQ(count(program, "wgmma.mma_async"), 4);
  EXPECT_EQ(count(program, "wgmma.wait_group.sync.aligned 1"), 1);
  EXPECT_EQ(count(program, "bar.sync 1"), 0);
}

TEST(Lowering, OtherCardsCopyAheadWithOneBarrierAStep) {
  const Program program = product(ampere(), matrix(0));
  EXPECT_GT(count(program, "mma.sync"), 0);
  EXPECT_GT(count(program, "cp.async.cg"), 0);
  EXPECT_EQ(count(program, "__syncthreads"), 1);
}

TEST(Lowering, TmaGetsNoMisalignedOrReversedOperand) {
  for (const Operand& a : {matrix(0, 511), Operand{0, bfloat16, {512, 512}, {-512, 1}, std::int64_t{511} * 512}}) {
    const Program program = product(hopper(), a);
    EXPECT_EQ(program.tensor_maps.size(), 2);
    EXPECT_EQ(count(program, "wgmma.mma_async"), 4);
  }
}

TEST(Lowering, OneRowMeetsTheOtherThreadsOnlyAfterTheLoop) {
  const std::string source = print_cuda(product(hopper(), matrix(0), 1));
  EXPECT_EQ(source.find("mma"), std::string::npos);
  EXPECT_LT(source.find("\n  }", source.find("break;")), source.find("__shfl_xor_sync"));
}

TEST(Lowering, OneRowOfMisalignedWeightsHasNoShuffleInItsLoop) {
  const std::string source = print_cuda(compile(hopper(), [] {
    hint({.threads = 128});
    Tile sum = zeros({1, 4}, float32);
    for (const Tile k : range(0, input(matrix(0, 4093)).shape(1), 512)) {
      const auto rows = [&](int slot, int count) { return load(input(matrix(slot, 4093)), {0, k}, {count, 512}); };
      sum = dot(rows(0, 1), transpose(rows(1, 4)), sum);
    }
    store(output(matrix(2)), {0, 0}, sum);
  }));
  EXPECT_LT(source.find("\n  }", source.find("break;")), source.find("__shfl_xor_sync"));
}

TEST(Lowering, AnAccumulatorFeedsTheNextProductFromRegisters) {
  const Program program = compile(ampere(), [] {
    const auto tile = [](int slot) { return load(input(matrix(slot)), {0, 0}, {64, 64}); };
    store(output(matrix(3)), {0, 0}, dot(astype(dot(tile(0), tile(1)), bfloat16), tile(2)));
  });
  EXPECT_EQ(program.shared_bytes[vectors], 2 * 64 * 64 * 2);
}

TEST(Lowering, HopperWorksOnOneProductsResultWhileItMakesAnother) {
  const Program program = compile(hopper(), [] {
    const auto tile = [](int slot, const Tile& row) { return load(input(matrix(slot)), {row, 0}, {128, 64}); };
    const Tile queries = tile(0, 0);
    Tile sum = zeros({128, 64}, float32);
    for (const Tile k : range(0, input(matrix(1)).shape(0), 128)) {
      const Tile weights = astype(exp2(dot(queries, transpose(tile(1, k)))), bfloat16);
      sum = dot(weights, tile(2, k), sum * 0.5);
    }
    store(output(matrix(3)), {0, 0}, sum);
  });
  EXPECT_EQ(count(program, "wgmma.wait_group.sync.aligned 1"), 1);
  EXPECT_GT(count(program, "bar.arrive"), 0);
}

TEST(Lowering, UnrolledProductsTakeTurnsWithSharedMemory) {
  const Program program = compile(hopper(), [] {
    Tile sum = zeros({128, 128}, float32);
    for (int k = 0; k < 512; k += 64) {
      sum = dot(load(input(matrix(0)), {0, k}, {128, 64}), load(input(matrix(1)), {k, 0}, {64, 128}), sum);
    }
    store(output(matrix(2)), {0, 0}, sum);
  });
  EXPECT_LE(program.shared_bytes[vectors], hopper().local_bytes);
}

TEST(Lowering, AlignedTilesMoveAsVectors) {
  const auto copy = [](std::int64_t columns) {
    return compile(ampere(), [&] {
      store(output(matrix(1, columns, float32)), {0, 0}, load(input(matrix(0, columns, float32)), {0, 0}, {4, 256}));
    });
  };
  EXPECT_EQ(count(copy(512), "uint4*"), 4);
  EXPECT_EQ(count(copy(511), "uint4*"), 0);
}

Program scale_rows(const Target& target, bool prefetch = true) {
  return compile(target, [&] {
    hint({.prefetch = prefetch});
    const Tile factors = load(input(matrix(0, 512, float32)), {0, 0}, {1, 512});
    const Tile row = load(input(matrix(1, 512, float32)), {block_id(0), 0}, {1, 512});
    store(output(matrix(2, 512, float32)), {block_id(0), 0}, row * factors);
  });
}

TEST(Lowering, HopperPrefetchesWhatOnlyThisBlockReadsAndThenWaits) {
  const Program program = scale_rows(hopper());
  EXPECT_EQ(count(program, "prefetch.global.L2") * program.threads * 4, 512);
  const std::string source = print_cuda(program);
  EXPECT_LT(source.rfind("prefetch.global.L2"), source.find("griddepcontrol.wait"));
  EXPECT_LT(source.find("griddepcontrol.wait"), source.find("uint4*"));
  EXPECT_EQ(count(scale_rows(ampere()), "prefetch.global.L2"), 0);
  EXPECT_EQ(count(scale_rows(hopper(), false), "prefetch.global.L2"), 0);
}

TEST(Lowering, AnAddressFromMemoryIsNotPrefetched) {
  const Program program = compile(hopper(), [] {
    hint({.prefetch = true});
    const Tile row = reshape(load(input(matrix(0, 512, int32)), {0, 0}, {1, 1}), {}) + block_id(0);
    store(output(matrix(2)), {block_id(0), 0}, load(input(matrix(1)), {row, 0}, {1, 512}));
  });
  EXPECT_EQ(count(program, "prefetch.global.L2"), 0);
}

TEST(Lowering, RefusesWhatDoesNotFitAtItsLine) {
  Target small = ampere();
  small.local_bytes = 1024;
  const int line = __LINE__ + 4;
  try {
    compile(small, [] {
      const Tile x = load(input(matrix(0)), {0, 0}, {64, 64});
      store(output(matrix(1)), {0, 0}, gather(x, 63 - iota({64, 64}, 1), 1));
    });
    FAIL() << "it compiled";
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::unsupported);
    EXPECT_NE(std::string(error.what()).find("lowering_test.cpp:" + std::to_string(line)), std::string::npos)
        << error.what();
  }
}

}  // namespace
}  // namespace tegula::codegen
