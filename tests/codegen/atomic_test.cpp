// The PTX that atomics become, and those that WebGPU refuses.
#include <gtest/gtest.h>

#include "codegen/codegen.h"
#include "codegen/wgsl/wgsl.h"
#include "core/text.h"
#include "device/cuda/compiler.h"
#include "device/hand_off.h"
#include "lang/recording.h"

namespace tegula::lang::test {
namespace {

using Body = std::function<void()>;
using enum MemoryOrder;

constexpr cuda::Architecture hopper{90}, ampere{80};

std::string source(const Body& body, const cuda::Architecture& architecture = hopper) {
  const Target target = architecture.target();
  return codegen::print_cuda(codegen::lower(record(body, {64}, target).kernel, target));
}

/// The barriers, fences and atomics of a kernel, in order, each named once however often it is repeated in a row.
std::string instructions(const Body& body, const cuda::Architecture& architecture = hopper) {
  const std::string text = source(body, architecture);
  std::vector<std::string> found;
  for (std::size_t at = 0, end = 0; at < text.size(); at = end + 1) {
    end = std::min(text.find_first_of(" \n\"(;", at), text.size());
    const std::string word = text.substr(at, end - at);
    const bool counts =
        word == "__syncthreads" || word.find(".gpu") != std::string::npos || word.starts_with("cp.reduce");
    if (counts && (found.empty() || found.back() != word)) found.push_back(word);
  }
  return join(found, " ");
}

View cells(Dtype dtype = int32, const Shape& shape = {}) { return output(dense(1, dtype, shape)); }

Body add_tile(Dtype dtype, const AtomicOptions& options = {}) {
  return [=] { atomic_add({cells(dtype, {512, 512}), {block_id(0) * 64, 0}}, some(dtype, {48, 64}), options); };
}

TEST(AtomicPtx, EachOrderHasItsInstructionAndCoversTheBlock) {
  const auto adds = [](MemoryOrder order) {
    return instructions([&] { atomic_add(cells(), 1, {.memory_order = order}); });
  };
  EXPECT_EQ(adds(relaxed), "red.relaxed.gpu.global.add.u32");
  EXPECT_EQ(adds(consume), "atom.acquire.gpu.global.add.u32 __syncthreads");
  EXPECT_EQ(adds(acquire), "atom.acquire.gpu.global.add.u32 __syncthreads");
  EXPECT_EQ(adds(release), "__syncthreads red.release.gpu.global.add.u32");
  EXPECT_EQ(adds(acq_rel), "__syncthreads atom.acq_rel.gpu.global.add.u32 __syncthreads");
  EXPECT_EQ(adds(seq_cst), "__syncthreads fence.sc.gpu atom.acq_rel.gpu.global.add.u32 __syncthreads");

  const auto loads = [](std::optional<MemoryOrder> order) {
    return instructions([&] { atomic_load(cells(), {.memory_order = order}); });
  };
  EXPECT_EQ(loads(relaxed), "ld.relaxed.gpu.global.b32");
  EXPECT_EQ(loads(acquire), "ld.acquire.gpu.global.b32 __syncthreads");
  EXPECT_EQ(loads({}), "__syncthreads fence.sc.gpu ld.acquire.gpu.global.b32 __syncthreads");

  const auto stores = [](std::optional<MemoryOrder> order) {
    return instructions([&] { atomic_store(cells(), 1, {.memory_order = order}); });
  };
  EXPECT_EQ(stores(relaxed), "st.relaxed.gpu.global.b32");
  EXPECT_EQ(stores(release), "__syncthreads st.release.gpu.global.b32");
  EXPECT_EQ(stores({}), "__syncthreads fence.sc.gpu st.release.gpu.global.b32 __syncthreads");
}

TEST(AtomicPtx, OrdersHoldOnTilesAndOnSwaps) {
  EXPECT_EQ(instructions(add_tile(float32, {.memory_order = release, .use_tma = true})),
            "__syncthreads red.release.gpu.global.add.v4.f32");
  EXPECT_EQ(instructions([] { atomic_max(cells(float32), 1, {.memory_order = acq_rel}); }),
            "__syncthreads ld.relaxed.gpu.global.b32 atom.acq_rel.gpu.global.cas.b32 __syncthreads");
}

TEST(AtomicPtx, APreviousValueReachesTheOtherThreadsAfterABarrier) {
  EXPECT_EQ(instructions([] { keep(atomic_exchange(cells(), 1) + iota({512})); }),
            "atom.relaxed.gpu.global.exch.b32 __syncthreads");
}

TEST(AtomicPtx, TilesAreAddedAsVectors) {
  EXPECT_EQ(instructions(add_tile(float32)), "red.relaxed.gpu.global.add.v4.f32");
  EXPECT_EQ(instructions(add_tile(float16)), "red.relaxed.gpu.global.add.noftz.v4.f16x2");
  EXPECT_EQ(instructions(add_tile(bfloat16)), "red.relaxed.gpu.global.add.noftz.v4.bf16x2");
  // Narrower instructions want the neighbours in other threads.
  EXPECT_EQ(instructions(add_tile(float32), ampere), "__syncthreads red.relaxed.gpu.global.add.f32");
  EXPECT_EQ(instructions(add_tile(float16), ampere), "__syncthreads red.relaxed.gpu.global.add.noftz.f16x2");
}

TEST(AtomicPtx, PairsAndFoursAreOneInstructionIfTheRunFindsThemAligned) {
  const auto add = [](auto function, Dtype dtype) {
    return instructions([&] { function({cells(dtype, {999}), {block_id(0)}}, Tile(1), {}, Where::current()); });
  };
  EXPECT_EQ(add(atomic_addx2, float16), "red.relaxed.gpu.global.add.noftz.f16x2 red.relaxed.gpu.global.add.noftz.f16");
  EXPECT_EQ(add(atomic_addx2, bfloat16),
            "red.relaxed.gpu.global.add.noftz.bf16x2 red.relaxed.gpu.global.add.noftz.bf16");
  EXPECT_EQ(add(atomic_addx2, float32), "red.relaxed.gpu.global.add.v2.f32 red.relaxed.gpu.global.add.f32");
  EXPECT_EQ(add(atomic_addx4, float32), "red.relaxed.gpu.global.add.v4.f32 red.relaxed.gpu.global.add.f32");
}

TEST(AtomicPtx, ScatteredAdditionsArePlainReductionsWithoutBarriers) {
  const auto scatter = [] {
    const View indices = input(dense(2, int64, {1 << 24})), values = input(dense(3, float32, {1 << 24}));
    for (const Tile at : range(block_id(0) * 1024, values.shape(0), grid_size(0) * 1024)) {
      atomic_add({cells(float32, {1 << 20}), {load(indices, {at}, {1024})}}, load(values, {at}, {1024}));
    }
  };
  EXPECT_EQ(instructions(scatter), "red.relaxed.gpu.global.add.f32");
}

TEST(AtomicPtx, TheCopyEngineAddsWhereThereIsOne) {
  const std::string bulk = "__syncthreads cp.reduce.async.bulk.global.shared::cta.bulk_group.add.";
  EXPECT_EQ(instructions(add_tile(float32, {.use_tma = true})), bulk + "f32");
  EXPECT_EQ(instructions(add_tile(bfloat16, {.use_tma = true})), bulk + "noftz.bf16");
  EXPECT_EQ(source(add_tile(float32, {.use_tma = true}), ampere), source(add_tile(float32), ampere));
}

void relay(MemoryOrder sending = release, MemoryOrder receiving = acquire) {
  hand_off(output(dense(2, int32, {letter_words})), cells(int32, {8}), output(dense(3, int32, {})), block_id(0),
           sending, receiving);
}

TEST(AtomicPtx, OnlyBlocksThatWaitDrawTheirIds) {
  EXPECT_EQ(source([] { relay(); }).find("blockIdx"), std::string::npos);
  EXPECT_NE(source(add_tile(float32)).find("blockIdx"), std::string::npos);
}

void lower_for_webgpu(const Body& body, Grid grid = {64}) {
  Target target = codegen::browser_target();
  target.has_float64 = true;
  codegen::lower(record(body, grid, target).kernel, target);
}

TEST(AtomicWgsl, OrdersThatAnotherBlockCouldMissAreRefused) {
  const auto refuses = [](const Body& body, const std::string& order) {
    expect_error([&] { lower_for_webgpu(body); },
                 "only relaxed atomics between blocks, so it cannot keep the memory order " + order,
                 ErrorCode::unsupported);
    EXPECT_NO_THROW(lower_for_webgpu(body, {1}));
  };
  refuses([] { relay(); }, "release");
  // Each block stores one flag and loads the other, and both must not read 0.
  refuses(
      [] {
        atomic_store(cells(int32, {2})[block_id(0) % 2], 1);
        keep(atomic_load(cells(int32, {2})[1 - block_id(0) % 2]));
      },
      "seq_cst");
  // The last block to finish reads what all have stored.
  refuses(
      [] {
        const View parts = output(dense(2, int32, {64}));
        store(parts, {block_id(0)}, 1);
        const Tile done = atomic_add(cells(), 1, {.memory_order = acq_rel, .return_prev = true}).value_or(0);
        if_(done == 63, [&] { keep(sum(load(parts, {0}, {64}))); });
      },
      "acq_rel");
}

TEST(AtomicWgsl, OrdersWithNothingToOrderAreKept) {
  EXPECT_NO_THROW(lower_for_webgpu([] { keep(atomic_load(cells())); }));
  EXPECT_NO_THROW(lower_for_webgpu([] { atomic_store(cells(int32, {5000}), some(int32)); }));
  EXPECT_NO_THROW(lower_for_webgpu(add_tile(float32, {.memory_order = seq_cst})));
}

TEST(AtomicWgsl, WideDtypesAreRefusedByName) {
  for (const Dtype dtype : {int64, uint64, float64}) {
    expect_error([&] { lower_for_webgpu([&] { atomic_max(cells(dtype), 1); }); },
                 str("atomic_max in kernel 'test': this device has no atomics on ", dtype), ErrorCode::unsupported);
  }
}

}  // namespace
}  // namespace tegula::lang::test
