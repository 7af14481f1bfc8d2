#include "device/harness.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "codegen/spirv/spirv.h"
#include "device/cuda/compiler.h"
#include "device/valid_spirv.h"
#include "interpreter/device.h"

namespace tegula::lang::test {
namespace {

/// Bytes before and after each array, which no kernel may change. As floats they are NaN, so stray reads show too.
constexpr std::int64_t guard_bytes = 256;
constexpr std::byte guard{0xff};

void for_each_position(Shape shape, const std::function<void(At)>& visit) {
  shape.resize(4, 1);
  for (int i = 0; i < shape[0]; ++i) {
    for (int j = 0; j < shape[1]; ++j) {
      for (int k = 0; k < shape[2]; ++k) {
        for (int l = 0; l < shape[3]; ++l) visit({i, j, k, l});
      }
    }
  }
}

std::byte* address(const Array& array, At at) {
  const std::array position{at.i, at.j, at.k, at.l};
  std::int64_t element = array.offset;
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis) element += position[axis] * array.strides[axis];
  return &array.memory->at(element * itemsize(array.dtype));
}

backend::Binding binding_of(const Operand& operand, std::shared_ptr<backend::Buffer> buffer) {
  const std::int64_t size = itemsize(operand.dtype);
  const std::int64_t origin = operand.offset * size;
  backend::Binding binding{std::move(buffer), origin, origin, origin};
  if (element_count(operand.shape) == 0) return binding;
  binding.end += size;
  for (std::size_t axis = 0; axis < operand.shape.size(); ++axis) {
    const std::int64_t reach = (operand.shape[axis] - 1) * operand.strides[axis] * size;
    (reach < 0 ? binding.begin : binding.end) += reach;
  }
  return binding;
}

bool agrees(std::uint64_t got, std::uint64_t want, Dtype dtype, Tolerance tolerance) {
  if (!is_floating(dtype)) return got == want;
  const auto a = from_bits(got, dtype).to<double>();
  const auto b = from_bits(want, dtype).to<double>();
  if (!std::isfinite(b)) return std::isnan(b) ? std::isnan(a) : a == b;
  return std::abs(a - b) <= tolerance.relative * std::abs(b) + tolerance.absolute;
}

std::string show(std::uint64_t bits, Dtype dtype) {
  const Scalar value = from_bits(bits, dtype);
  return is_floating(dtype) ? str(value.to<double>()) : dtype == uint64 ? str(bits) : str(value.to<std::int64_t>());
}

bool is_cuda(const Variant& variant) { return std::string_view(variant.device) == "cuda"; }

cuda::Architecture architecture_of(const Variant& variant) { return {variant.baseline ? 80 : 90, variant.baseline}; }

}  // namespace

Formula noise(int seed, int limit) {
  return [=](At at) {
    std::uint64_t state = seed;
    for (const int word : {at.i, at.j, at.k, at.l}) {
      state = (state + static_cast<std::uint64_t>(word) + 1) * 0x9e3779b97f4a7c15;
      state ^= state >> 31;
    }
    return static_cast<int>(state % static_cast<std::uint64_t>(2 * limit + 1)) - limit;
  };
}

std::uint64_t Array::bits(At at) const {
  std::uint64_t bits = 0;
  std::memcpy(&bits, address(*this, at), itemsize(dtype));
  return bits;
}

double Array::operator()(int i, int j, int k, int l) const { return from_bits(bits({i, j, k, l}), dtype).to<double>(); }

Array Array::strided(Shape new_shape, Strides new_strides, std::int64_t first) const {
  return {{slot, dtype, std::move(new_shape), std::move(new_strides), offset + first}, memory};
}

Tolerance tolerance_of(Dtype dtype) {
  switch (dtype) {
    case float16: return {2e-3, 6.2e-5};
    case bfloat16: return {1e-2, 1.2e-38};
    case float32: return {1e-5, 1.2e-38};
    case float64: return {1e-12, 2.3e-308};
    default: return {};
  }
}

void PrintTo(const Variant& variant, std::ostream* out) { *out << variant.name; }

void Kernel::SetUp() {
  const Variant& variant = GetParam();
  try {
    if (variant.gpu == nullptr || is_cuda(variant)) {
      device_ = device(variant.device, {.cache_folder = "", .baseline = variant.baseline}).backend();
    }
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unavailable) throw;
    if (variant.gpu == nullptr) GTEST_SKIP() << error.what();
  }
  interpreted_ = !device_;
  if (interpreted_) device_ = interpreter::open(variant.name, variant.gpu());
  target_ = device_->identity().target;
}

std::vector<Dtype> Kernel::supported(std::vector<Dtype> dtypes) const {
  if (dtypes.empty()) {
    dtypes = {bool_, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16, bfloat16, float32, float64};
  }
  if (!target_.has_float64) std::erase(dtypes, float64);
  return dtypes;
}

