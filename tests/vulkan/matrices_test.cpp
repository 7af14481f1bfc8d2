// The probe, and each of the three ways in which a device multiplies.
#include "device/vulkan/matrices.h"

#include "core/bits.h"
#include "vulkan/harness.h"

namespace tegula::test {
namespace {

using backend::vulkan::layout_of;
using Positions = std::vector<std::vector<std::array<int, 2>>>;

constexpr auto row = FragmentLayout::row;
constexpr auto column = FragmentLayout::column;

Positions positions_of(const FragmentLayout& layout) {
  Positions positions(std::size_t{1} << layout.threads.size());
  for (int lane = 0; lane < std::ssize(positions); ++lane) {
    for (int i = 0; i < layout.element_count(); ++i) positions[lane].push_back(layout.position(lane, i));
  }
  return positions;
}

TEST(Probe, FindsMapsOfBits) {
  const FragmentLayout nvidia{{column(1), column(2), row(0), row(1), row(2)}, {column(0), column(3), row(3)}};
  const FragmentLayout rdna3{{row(0), row(1), row(2), row(3), FragmentLayout::copy()},
                             {column(0), column(1), column(2), column(3)}};
  for (const FragmentLayout& layout : {nvidia, rdna3}) EXPECT_EQ(layout_of(positions_of(layout), 16, 16), layout);
}

TEST(Probe, RefusesAllElse) {
  const FragmentLayout layout{{column(0), column(1), column(2)}, {row(0), row(1), row(2)}};
  Positions swapped = positions_of(layout), ragged = swapped;
  std::swap(swapped[3][5], swapped[6][2]);
  ragged[4].pop_back();
  EXPECT_FALSE(layout_of(swapped, 8, 8));
  EXPECT_FALSE(layout_of(ragged, 8, 8));
  EXPECT_FALSE(layout_of(positions_of(layout), 16, 8));
  EXPECT_FALSE(layout_of(positions_of({layout.threads, {row(0), row(1), row(2), FragmentLayout::copy()}}), 8, 8));
}

class Products : public VulkanTest {
 protected:
  /// Two steps of k, in four subgroups if the device has them.
  template <class Element>
  void expect_exact(Dtype dtype) {
    const MatrixInstruction* mma = device->identity().target.matrix_instruction(dtype, dtype);
    const int side = mma != nullptr ? 2 * std::max(mma->m, mma->n) : 16, step = mma != nullptr ? mma->k : 8;
    const int depth = 2 * step;
    const auto number = [](int i) { return i * i % 11 - 5; };
    std::vector<Element> elements;
    elements.reserve(std::size_t{1} * side * depth);
    for (int i = 0; i < side * depth; ++i) elements.push_back(static_cast<Element>(to_bits(number(i), dtype)));
    const Binding operand = upload(elements), result = upload(std::vector<float>(std::size_t{1} * side * side));
    const auto body = [&] {
      using namespace lang;
      hint({.threads = 4 * target().lanes});
      const View a = input({0, dtype, {side, depth}, {depth, 1}}), b = input({0, dtype, {depth, side}, {side, 1}});
      Tile total = zeros({side, side}, is_integer(dtype) ? int32 : float32);
      for (const Tile k : range(0, a.shape(1), step)) {
        total = dot(load(a, {0, k}, {side, step}), load(b, {k, 0}, {step, side}), total);
      }
      store(output({1, float32, {side, side}, {side, 1}}), {0, 0}, astype(total, float32));
      return Grid{1};
    };
    device->run(std::array{prepare(body, {operand, result})});
    std::vector<float> wanted(std::size_t{1} * side * side);
    for (int i = 0; i < side * side; ++i) {
      for (int k = 0; k < depth; ++k)
        wanted[i] += static_cast<float>(number(i / side * depth + k) * number(k * side + i % side));
    }
    EXPECT_EQ(download<float>(result), wanted) << to_string(dtype);
  }

  void expect_exact() {
    expect_exact<std::uint16_t>(float16);
    expect_exact<std::uint16_t>(bfloat16);
    expect_exact<std::uint8_t>(int8);
  }

  void expect_exact_by_matrices(bool opaque) {
    open({}, {.opaque_matrices = opaque});
    if (!device->context().features().matrices) GTEST_SKIP() << "the device has no cooperative matrices";
    EXPECT_NE(device->identity().target.matrix_instruction(float16, float16), nullptr);
    EXPECT_EQ(device->dialect().opaque_matrices, opaque);
    expect_exact();
  }
};

TEST_F(Products, AreExactInProbedFragments) { expect_exact_by_matrices(false); }

TEST_F(Products, AreExactThroughSharedMemory) { expect_exact_by_matrices(true); }

TEST_F(Products, AreExactByMultiplyAdds) {
  EXPECT_EQ(device->identity().target.matrix_unit, MatrixUnit::none);
  expect_exact();
}

}  // namespace
}  // namespace tegula::test
