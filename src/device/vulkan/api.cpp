#include "device/vulkan/api.h"

#include <array>
#include <string>

#include "core/process.h"
#include "core/shared_library.h"
#include "core/text.h"

namespace tegula::backend::vulkan {
namespace {

constexpr const char* advice =
    "install the Vulkan loader and the GPU's driver (on Debian and Ubuntu: libvulkan1, and mesa-vulkan-drivers or "
    "NVIDIA's own)";

Api start() {
  fork_guard.require_unforked();
  Api api;
  try {
    SharedLibrary(std::array<std::string, 3>{"libvulkan.so.1", "vulkan-1.dll", "libvulkan.1.dylib"})
        .bind(api.GetInstanceProcAddr, "vkGetInstanceProcAddr");
  } catch (const Error&) {
    fail(ErrorCode::unavailable, "the Vulkan loader was not found; ", advice);
  }
  skip_exit_handlers_after_fork();
  const VkApplicationInfo application{
      .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "Tegula", .apiVersion = VK_API_VERSION_1_3};
  const VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
  const auto create = reinterpret_cast<PFN_vkCreateInstance>(api.GetInstanceProcAddr(nullptr, "vkCreateInstance"));
  if (create(&info, nullptr, &api.instance) != VK_SUCCESS)
    fail(ErrorCode::unavailable, "no driver was found; ", advice);
#define TEGULA_BIND(name) api.name = reinterpret_cast<PFN_vk##name>(api.GetInstanceProcAddr(api.instance, "vk" #name));
  TEGULA_VULKAN_FUNCTIONS(TEGULA_BIND)
#undef TEGULA_BIND
  if (api.WaitSemaphores == nullptr) fail(ErrorCode::unavailable, "the Vulkan loader is too old; ", advice);
  return api;
}

}  // namespace

const Api& vk() {
  static const Api api = start();  // The instance is never destroyed: at exit a driver may be gone already.
  return api;
}

}  // namespace tegula::backend::vulkan
