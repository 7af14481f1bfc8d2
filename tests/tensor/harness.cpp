#include "harness.h"

#include <cmath>

#include "core/extent.h"

namespace tegula::test {

void OnDevice::SetUp() {
  const std::string& name = GetParam();
  try {
    device_ = device(name.substr(0, name.find('_')), {.baseline = name.ends_with("baseline")});
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unavailable) throw;
    GTEST_SKIP() << error.what();
  }
}

Tensor OnDevice::noise(const Shape& shape, Dtype dtype) {
  std::vector<float> values(element_count(shape));
  for (float& value : values) {
    state_ = state_ * 6364136223846793005 + 1442695040888963407;
    value = static_cast<float>(state_ >> 40) / (1 << 23) - 1;
  }
  return asarray(values, shape, {dtype, here()});
}

void expect_close(const Tensor& got, const std::vector<double>& want, double tolerance) {
  const std::vector<double> values = got.to_vector<double>();
  ASSERT_EQ(values.size(), want.size());
  double error = 0;
  double norm = 0;
  for (std::size_t i = 0; i < want.size(); ++i) {
    error = std::hypot(error, values[i] - want[i]);
    norm = std::hypot(norm, want[i]);
  }
  EXPECT_LE(error, tolerance * norm);
}

void expect_close(const Tensor& got, const Tensor& want, double tolerance) {
  ASSERT_EQ(got.shape(), want.shape());
  expect_close(got, want.to_vector<double>(), tolerance);
}

void expect_error(const std::function<void()>& action, ErrorCode code, const std::string& words) {
  try {
    action();
    ADD_FAILURE() << "no error; expected: " << words;
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), code) << error.what();
    EXPECT_TRUE(std::string(error.what()).find(words) != std::string::npos) << error.what();
  }
}

Tensor stored(const Tensor& x) {
  eval({x});
  return x;
}

}  // namespace tegula::test