Array Kernel::array(Dtype dtype, const Shape& shape, const Formula& formula) {
  const std::int64_t bytes = element_count(shape) * itemsize(dtype);
  Array array{{static_cast<int>(slots_.size()), dtype, shape, row_major_strides(shape), guard_bytes / itemsize(dtype)},
              std::make_shared<std::vector<std::byte>>(bytes + 2 * guard_bytes, guard)};
  slots_.push_back(array.memory);
  for_each_position(shape, [&](At at) {
    const std::uint64_t bits = to_bits(formula(at), dtype);
    std::memcpy(address(array, at), &bits, itemsize(dtype));
  });
  return array;
}

Array Kernel::blank(Dtype dtype, const Shape& shape) {
  return array(dtype, shape, [](At) { return untouched; });
}

void Kernel::execute(const Call& call) {
  std::map<int, std::shared_ptr<backend::Buffer>> buffers;
  backend::Launch launch{device_->compile(call.kernel), call.grid, {}, call.scalars};
  for (const Operand& operand : call.buffers) {
    std::shared_ptr<backend::Buffer>& buffer = buffers[operand.slot];
    if (!buffer) {
      buffer = device_->allocate(round_up(std::ssize(*slots_[operand.slot]), guard_bytes));
      device_->upload(*buffer, 0, *slots_[operand.slot]);
    }
    launch.buffers.push_back(binding_of(operand, buffer));
  }
  device_->run({&launch, 1});
  device_->synchronize();
  for (const backend::FailedLaunch& failure : device_->take_failures()) throw Error(failure.error);
  for (const auto& [slot, buffer] : buffers) {
    const std::span<std::byte> memory = *slots_[slot];
    device_->download(*buffer, 0, memory);
    EXPECT_EQ(std::ranges::count(memory.first(guard_bytes), guard), guard_bytes) << "a write before array " << slot;
    EXPECT_EQ(std::ranges::count(memory.last(guard_bytes), guard), guard_bytes) << "a write after array " << slot;
  }
}

void Kernel::run(Grid grid, const std::function<void()>& body) {
  const Call call = trace("test", target_, [&] {
    body();
    return grid;
  });
  try {
    if (interpreted_ && is_cuda(GetParam())) {
      EXPECT_FALSE(cuda::compile(call.kernel, architecture_of(GetParam())).image.empty());
    }
    if (std::string_view(GetParam().device) == "vulkan") {
      ASSERT_TRUE(is_valid_spirv(codegen::compile_spirv(call.kernel, target_).words)) << to_string(call.kernel);
    }
    execute(call);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::out_of_range) throw;
    ADD_FAILURE() << error.what() << "\nin\n" << to_string(call.kernel);
  }
}

void Kernel::run_failing(Grid grid, const std::function<void()>& body, const std::string& message) {
  try {
    run(grid, body);
    ADD_FAILURE() << "no error was raised";
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::out_of_range);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, message, error.what());
  }
}

void Kernel::expect(const Array& got, const Formula& want, Tolerance tolerance, Where where) const {
  std::int64_t wrong = 0;
  std::string examples;
  for_each_position(got.shape, [&](At at) {
    const std::uint64_t wanted = to_bits(want(at), got.dtype);
    if (agrees(got.bits(at), wanted, got.dtype, tolerance) || ++wrong > 6) return;
    Shape position{at.i, at.j, at.k, at.l};
    position.resize(got.shape.size());
    examples += str("\n  at ", position, ": ", show(got.bits(at), got.dtype), " instead of ", show(wanted, got.dtype));
  });
  if (wrong == 0) return;
  ADD_FAILURE_AT(where.file_name(), static_cast<int>(where.line()))
      << str(wrong, " elements of ", got.dtype, got.shape, " are wrong", examples);
}

INSTANTIATE_TEST_SUITE_P(, Kernel,
                         testing::Values(Variant{"cpu", "cpu", false}, Variant{"webgpu", "webgpu", false},
                                         Variant{"webgpu_baseline", "webgpu", true}, Variant{"vulkan", "vulkan", false},
                                         Variant{"vulkan_baseline", "vulkan", true},
                                         Variant{"cuda", "cuda", false, interpreter::hopper},
                                         Variant{"cuda_baseline", "cuda", true, interpreter::ampere},
                                         Variant{"webgpu_card", "webgpu", false, interpreter::webgpu_card},
                                         Variant{"subgroups_of_16", "", false, interpreter::subgroups_of_16},
                                         Variant{"subgroups_of_64", "", false, interpreter::subgroups_of_64},
                                         Variant{"rdna3", "vulkan", false, interpreter::rdna3}),
                         testing::PrintToStringParamName());

}  // namespace tegula::lang::test
