// A loaded kernel, and a launch of it as the driver takes one.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "codegen/thread_ir.h"
#include "device/cuda/stream.h"
#include "device/device.h"

namespace tegula::cuda {

/// Where the checks of a kernel report.
struct CheckSite {
  CUdeviceptr reports = 0;
  std::uint32_t first_code = 0;
};

class Kernel final : public backend::Executable {
 public:
  /// `image` is the cubin of `program`.
  Kernel(std::shared_ptr<const Stream> stream, codegen::Program program, const std::string& image, int multiprocessors,
         CheckSite checks);
  ~Kernel() override;

  static const Kernel& of(const backend::Launch& launch) { return static_cast<const Kernel&>(*launch.kernel); }

  bool has_checks() const { return !program_.checks.empty(); }

 private:
  friend class Call;

  std::shared_ptr<const Stream> stream_;
  codegen::Program program_;  // Without its body.
  CheckSite checks_;
  Owned<CUmodule, &Driver::cuModuleUnload> module_;
  CUfunction function_ = nullptr;
  std::int64_t max_blocks_ = INT32_MAX;
};

/// The arguments of a launch, in the order that `print_cuda` gives. Its members need a `Scope`.
class Call {
 public:
  /// Takes the arguments of `launch`, whose grid is not empty, and says whether they differ from those it had.
  bool assign(const backend::Launch& launch);

  /// They point into this object.
  const CUDA_KERNEL_NODE_PARAMS& parameters() const { return parameters_; }
  bool starts_early() const { return starts_early_; }
  void enqueue(const Stream& stream) const;

 private:
  std::vector<CUtensorMap> maps_;
  std::vector<std::uint64_t> words_;  // One for each other argument. One of 4 bytes is its word's first half.
  std::vector<void*> pointers_;
  CUDA_KERNEL_NODE_PARAMS parameters_{};
  bool starts_early_ = false;
};

}  // namespace tegula::cuda
