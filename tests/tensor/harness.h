#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tegula/tegula.h"

namespace tegula::test {

/// Runs on each device, and reports itself skipped where one is absent.
class OnDevice : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  Device here() const { return *device_; }

  /// Values in [-1, 1] without a pattern, others at each call.
  Tensor noise(const Shape& shape, Dtype dtype = float32);
  template <class T>
  Tensor list(const std::vector<T>& values) const {
    return asarray(values, {std::ssize(values)}, {.device = here()});
  }

 private:
  std::optional<Device> device_;
  std::uint64_t state_ = 1;
};

// NOLINTBEGIN(bugprone-macro-parentheses): it is a name.
#define TEGULA_ON_EACH_DEVICE(Suite)                                                                       \
  using Suite = OnDevice;                                                                                  \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values("cpu", "vulkan", "webgpu", "webgpu_baseline", "cuda"), \
                           [](const auto& each) { return each.param; })
// NOLINTEND(bugprone-macro-parentheses)

/// The norm of the difference is within `tolerance` of the norm of `want`.
void expect_close(const Tensor& got, const std::vector<double>& want, double tolerance = 1e-5);
void expect_close(const Tensor& got, const Tensor& want, double tolerance = 1e-5);
void expect_error(const std::function<void()>& action, ErrorCode code, const std::string& words);

/// `x` once it is in memory, which nothing fuses across.
Tensor stored(const Tensor& x);

}  // namespace tegula::test
