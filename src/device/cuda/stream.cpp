#include "device/cuda/stream.h"

#include <thread>

#include "core/interrupt.h"

namespace tegula::cuda {

Stream::Scope::~Scope() {
  CUcontext popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent(&popped);
}

Stream::Stream(CUdevice card) : card_(card) {
  check(driver().cuDevicePrimaryCtxRetain(&context_, card), "opening the device");
  const CUresult result = [&] {
    const Scope scope(*this);
    // Such a stream takes turns with the default one, so a library that works there cannot overwrite memory that we
    // have borrowed and still read, nor we memory that it reads.
    return driver().cuStreamCreate(&handle_, CU_STREAM_DEFAULT);
  }();
  if (result != CUDA_SUCCESS) driver().cuDevicePrimaryCtxRelease(card);
  check(result, "creating a stream");
}

Stream::~Stream() {
  {
    const Scope scope(*this);
    driver().cuStreamDestroy(handle_);
  }
  driver().cuDevicePrimaryCtxRelease(card_);
}

Event Stream::mark(CUevent_flags flags) const {
  CUevent handle = nullptr;
  check(driver().cuEventCreate(&handle, flags), "creating an event");
  Event event(handle);
  check(driver().cuEventRecord(handle, handle_), "recording an event");
  return event;
}

void Stream::wait() const {
  CUresult result = CUDA_SUCCESS;
  while ((result = driver().cuStreamQuery(handle_)) == CUDA_ERROR_NOT_READY) {
    check_interrupt();
    std::this_thread::yield();
  }
  check(result, "waiting for the device");
}

}  // namespace tegula::cuda
