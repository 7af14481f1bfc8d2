// A Vulkan device of a test's own, and launches on it.
#pragma once

#include <gtest/gtest.h>

#include "device/valid_spirv.h"
#include "device/vulkan/device.h"
#include "lang/trace.h"

namespace tegula::test {

using backend::Binding;
using backend::Launch;
using backend::vulkan::Handicaps;
using backend::vulkan::VulkanDevice;

class VulkanTest : public testing::Test {
 protected:
  void SetUp() override {
    try {
      open({.baseline = true});
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unavailable) throw;
      GTEST_SKIP() << error.what();
    }
  }

  void open(DeviceOptions options, const Handicaps& handicaps = {}) {
    options.cache_folder = "";
    device = VulkanDevice::open(0, options, handicaps);
  }

  template <class T>
  Binding upload(const std::vector<T>& values) const {
    const auto bytes = std::as_bytes(std::span(values));
    Binding binding{.buffer = device->allocate(std::ssize(bytes)), .end = std::ssize(bytes)};
    device->upload(*binding.buffer, 0, bytes);
    return binding;
  }

  template <class T>
  std::vector<T> download(const Binding& binding) const {
    std::vector<T> values((binding.end - binding.begin) / sizeof(T));
    device->download(*binding.buffer, binding.begin, std::as_writable_bytes(std::span(values)));
    return values;
  }

  /// `arrays` go by their operands' slots.
  Launch prepare(const std::function<Grid()>& body, const std::vector<Binding>& arrays) const {
    const Target& target = device->identity().target;
    const lang::Call call = lang::trace("test", target, body);
    EXPECT_TRUE(lang::test::is_valid_spirv(codegen::compile_spirv(call.kernel, target, device->dialect()).words));
    Launch launch{.kernel = device->compile(call.kernel), .grid = call.grid, .scalars = call.scalars};
    for (const lang::Operand& operand : call.buffers) launch.buffers.push_back(arrays[operand.slot]);
    return launch;
  }

  std::shared_ptr<VulkanDevice> device;
};

}  // namespace tegula::test
