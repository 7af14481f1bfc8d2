#pragma once

#include <gtest/gtest.h>

#include <atomic>
#include <functional>

#include "core/text.h"
#include "device/device.h"

namespace tegula::backend {

/// Has `capacity` bytes of make-believe memory, and compiles by calling `on_compile`.
class FakeDevice final : public Device {
 public:
  const Identity& identity() const override { return self; }

  std::shared_ptr<Buffer> allocate(std::int64_t bytes) override {
    struct Block final : Buffer {
      void* address() const override { return nullptr; }
    };
    if (held + bytes > capacity) fail(ErrorCode::out_of_memory, "full");
    held += bytes;
    ++allocations;
    return {new Block, [this, bytes](const Block* block) {
              held -= bytes;
              delete block;
            }};
  }

  std::shared_ptr<const Executable> compile(const ir::Kernel& kernel) override {
    if (on_compile) on_compile(kernel);
    return std::make_shared<Executable>();
  }

  std::shared_ptr<Buffer> borrow(void*, std::shared_ptr<void>) override { return nullptr; }
  void upload(Buffer&, std::int64_t, std::span<const std::byte>) override {}
  void download(const Buffer&, std::int64_t, std::span<std::byte>) override {}
  void run(std::span<const Launch>) override {}
  std::unique_ptr<Recording> record() override { return nullptr; }
  void synchronize() override {}
  std::vector<FailedLaunch> take_failures() override { return {}; }
  double time(const std::function<void()>&) override { return 0; }

  Identity self{.name = "fake"};
  std::int64_t capacity = INT64_MAX;
  std::atomic<std::int64_t> held = 0;
  std::atomic<int> allocations = 0;
  std::function<void(const ir::Kernel&)> on_compile;
};

/// The error that `action` must throw.
inline Error error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  ADD_FAILURE() << "nothing was thrown";
  return {ErrorCode::internal, ""};
}

}  // namespace tegula::backend
