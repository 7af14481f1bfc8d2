#include "device/cuda/memory.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "core/extent.h"
#include "core/text.h"

namespace tegula::cuda {
namespace {

class Allocation final : public backend::Buffer {
 public:
  Allocation(std::shared_ptr<const Stream> stream, std::int64_t bytes) : stream_(std::move(stream)) {
    const Stream::Scope scope(*stream_);
    const auto size = static_cast<std::size_t>(std::max<std::int64_t>(bytes, 1));
    check(driver().cuMemAlloc(&address_, size), str("allocating ", bytes, " bytes"));
  }

  ~Allocation() override {
    const Stream::Scope scope(*stream_);
    stream_->drain();
    driver().cuMemFree(address_);
  }

  void* address() const override { return reinterpret_cast<void*>(address_); }  // NOLINT(performance-no-int-to-ptr)

 private:
  std::shared_ptr<const Stream> stream_;
  CUdeviceptr address_ = 0;
};

}  // namespace

std::shared_ptr<backend::Buffer> allocate(std::shared_ptr<const Stream> stream, std::int64_t bytes) {
  return std::make_shared<Allocation>(std::move(stream), bytes);
}

class Loans::Borrowed final : public backend::Buffer {
 public:
  Borrowed(std::shared_ptr<Loans> loans, void* address, std::shared_ptr<void> owner)
      : loans_(std::move(loans)), address_(address), owner_(std::move(owner)) {}
  ~Borrowed() override {
    if (owner_) loans_->end(std::move(owner_));
  }

  void* address() const override { return address_; }

 private:
  std::shared_ptr<Loans> loans_;
  void* address_;
  std::shared_ptr<void> owner_;
};

Loans::~Loans() {
  const Stream::Scope scope(*stream_);
  stream_->drain();
}

std::shared_ptr<backend::Buffer> Loans::borrow(void* address, std::shared_ptr<void> owner) {
  settle();
  return std::make_shared<Borrowed>(shared_from_this(), address, std::move(owner));
}

void Loans::end(std::shared_ptr<void> owner) noexcept {
  const Stream::Scope scope(*stream_);
  try {
    const std::scoped_lock lock(mutex_);
    Event done = stream_->mark();
    ending_.emplace_back(std::move(done), std::move(owner));
  } catch (const std::exception&) {
    stream_->drain();
  }
}

void Loans::settle() {
  std::vector<Ending> ended;  // Destroyed after the lock.
  const std::scoped_lock lock(mutex_);
  if (ending_.empty()) return;
  const Stream::Scope scope(*stream_);
  while (!ending_.empty() && driver().cuEventQuery(ending_.front().done.get()) != CUDA_ERROR_NOT_READY) {
    ending_.front().done.reset();
    ended.push_back(std::move(ending_.front()));
    ending_.pop_front();
  }
}

PinnedMemory allocate_pinned(std::size_t bytes) {
  void* memory = nullptr;
  check(driver().cuMemAllocHost(&memory, bytes), "pinning host memory");
  return PinnedMemory(static_cast<std::byte*>(memory));
}

void Uploader::upload(const Stream& stream, CUdeviceptr destination, std::span<const std::byte> bytes) {
  constexpr std::int64_t alignment = 64;
  const std::scoped_lock lock(mutex_);
  while (!bytes.empty()) {
    if (used_ == segment_bytes) {
      emptied_[segment_] = stream.mark();
      const std::size_t next = (segment_ + 1) % segment_count;
      if (emptied_[next]) check(driver().cuEventSynchronize(emptied_[next].get()), "waiting for an upload");
      segment_ = next;
      used_ = 0;
    }
    const std::size_t size = std::min(bytes.size(), segment_bytes - used_);
    std::byte* staged = ring_.get() + segment_ * segment_bytes + used_;
    std::memcpy(staged, bytes.data(), size);
    check(driver().cuMemcpyHtoDAsync(destination, staged, size, stream.handle()), "copying to the device");
    used_ += round_up(static_cast<std::int64_t>(size), alignment);
    destination += size;
    bytes = bytes.subspan(size);
  }
}

}  // namespace tegula::cuda
