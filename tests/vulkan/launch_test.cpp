// Copies, barriers, replays, submissions and faults.
#include <algorithm>
#include <numeric>

#include "device/vulkan/recording.h"
#include "vulkan/harness.h"

namespace tegula::test {
namespace {

using backend::vulkan::Dispatch;
using backend::vulkan::LaunchList;
using Ints = std::vector<std::int32_t>;

ErrorCode code_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.code();
  }
  ADD_FAILURE() << "no error was raised";
  return ErrorCode::internal;
}

class Launches : public VulkanTest {
 protected:
  static constexpr int length = 8;

  Binding filled(int value) const { return upload(Ints(length, value)); }

  /// `to = from + amount`, which is its last scalar. A negative result fails a check.
  Launch add(const Binding& from, const Binding& to, int amount) const {
    const auto body = [&] {
      using namespace lang;
      const View source = input({0, int32, {length}, {1}}), destination = output({1, int32, {length}, {1}});
      const Tile total = load(source, {0}, {length}) + parameter(amount, int32);
      check(total >= 0, "it is negative");
      store(destination, {0}, total);
      return Grid{1};
    };
    return prepare(body, {from, to});
  }
};

TEST_F(Launches, CopiesOfAnySizeAndPlaceKeepTheirNeighbours) {
  for (const bool staged : {false, true}) {
    open({.baseline = true}, {.staged_copies = staged});
    std::vector<std::uint8_t> wanted((std::size_t{33} << 20) + 3);
    std::iota(wanted.begin(), wanted.end(), 0);
    wanted[20'000'001] ^= 0xff;  // So that no two chunks are alike.
    const Binding whole = upload(wanted);
    for (const auto& [offset, size] : {std::pair(1, 1), {8, 16}, {30, 7}, {101, 70'000}}) {
      std::fill_n(wanted.begin() + offset, size, size);
      device->upload(*whole.buffer, offset, std::as_bytes(std::span(wanted).subspan(offset, size)));
    }
    EXPECT_TRUE(download<std::uint8_t>(whole) == wanted);
    EXPECT_EQ(download<std::uint8_t>({whole.buffer, 0, 29, 32}), (std::vector<std::uint8_t>{29, 7, 7}));
  }
}

TEST_F(Launches, WaitOnlyForThoseThatTheyDependOn) {
  const Binding x = filled(1), a = filled(0), b = filled(0), c = filled(0);
  LaunchList list(*device);
  // Two reads; a read of a result; a write of what an earlier launch read.
  list.submit(std::array{add(x, a, 1), add(x, b, 2), add(a, c, 3), add(b, a, 4)}, nullptr);
  std::vector<bool> waits;
  for (const Dispatch& dispatch : list.submissions().front()) waits.push_back(dispatch.waits);
  EXPECT_EQ(waits, (std::vector{false, false, true, true}));
  EXPECT_EQ(download<int>(a), Ints(length, 7));
  EXPECT_EQ(download<int>(c), Ints(length, 5));
}

TEST_F(Launches, ReplaysTakeOtherBuffersScalarsAndReports) {
  const Binding x = filled(1), y = filled(10), a = filled(0), b = filled(0);
  std::array launches{add(x, a, 1), add(y, b, 2)};
  const std::unique_ptr<backend::Recording> recording = device->record();
  for (int turn = 0; turn < 200; ++turn) recording->replay(launches);
  EXPECT_EQ(download<int>(b), Ints(length, 12));

  launches[1].buffers[0] = a;  // Now it needs a barrier.
  launches[0].scalars.back() = 100;
  recording->replay(launches);
  EXPECT_EQ(download<int>(b), Ints(length, 103));
  EXPECT_TRUE(device->take_failures().empty());

  launches[1].scalars.back() = static_cast<std::uint32_t>(-500);
  launches[1].report = 9;
  recording->replay(launches);
  device->synchronize();
  const std::vector<backend::FailedLaunch> failures = device->take_failures();
  ASSERT_EQ(failures.size(), 1U);
  EXPECT_EQ(failures[0].report, 9U);
}

TEST_F(Launches, ThatHaveNotChangedAreNotReadAgain) {
  const Binding x = filled(1), y = filled(10), a = filled(0), b = filled(0), c = filled(0);
  std::array launches{add(x, a, 1), add(y, b, 2), add(y, c, 3)};
  LaunchList list(*device);
  list.submit(launches, nullptr);

  launches[0].buffers = launches[2].buffers = {};
  launches[1].buffers = {a, y};  // Now it waits for the first, and the last for it.
  list.submit_changes(launches, std::array<std::size_t, 1>{1}, nullptr);
  EXPECT_TRUE(std::ranges::all_of(std::span(list.submissions().front()).subspan(1), &Dispatch::waits));
  EXPECT_EQ(download<int>(c), Ints(length, 7));
}

TEST_F(Launches, OutliveTheirBuffersKernelsAndRecordings) {
  const Binding result = filled(0);
  for (int turn = 0; turn < 3; ++turn) device->record()->replay(std::array{add(filled(turn), result, 5)});
  EXPECT_EQ(download<int>(result), Ints(length, 7));
}

TEST_F(Launches, AreCutIntoSubmissionsByTheirEstimates) {
  const std::int64_t blocks = 70'001;  // More than a row takes.
  const Binding marks = upload(Ints(blocks));
  // Many seconds' worth, on any device.
  const auto steps = static_cast<std::int32_t>(std::min(10 * device->identity().target.rates.flops / blocks, 2e9));
  const auto body = [&] {
    using namespace lang;
    const View out = output({0, int32, {blocks}, {1}});
    Tile total = block_id(0);
    // The estimate counts a branch that never runs.
    if_(parameter(0, int32) != 0, [&] {
      for (const Tile i : range(0, parameter(steps, int32))) total = total * 3 + i;
    });
    store(out, {block_id(0)}, total);
    return Grid{blocks};
  };
  LaunchList list(*device);
  list.submit(std::array{prepare(body, {marks})}, nullptr);
  EXPECT_GT(list.submissions().size(), 1U);
  for (const backend::vulkan::Submission& submission : list.submissions()) EXPECT_EQ(submission.size(), 1U);
  Ints wanted(blocks);
  std::iota(wanted.begin(), wanted.end(), 0);
  EXPECT_TRUE(download<int>(marks) == wanted);
}

TEST_F(Launches, AreTimedByTheDevice) {
  const std::array launches{add(filled(1), filled(0), 1)};
  const std::optional<double> seconds = device->queue().time([&] { device->run(launches); });
  EXPECT_EQ(seconds.has_value(), device->context().adapter().timestamp_bits > 0);
  EXPECT_FALSE(device->queue().time([] {}));
}

TEST_F(Launches, GoOnAfterMemoryRunsOut) {
  EXPECT_EQ(code_of([&] { device->allocate(std::int64_t{1} << 50); }), ErrorCode::out_of_memory);
  const Binding result = filled(0);
  device->run(std::array{add(filled(1), result, 1)});
  EXPECT_EQ(download<int>(result), Ints(length, 2));
}

TEST_F(Launches, FailOnALostDeviceAndWorkOnItsSuccessor) {
  const Binding x = filled(1);
  const std::array launches{add(x, filled(0), 1)};
  EXPECT_EQ(code_of([&] { device->context().check(VK_ERROR_DEVICE_LOST, "work"); }), ErrorCode::device_lost);
  EXPECT_TRUE(device->is_lost());
  EXPECT_EQ(code_of([&] { device->run(launches); }), ErrorCode::device_lost);
  EXPECT_EQ(code_of([&] { download<int>(x); }), ErrorCode::device_lost);
  EXPECT_EQ(code_of([&] { device->allocate(4); }), ErrorCode::device_lost);
  EXPECT_EQ(code_of([&] { device->synchronize(); }), ErrorCode::device_lost);

  open({.baseline = true});
  EXPECT_EQ(code_of([&] { download<int>(x); }), ErrorCode::invalid_argument);
  EXPECT_EQ(download<int>(filled(3)), Ints(length, 3));
}

}  // namespace
}  // namespace tegula::test
