#include "core/process.h"

#include <gtest/gtest.h>

namespace tegula {
namespace {

TEST(Process, LeavingACoreKeepsTheRightToAllOfThem) {
  const int cores = core_count();
  for (const int core : {current_core(), -1}) {
    leave_core(core);
    EXPECT_EQ(core_count(), cores);
  }
}

}  // namespace
}  // namespace tegula
