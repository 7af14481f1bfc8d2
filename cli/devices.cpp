#include "devices.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <functional>
#include <numeric>
#include <vector>

#include "commands.h"
#include "tegula/error.h"
#include "tegula/jit.h"
#include "tegula/ops.h"

namespace tegula::cli {
namespace {

using Floats = std::vector<float>;

void row(std::string name, const std::string& text, std::size_t width = 10) {
  name.resize(std::max(name.size() + 1, width), ' ');
  print(name + text + '\n');
}

void detail(const std::string& name, const std::string& text) { row("  " + name, text, 22); }

std::string figure(double value, const char* unit) {
  std::array<char, 64> text{};
  std::snprintf(text.data(), text.size(), "%.3g %s", value, unit);
  return text.data();
}

void describe(const Target& target) {
  using std::to_string;
  detail("blocks", to_string(target.compute_units) + " compute units, " + to_string(target.max_threads) + " threads, " +
                       to_string(target.lanes) + " lanes, " + to_string(target.local_bytes) + " bytes on chip");
  std::string features;
  for (const auto& [present, name] : {std::pair(target.has_float64, " float64"),
                                      {target.has_int64, " int64"},
                                      {target.converts_half, " half-conversions"},
                                      {target.ordered_atomics, " ordered-atomics"},
                                      {target.float_atomics, " float-atomics"},
                                      {target.int64_atomics, " int64-atomics"},
                                      {target.emulated, " emulated"}}) {
    if (present) features += name;
  }
  detail("features", features.empty() ? "none" : features.substr(1));
  for (const MatrixInstruction& mma : target.matrix_instructions) {
    if (mma.scope != MatrixUnit::warp) continue;
    detail("matrices", std::string(to_string(mma.left)) + " by " + std::string(to_string(mma.right)) + ", " +
                           to_string(mma.m) + 'x' + to_string(mma.n) + 'x' + to_string(mma.k));
  }
}

/// Whole numbers that every dtype holds.
Floats numbers(int count) {
  Floats values(count);
  for (int i = 0; i < count; ++i) values[i] = static_cast<float>(i % 101 * (i % 103) % 7 - 3);
  return values;
}

/// Throws unless each element is within `tolerance` of what the host wants, relative to that.
void expect(const Tensor& result, const Floats& wanted, float tolerance = 0) {
  const Floats got = astype(result, float32).to_vector<float>();
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (std::abs(got[i] - wanted[i]) <= tolerance * std::abs(wanted[i])) continue;
    throw Error(ErrorCode::internal, "element " + std::to_string(i) + " is " + std::to_string(got[i]) + " instead of " +
                                         std::to_string(wanted[i]));
  }
}

void test_maths(const Device& device) {
  Floats wanted = numbers(1000);
  const Tensor x = asarray(wanted, {1000}, {.device = device});
  for (float& value : wanted) value = std::exp(value) + std::tanh(value) * std::sin(value);
  expect(exp(x) + tanh(x) * sin(x), wanted, 1e-5F);
}

void test_sum_and_sort(const Device& device) {
  Floats values = numbers(200);
  const Tensor x = asarray(values, {200}, {.device = device});
  expect(sum(x), {std::accumulate(values.begin(), values.end(), 0.0F)});
  std::ranges::sort(values);
  expect(sort(x), values);
}

Dtype accumulator_of(Dtype dtype) { return dtype == int8 ? int32 : float32; }

void test_product(const Device& device, Dtype dtype) {
  constexpr int side = 144;
  const Floats values = numbers(side * side);
  Floats wanted(values.size());
  for (int i = 0; i < side * side; ++i) {
    for (int k = 0; k < side; ++k) wanted[i] += values[i / side * side + k] * values[k * side + i % side];
  }
  const Tensor x = astype(asarray(values, {side, side}, {.device = device}), dtype);
  eval({x});
  expect(matmul(x, x, {.dtype = accumulator_of(dtype)}), wanted);
}

/// Of one call, once it is compiled.
double seconds_of(const Tensor& x, const std::function<Tensor(const Tensor&)>& operation) {
  constexpr int calls = 5;
  eval({x});
  const auto run = jit([&](const Tensor& operand) { return operation(operand); });
  for (int call = 0; call < 2; ++call) eval({run(x)});
  synchronize(x.device());
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < calls; ++call) eval({run(x)});
  synchronize(x.device());
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
}

/// A slow device gets less to do.
constexpr double seconds_a_call = 0.02;

std::string product_speed(const Device& device, Dtype dtype) {
  std::int64_t side = 4096;
  const auto operations = [&] { return 2 * std::pow(static_cast<double>(side), 3); };
  while (side > 128 && operations() > seconds_a_call * device.target().rates.flops) side /= 2;
  const MatmulOptions options{.dtype = dtype == int8 ? int32 : dtype};
  const double seconds =
      seconds_of(ones({side, side}, {dtype, device}), [&](const Tensor& x) { return matmul(x, x, options); });
  return figure(operations() / seconds / 1e12, "TFLOP/s at ") + std::to_string(side);
}

std::string memory_speed(const Device& device) {
  const double bytes = std::min(seconds_a_call * device.target().rates.bandwidth / 4, 0x1p27);
  const Tensor x = ones({static_cast<std::int64_t>(bytes) / 4096, 1024}, {float32, device});
  return figure(2 * bytes / seconds_of(x, [](const Tensor& y) { return y + 1; }) / 1e9, "GB/s");
}

/// How many tests have failed.
int check(const Device& device) {
  int failures = 0;
  const auto attempt = [&](const std::string& name, const std::function<std::string()>& test) {
    try {
      detail(name, test());
    } catch (const Error& error) {
      detail(name, "FAILED: " + printable(error.what()));
      ++failures;
    }
  };
  describe(device.target());
  attempt("maths", [&] { return test_maths(device), "ok"; });
  attempt("sum and sort", [&] { return test_sum_and_sort(device), "ok"; });
  for (const Dtype dtype : {float32, float16, bfloat16, int8}) {
    attempt(std::string(to_string(dtype)) + " product", [&] {
      test_product(device, dtype);
      return "ok, " + product_speed(device, dtype);
    });
  }
  attempt("memory", [&] { return memory_speed(device); });
  return failures;
}

void list(const std::function<void(const Device&)>& after_each) {
  const Device automatic = device("auto");
  for (const Device& each : devices()) {
    row(each.name(), each.description() + (each == automatic ? " [auto]" : ""));
    after_each(each);
  }
  for (const auto& [name, reason] : missing_backends()) row(name, "not available: " + reason);
}

}  // namespace

void list_devices() {
  list([](const Device&) {});
}

void check_devices() {
  row("tegula", TEGULA_VERSION);
  int failures = 0;
  list([&](const Device& each) { failures += check(each); });
  if (failures > 0)
    throw Error(ErrorCode::internal, std::to_string(failures) + " tests failed; please report the lines above");
}

Device open_device(const std::string& name) {
  const Device chosen = device(name);
  if (name != "auto") return chosen;
  for (const char* better : {"cuda", "vulkan", "webgpu"}) {
    if (chosen.name().starts_with(better)) break;
    try {
      const Device other = device(better);
      if (other.target().emulated)
        std::fprintf(stderr, "auto passed over device %s: it is a GPU in software\n", other.name().c_str());
    } catch (const Error& error) {
      std::fprintf(stderr, "auto passed over %s\n", printable(error.what()).c_str());
    }
  }
  return chosen;
}

}  // namespace tegula::cli
