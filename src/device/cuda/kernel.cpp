#include "device/cuda/kernel.h"

#include <algorithm>
#include <array>
#include <utility>

#include "codegen/codegen.h"
#include "core/bits.h"
#include "core/extent.h"
#include "core/text.h"
#include "device/cuda/memory.h"

namespace tegula::cuda {
namespace {

static_assert(std::endian::native == std::endian::little);

int shared_bytes(const codegen::Program& program) { return static_cast<int>(program.shared_bytes[codegen::vectors]); }

CUtensorMapDataType element_type(Dtype dtype) {
  switch (dtype) {
    case bool_:
    case int8:
    case float8_e4m3fn:
    case float8_e5m2:
    case uint8: return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    case int16:
    case uint16: return CU_TENSOR_MAP_DATA_TYPE_UINT16;
    case int32: return CU_TENSOR_MAP_DATA_TYPE_INT32;
    case uint32: return CU_TENSOR_MAP_DATA_TYPE_UINT32;
    case int64: return CU_TENSOR_MAP_DATA_TYPE_INT64;
    case uint64: return CU_TENSOR_MAP_DATA_TYPE_UINT64;
    case float16: return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
    case bfloat16: return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
    case float32: return CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
    case float64: break;
  }
  return CU_TENSOR_MAP_DATA_TYPE_FLOAT64;
}

CUtensorMapSwizzle swizzle(int bytes) {
  switch (bytes) {
    case 32: return CU_TENSOR_MAP_SWIZZLE_32B;
    case 64: return CU_TENSOR_MAP_SWIZZLE_64B;
    case 128: return CU_TENSOR_MAP_SWIZZLE_128B;
    default: return CU_TENSOR_MAP_SWIZZLE_NONE;
  }
}

/// `spare` is any valid address: it stands in for that of an empty array, which is never read and may be null.
void encode(CUtensorMap& encoded, const codegen::TensorMap& map, const codegen::Program& program,
            const backend::Launch& launch, CUdeviceptr spare) {
  constexpr std::size_t max_axes = 5;
  constexpr std::int64_t stride_unit = 16;
  const std::size_t rank = map.axes.size();
  if (rank > max_axes) fail(ErrorCode::internal, "a tensor map has ", rank, " axes");
  const auto value = [&](const codegen::LaunchValue& known) {
    if (known.parameter < 0) return known.constant;
    return from_bits(launch.scalars[known.parameter], program.scalars[known.parameter]).to<std::int64_t>();
  };

  const bool empty = std::ranges::any_of(map.axes, [&](const auto& axis) { return value(axis.size) <= 0; });
  std::array<std::int64_t, max_axes> sizes{};
  std::array<std::int64_t, max_axes> strides{};
  std::array<cuuint32_t, max_axes> box{};
  std::int64_t spanned = itemsize(map.dtype);
  for (std::size_t i = 0; i < rank; ++i) {
    const codegen::TensorMap::Axis& axis = map.axes[i];
    sizes[i] = empty ? 1 : value(axis.size);
    box[i] = axis.box;
    // The stride of an axis of size 1 means nothing and may be anything, but the driver checks it all the same.
    if (i == 0) {
      strides[i] = spanned;
    } else {
      strides[i] = sizes[i] == 1 ? round_up(spanned, stride_unit) : value(axis.stride) * itemsize(map.dtype);
    }
    spanned = std::max(spanned, strides[i] * sizes[i]);
  }

  const backend::Binding& binding = launch.buffers[map.buffer];
  const CUdeviceptr origin = empty ? spare : address_of(*binding.buffer, binding.origin);
  const std::array<cuuint32_t, max_axes> steps{1, 1, 1, 1, 1};
  const CUresult result = driver().cuTensorMapEncodeTiled(
      &encoded, element_type(map.dtype), static_cast<cuuint32_t>(rank),
      reinterpret_cast<void*>(origin),  // NOLINT(performance-no-int-to-ptr)
      reinterpret_cast<const cuuint64_t*>(sizes.data()), reinterpret_cast<const cuuint64_t*>(strides.data() + 1),
      box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle(map.swizzle_bytes),
      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result == CUDA_SUCCESS) return;
  check(result, str("describing sizes ", Shape(sizes.begin(), sizes.begin() + rank), " and byte strides ",
                    Shape(strides.begin(), strides.begin() + rank), " at ", origin, " in boxes of ",
                    Shape(box.begin(), box.begin() + rank)));
}

/// A cluster's blocks share a group of multiprocessors, so some of those may be left over.
int resident_in_clusters(CUfunction function, const codegen::Program& program) {
  const CUlaunchConfig config{.gridDimX = static_cast<unsigned>(program.cluster),
                              .gridDimY = 1,
                              .gridDimZ = 1,
                              .blockDimX = static_cast<unsigned>(program.threads),
                              .blockDimY = 1,
                              .blockDimZ = 1,
                              .sharedMemBytes = static_cast<unsigned>(shared_bytes(program))};
  int clusters = 0;
  check(driver().cuOccupancyMaxActiveClusters(&clusters, function, &config), "finding a cluster's occupancy");
  return std::max(clusters, 1) * program.cluster;
}

std::int64_t checked_block_count(Grid grid, int cluster) {
  grid.x = round_up(grid.x, cluster);
  if (static_cast<double>(grid.x) * static_cast<double>(grid.y) * static_cast<double>(grid.z) > INT32_MAX) {
    fail(ErrorCode::unsupported, "a grid of ", Shape{grid.x, grid.y, grid.z}, " has more than ", INT32_MAX, " blocks");
  }
  return block_count(grid);
}

}  // namespace

Kernel::Kernel(std::shared_ptr<const Stream> stream, codegen::Program program, const std::string& image,
               int multiprocessors, CheckSite checks)
    : stream_(std::move(stream)), program_(std::move(program)), checks_(checks) {
  program_.body = codegen::Block();
  program_.dtypes = std::vector<Dtype>();

  const Stream::Scope scope(*stream_);
  CUmodule handle = nullptr;
  check(driver().cuModuleLoadData(&handle, image.data()), "loading a kernel");
  decltype(module_) loaded(handle);  // So that a failure unloads it within the scope.
  check(driver().cuModuleGetFunction(&function_, handle, "kernel"), "finding a kernel");
  const int shared = shared_bytes(program_);
  check(driver().cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared),
        str("asking for ", shared, " bytes of shared memory"));

