// Bindings, folded grids, replays and copies: where WebGPU's limits must not show.
#include <algorithm>
#include <numeric>
#include <thread>

#include "codegen/wgsl/wgsl.h"
#include "webgpu/harness.h"

namespace tegula::test {
namespace {

using Launching = WebGpuTest;
using Words = std::vector<std::uint32_t>;

template <class T>
std::vector<T> counting(std::size_t size) {
  std::vector<T> values(size);
  std::iota(values.begin(), values.end(), T{0});
  return values;
}

Error error_of(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    return error;
  }
  return {ErrorCode::internal, "nothing was thrown"};
}

/// out[i] = in[i] + a scalar, in blocks of 4.
Builder add_scalar() {
  Builder builder(4, 2);
  const Reg position = builder.position();
  const Reg sum =
      builder.compute(Opcode::add, uint32, {builder.load(1, position, uint32, 4)[0], builder.scalar(uint32)});
  builder.store(position, uint32, 4, {sum});
  return builder;
}

TEST_P(Launching, AnArgumentMayBeLargerThanABinding) {
  const std::int64_t window = codegen::wgsl_window_bytes(target());
  if (window > (1 << 28)) GTEST_SKIP() << "a binding of this adapter is too large to fill";
  // Both arguments have their origin in the second window, and are walked backwards into the first.
  const auto argument = [&] { return Binding{device().allocate(window + 64), window + 32, 0, window + 48}; };
  const Binding in = argument();
  const Binding out = argument();
  const auto bytes = counting<std::uint8_t>(96);
  device().upload(*in.buffer, window - 48, std::as_bytes(std::span(bytes)));

  for (const auto& [format, size] : {std::pair{uint8, 1}, {float16, 2}, {float32, 16}}) {
    Builder builder(96 / size, 2);
    for (ir::BufferParameter& buffer : builder.program.buffers) buffer.bindings = 2;
    const Reg position = builder.compute(Opcode::cast, int64, {builder.position()});
    const Reg steps = builder.compute(Opcode::subtract, int64, {position, builder.constant(80 / size, int64)});
    const Reg offset =
        builder.compute(Opcode::multiply, int64, {steps, builder.constant(size / itemsize(format), int64)});
    builder.store(offset, format, size, builder.load(1, offset, format, size));
    device().upload(*out.buffer, window - 48, std::vector(96, std::byte{0xff}));
    run(builder, {}, {out, in});
    EXPECT_EQ(download<std::uint8_t>({out.buffer, 0, window - 48, window + 48}), bytes) << size;
  }

  const Binding small = upload(Words(4));
  device().upload(*in.buffer, window + 20, std::as_bytes(std::span<const std::uint32_t>(Words{1, 2, 3, 4})));
  run(add_scalar(), {}, {small, {in.buffer, window + 20, window + 20, window + 36}}, {10});
  EXPECT_EQ(download<std::uint32_t>(small), (Words{11, 12, 13, 14}));
}

TEST_P(Launching, ALargeGridRunsEachBlockOnce) {
  Builder builder(1, 1);
  const Reg position = builder.position();
  const Reg depth = builder.compute(Opcode::cast, uint32, {builder.value(Kind::grid_size, int32, {}, 2)});
  builder.store(position, uint32, 4,
                {builder.compute(Opcode::add, uint32, {builder.load(0, position, uint32, 4)[0], depth})});
  Words want(65'537 * 3 + 8);
  const Binding out = upload(want);
  run(builder, {65'537, 1, 3}, {out});
  std::fill(want.begin(), want.end() - 8, 3);
  EXPECT_EQ(download<std::uint32_t>(out), want);
}

TEST_P(Launching, ThreadsExchangeValues) {
  Builder builder(64, 1);
  builder.program.shared_bytes = {64 * 16, 64 * 4};
  const Reg thread = builder.position();
  const auto times = [&](Reg x, int n) { return builder.compute(Opcode::multiply, int32, {x, builder.constant(n)}); };
  const Reg own = builder.compute(Opcode::cast, uint32, {thread});
  const Reg zero = builder.constant(0, uint32);
  builder.emit({.kind = Kind::store_shared, .arguments = {times(thread, 16), zero, zero, zero, own}, .bytes = 16});
  builder.emit({.kind = Kind::store_shared, .arguments = {times(thread, 4), own}, .bytes = 4, .space = codegen::words});
  builder.emit({.kind = Kind::barrier, .immediate = 1});
  const auto mirrored = [&](int stride, int space) {
    return builder.emit({.kind = Kind::load_shared,
                         .arguments = {times(thread, -stride)},
                         .immediate = 64 * stride - 4,
                         .bytes = 4,
                         .space = space},
                        {uint32})[0];
  };
  const int distance = target().lanes - 1;
  const Reg neighbour = distance == 0 ? own : builder.value(Kind::shuffle, uint32, {own}, distance);
  const Reg agreed = builder.value(Kind::uniform, uint32, {builder.scalar(uint32)});
  builder.store(times(thread, 4), uint32, 16,
                {mirrored(16, codegen::vectors), mirrored(4, codegen::words), neighbour, agreed});

  const Binding out = upload(Words(256));
  run(builder, {}, {out}, {7});
  Words want;
  for (std::uint32_t i = 0; i < 64; ++i) want.insert(want.end(), {63 - i, 63 - i, i ^ distance, 7});
  EXPECT_EQ(download<std::uint32_t>(out), want);
}

TEST_P(Launching, UniformValuesNeedNoSpareSharedMemory) {
  for (const int space : {codegen::vectors, codegen::words}) {
    Builder builder(1, 1);
    builder.program.shared_bytes[space] = target().local_bytes;
    const Reg start = builder.constant(0);
    const Reg word = builder.constant(9, uint32);
    builder.emit(
        {.kind = Kind::store_shared, .arguments = {start, word, word, word, word}, .bytes = 16, .space = space});
    const Reg agreed = builder.value(Kind::uniform, int64, {builder.scalar(int64)});
    std::vector<Reg> words =
        builder.emit({.kind = Kind::load_shared, .arguments = {start}, .bytes = 8, .space = space}, {uint32, uint32});
    for (const int half : {0, 1}) words.push_back(builder.value(Kind::split, uint32, {agreed}, half));
    builder.store(start, uint32, 16, words);
    const Binding out = upload(Words(4));
    run(builder, {}, {out}, {0x2'0000'0001});
    EXPECT_EQ(download<std::uint32_t>(out), (Words{9, 9, 1, 2}));
  }
}

TEST_P(Launching, ReplaysFollowTheirBuffersAndScalars) {
  const auto kernel = device().compile(add_scalar().program);
  const auto recording = device().record();
  std::array<Binding, 2> sides{upload(Words{0, 1, 2, 3}), upload(Words(4))};
  std::uint32_t total = 0;
  std::vector<Binding> results;
  std::vector<std::uint32_t> totals;
  for (std::uint32_t round = 0; round < 50; ++round) {
    std::vector<backend::Launch> launches;
    for (int step = 0; step < 301; ++step) {
      std::swap(sides[0], sides[1]);
      const std::uint32_t addend = step == 150 ? round : 1;
      launches.push_back({kernel, {}, {sides[0], sides[1]}, {addend}});
      total += addend;
    }
    results.push_back(upload(Words(4)));
    totals.push_back(total);
    launches.push_back({kernel, {}, {results.back(), sides[0]}, {0}});
    // Its result is destroyed while the work is queued.
    launches.push_back({kernel, {}, {upload(Words(4)), sides[0]}, {0}});
    recording->replay(launches);
  }
  for (std::size_t i = 0; i < results.size(); ++i) EXPECT_EQ(download<std::uint32_t>(results[i])[3], totals[i] + 3);
}

TEST_P(Launching, ArgumentsMayBeEmptyOrShareAnAllocation) {
  Builder builder(1, 5);
  builder.program.buffers[3].writable = true;
  const Reg first = builder.constant(0);
  builder.store(first, uint32, 8, {builder.load(1, first, uint32, 4)[0], builder.load(2, first, uint32, 4)[0]});
  const Binding in = upload(Words{5, 6});
  const Binding out = upload(Words(2));
  run(builder, {}, {out, in, {in.buffer, 4, 4, 8}, {in.buffer}, upload(Words{})});
  run(builder, {0}, {out, in, in, {}, {}});
  EXPECT_EQ(download<std::uint32_t>(out), (Words{5, 6}));

  EXPECT_STREQ(error_of([&] { run(builder, {}, {out, in, out, {}, {}}); }).what(),
               "webgpu:0: arguments 0 and 2 share an allocation, but only one of them is writable");
  run(builder, {}, {out, in, in, out, {}});
  EXPECT_EQ(download<std::uint32_t>(out), (Words{5, 5}));
}

TEST_P(Launching, AFailedCheckIsReportedOnce) {
  Builder builder(8, 1);
  builder.program.checks = {"unused", "{} is not below {}"};
  const auto word = [&](std::int64_t n) { return builder.constant(n, uint32); };
  builder.emit({.kind = Kind::raise, .arguments = {word(-2), word(-1), word(0), word(1)}, .immediate = 1});
  const Binding out = upload(Words{9});
  run(builder, {4}, {out});
  device().synchronize();
  const std::vector<backend::FailedLaunch> failures = device().take_failures();
  ASSERT_EQ(failures.size(), 1U);
  EXPECT_STREQ(failures.front().error.what(), "-2 is not below 4294967296");
  run(builder, {0}, {out});
  EXPECT_EQ(download<std::uint32_t>(out), Words{9});
  EXPECT_TRUE(device().take_failures().empty());
}

TEST_P(Launching, CopiesMayStartAndEndAnywhere) {
  std::vector<std::uint8_t> want((32 << 20) + 7, 0xaa);
  const Binding buffer = upload(want);
  std::vector<std::uint8_t> patch(want.size() - 3);
  for (std::size_t i = 0; i < patch.size(); i += 251) patch[i] = static_cast<std::uint8_t>(i);
  for (const auto& [offset, size] : {std::pair<int, std::size_t>{1, patch.size()}, {5, 2}, {11, 3}, {3, 0}}) {
    device().upload(*buffer.buffer, offset, std::as_bytes(std::span(patch).first(size)));
    std::copy_n(patch.begin(), size, want.begin() + offset);
  }
  EXPECT_TRUE(download<std::uint8_t>(buffer) == want);
  EXPECT_TRUE(download<std::uint8_t>({buffer.buffer, 0, 3, buffer.end}) == std::vector(want.begin() + 3, want.end()));
}

TEST_P(Launching, RefusalsLeaveTheDeviceWorking) {
  const Binding out = upload(Words(4));
  const Binding in = upload(Words{1, 2, 3, 4});
  EXPECT_EQ(error_of([] { device().allocate(target().max_buffer_bytes + 1); }).code(), ErrorCode::out_of_memory);
  EXPECT_EQ(error_of([] { device().borrow(nullptr, {}); }).code(), ErrorCode::unsupported);
  EXPECT_EQ(error_of([] { device().compile(Builder(1, 100).program); }).code(), ErrorCode::unsupported);
  EXPECT_EQ(error_of([&] { run(add_scalar(), {1 << 16, 1 << 16}, {out, in}, {0}); }).code(), ErrorCode::unsupported);
  EXPECT_EQ(error_of([&] { download<std::uint32_t>({in.buffer, 0, 0, 64}); }).code(), ErrorCode::invalid_argument);
  EXPECT_NE(std::string(error_of([] { device().compile(Builder(1 << 20, 1).program); }).what()).find("cannot compile"),
            std::string::npos);
  run(add_scalar(), {}, {out, in}, {1});
  EXPECT_EQ(download<std::uint32_t>(out), (Words{2, 3, 4, 5}));
}

TEST_P(Launching, ThreadsShareTheDevice) {
  device();
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (std::uint32_t id = 0; id < 4; ++id) {
    threads.emplace_back([id] {
      for (std::uint32_t round = 0; round < 10; ++round) {
        const Binding out = upload(Words(4));
        run(add_scalar(), {}, {out, upload(Words(4, round))}, {id});
        EXPECT_EQ(download<std::uint32_t>(out), Words(4, round + id));
      }
    });
  }
}

TEST_P(Launching, TimeCoversTheWork) {
  const std::array launch{backend::Launch{
      device().compile(add_scalar().program), {1 << 16}, {upload(Words(1 << 18)), upload(Words(1 << 18))}, {1}}};
  const auto start = std::chrono::steady_clock::now();
  const double seconds = device().time([&] {
    device().run(launch);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    device().run(launch);
  });
  EXPECT_GT(seconds, 0.01);
  EXPECT_LT(seconds, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}

TEST_P(Launching, TheBaselineIsABrowsersDefault) {
  EXPECT_TRUE(!target().has_addresses && target().exclusive_writes);
  if (!GetParam()) return;
  EXPECT_EQ(std::tuple(target().max_threads, target().lanes, target().max_bindings), std::tuple(256, 1, 7));
  EXPECT_FALSE(target().has_int64 || target().has_float64);
  EXPECT_EQ(target().local_bytes, 16384);
  EXPECT_EQ(codegen::wgsl_window_bytes(target()), 128 << 20);
}

INSTANTIATE_TEST_SUITE_P(WebGpu, Launching, testing::Bool(), limits_name);

}  // namespace
}  // namespace tegula::test
