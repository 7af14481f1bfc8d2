// Runs kernels on the CPU, directly on a test's own vectors.
#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "core/extent.h"
#include "device/device.h"
#include "lang/trace.h"

namespace tegula::test {

class Cpu {
 public:
  explicit Cpu(const DeviceOptions& options = {}) : device_(backend::open_cpu(options)) {}

  template <class T>
  lang::Operand bind(std::vector<T>& elements, Dtype dtype, const Shape& shape) {
    bindings_.push_back({device_->borrow(elements.data(), {}), 0, 0, std::ssize(elements) * itemsize(dtype)});
    return {static_cast<int>(bindings_.size()) - 1, dtype, shape, row_major_strides(shape)};
  }

  void run(const Grid& grid, const std::function<void()>& body) {
    const lang::Call call = lang::trace("test", device_->identity().target, [&] {
      body();
      return grid;
    });
    backend::Launch launch{device_->compile(call.kernel), grid, {}, call.scalars};
    for (const lang::Operand& operand : call.buffers) launch.buffers.push_back(bindings_[operand.slot]);
    device_->run({&launch, 1});
    for (const backend::FailedLaunch& failure : device_->take_failures()) throw Error(failure.error);
  }

 private:
  std::shared_ptr<backend::Device> device_;
  std::vector<backend::Binding> bindings_;
};

}  // namespace tegula::test
