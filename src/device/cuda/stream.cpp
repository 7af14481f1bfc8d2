#include "device/cuda/stream.h"

namespace tegula::cuda {

Stream::Scope::~Scope() {
  CUcontext popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent(&popped);
}

Stream::Stream(CUdevice card) : card_(card) {
  check(driver().cuDevicePrimaryCtxRetain(&context_, card), "opening the device");
  const CUresult result = [&] {
    const Scope scope(*this);
    return driver().cuStreamCreate(&handle_, CU_STREAM_NON_BLOCKING);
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

void Stream::wait() const { check(driver().cuStreamSynchronize(handle_), "waiting for the device"); }

}  // namespace tegula::cuda
