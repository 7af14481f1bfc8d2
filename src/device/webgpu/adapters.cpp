#include "device/webgpu/adapters.h"

#include <algorithm>
#include <vector>

#include "core/process.h"
#include "core/text.h"
#include "device/device.h"

namespace tegula::backend {
namespace webgpu {
namespace {

Adapter describe(WGPUAdapter handle) {
  WGPUAdapterInfo info{};
  wgpuAdapterGetInfo(handle, &info);
  Adapter adapter{.handle = Owned<WGPUAdapter>(handle),
                  .type = info.adapterType,
                  .vendor = info.vendorID,
                  .name = std::string(from_wgpu(info.device)),
                  .driver = std::string(from_wgpu(info.description))};
  wgpuAdapterInfoFreeMembers(info);
  return adapter;
}

bool is_better(const Adapter& a, const Adapter& b) {
  if (a.is_software() != b.is_software()) return b.is_software();
  // Old software drivers are faulty, and a driver's name starts with its version.
  return a.is_software() ? a.driver > b.driver : a.type < b.type;
}

std::vector<Adapter> enumerate() {
  fork_guard.require_unforked();
  skip_exit_handlers_after_fork();
  // Without the first, a machine that lacks Vulkan gets OpenGL. Any flag at all turns off the default validation.
  const WGPUInstanceExtras extras{.chain = {.sType = static_cast<WGPUSType>(WGPUSType_InstanceExtras)},
                                  .backends = WGPUInstanceBackend_Primary,
                                  .flags = WGPUInstanceFlag_DiscardHalLabels};
  const WGPUInstanceDescriptor descriptor{.nextInChain = &extras.chain};
  const Owned<WGPUInstance> instance(wgpuCreateInstance(&descriptor));
  if (!instance) return {};

  const WGPUInstanceEnumerateAdapterOptions options{.backends = WGPUInstanceBackend_Primary};
  std::vector<WGPUAdapter> handles(wgpuInstanceEnumerateAdapters(instance.get(), &options, nullptr));
  if (!handles.empty()) handles.resize(wgpuInstanceEnumerateAdapters(instance.get(), &options, handles.data()));
  std::vector<Adapter> found;
  found.reserve(handles.size());
  for (WGPUAdapter handle : handles) found.push_back(describe(handle));
  std::ranges::stable_sort(found, is_better);
  return found;
}

}  // namespace

std::span<const Adapter> adapters() {
  // Never destroyed: at exit a driver may be gone already.
  static const auto* const all = new std::vector<Adapter>(enumerate());
  return *all;
}

}  // namespace webgpu

int count_webgpu_devices() {
  const auto count = static_cast<int>(webgpu::adapters().size());
  if (count == 0) {
    fail(ErrorCode::unavailable,
         "no Vulkan, Metal or Direct3D 12 adapter was found; on Linux install the Vulkan loader and the GPU's driver "
         "(on Debian and Ubuntu: libvulkan1, and mesa-vulkan-drivers or NVIDIA's own)");
  }
  return count;
}

}  // namespace tegula::backend
