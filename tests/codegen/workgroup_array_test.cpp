#include "codegen/wgsl/workgroup_array.h"

#include <gtest/gtest.h>

namespace tegula::codegen::wgsl {
namespace {

using Index = WorkgroupArray::Index;

std::vector<Index> steps(std::uint32_t mask, std::int64_t step, int count) {
  std::vector<Index> accesses;
  accesses.reserve(count);
  for (int i = 0; i < count; ++i) accesses.push_back({"x", mask, i * step});
  return accesses;
}

TEST(WorkgroupArray, ConstantsGetASubscriptOfTheirOwn) {
  const WorkgroupArray array(128, 128, steps(15, 16, 8));
  EXPECT_EQ(array.declaration("a", "u32"),
            "struct a_by_16 { parts: array<u32, 16> }\nvar<workgroup> a: array<a_by_16, 8>;\n");
  EXPECT_EQ(array.subscripts({"x", 15, 48}), "[3].parts[(x & 15)]");
}

TEST(WorkgroupArray, AConstantThatMayCarryIsAddedFirst) {
  const WorkgroupArray array(128, 128, steps(15, 16, 8));
  EXPECT_EQ(array.subscripts({"x", 15, 49}), "[((x + 1) >> 4u) + 3].parts[((x + 1) & 15)]");
}

TEST(WorkgroupArray, StaysFlatIfNoClampIsSaved) {
  EXPECT_EQ(WorkgroupArray(128, 128, steps(127, 0, 1)).declaration("a", "u32"), "var<workgroup> a: array<u32, 128>;\n");
}

TEST(WorkgroupArray, KeepsWithinItsRoom) {
  for (const std::int64_t longest : {0, 120, 127, 128}) {
    const std::int64_t length = WorkgroupArray(120, longest, steps(15, 16, 7)).length();
    EXPECT_EQ(length, longest < 128 ? 120 : 128);
  }
}

}  // namespace
}  // namespace tegula::codegen::wgsl
