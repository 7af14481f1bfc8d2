// Takes the place of the CUDA back end in the interpreted copy of the Python package.
#include <array>

#include "core/text.h"
#include "interpreter/device.h"

namespace tegula::backend {
namespace {

constexpr std::array gpus{interpreter::hopper,      interpreter::subgroups_of_16, interpreter::subgroups_of_64,
                          interpreter::webgpu_card, interpreter::vulkan_card,     interpreter::rdna3};

}  // namespace

int count_cuda_devices() { return gpus.size(); }

std::shared_ptr<Device> open_cuda(int index, const DeviceOptions& options) {
  return interpreter::open(str("cuda:", index), index == 0 && options.baseline ? interpreter::ampere() : gpus[index](),
                           options);
}

}  // namespace tegula::backend