  int resident = 0;
  check(driver().cuOccupancyMaxActiveBlocksPerMultiprocessor(&resident, function_, program_.threads, shared),
        "finding a kernel's occupancy");
  if (resident == 0) {
    fail(ErrorCode::unsupported, "a block of ", program_.threads, " threads with ", shared,
         " bytes of shared memory does not fit on this card");
  }
  if (program_.persistent) {
    max_blocks_ = program_.cluster > 1 ? resident_in_clusters(function_, program_) : resident * multiprocessors;
  }
  module_ = std::move(loaded);
}

Kernel::~Kernel() {
  const Stream::Scope scope(*stream_);
  stream_->drain();
  module_.reset();
}

bool Call::assign(const backend::Launch& launch) {
  const Kernel& kernel = Kernel::of(launch);
  const codegen::Program& program = kernel.program_;
  if (launch.buffers.size() != program.buffers.size() || launch.scalars.size() != program.scalars.size()) {
    fail(ErrorCode::internal, "a launch does not match its kernel's parameters");
  }

  bool changed = parameters_.func != kernel.function_;
  words_.resize(launch.buffers.size() + launch.scalars.size() + 3 + (kernel.has_checks() ? 2 : 0));
  auto next = words_.begin();
  const auto put = [&](std::uint64_t word) { changed |= std::exchange(*next++, word) != word; };
  for (const backend::Binding& binding : launch.buffers) put(address_of(*binding.buffer, binding.origin));
  for (const std::uint64_t bits : launch.scalars) put(bits);
  for (const std::int64_t extent : {launch.grid.x, launch.grid.y, launch.grid.z}) put(extent);
  if (kernel.has_checks()) {
    put(kernel.checks_.reports + launch.report * sizeof(codegen::CheckReport));
    put(kernel.checks_.first_code);
  }
  if (!changed) return false;

  parameters_ = {};
  starts_early_ = program.starts_early;
  maps_.resize(program.tensor_maps.size());
  pointers_.clear();
  for (std::size_t i = 0; i < maps_.size(); ++i) {
    encode(maps_[i], program.tensor_maps[i], program, launch, kernel.checks_.reports);
    pointers_.push_back(&maps_[i]);
  }
  for (std::uint64_t& word : words_) pointers_.push_back(&word);
  parameters_ = {.func = kernel.function_,
                 .gridDimX = static_cast<unsigned>(
                     std::min(checked_block_count(launch.grid, program.cluster), kernel.max_blocks_)),
                 .gridDimY = 1,
                 .gridDimZ = 1,
                 .blockDimX = static_cast<unsigned>(program.threads),
                 .blockDimY = 1,
                 .blockDimZ = 1,
                 .sharedMemBytes = static_cast<unsigned>(shared_bytes(program)),
                 .kernelParams = pointers_.data()};
  return true;
}

void Call::enqueue(const Stream& stream) const {
  CUlaunchAttribute early{.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  early.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{.gridDimX = parameters_.gridDimX,
                              .gridDimY = 1,
                              .gridDimZ = 1,
                              .blockDimX = parameters_.blockDimX,
                              .blockDimY = 1,
                              .blockDimZ = 1,
                              .sharedMemBytes = parameters_.sharedMemBytes,
                              .hStream = stream.handle(),
                              .attrs = &early,
                              .numAttrs = starts_early_ ? 1U : 0U};
  check(driver().cuLaunchKernelEx(&config, parameters_.func, parameters_.kernelParams, nullptr), "launching a kernel");
}

}  // namespace tegula::cuda
