// A card's primary context, with the one stream that all our work on it goes to.
#pragma once

#include <memory>
#include <type_traits>

#include "device/cuda/driver.h"

namespace tegula::cuda {

/// Owns a handle of the driver's, and gives it to `Destroy`, a member of `Driver`.
template <auto Destroy>
struct Destroyer {
  template <class Handle>
  void operator()(Handle handle) const {
    (driver().*Destroy)(handle);
  }
};
template <class Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Destroy>>;

using Event = Owned<CUevent, &Driver::cuEventDestroy>;

class Stream {
 public:
  /// Makes the context current on this thread while it lives, and then restores what the application had. A failure
  /// shows in the calls that follow, so destructors may use it.
  class Scope {
   public:
    explicit Scope(const Stream& stream) : pushed_(driver().cuCtxPushCurrent(stream.context_) == CUDA_SUCCESS) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    bool pushed_;
  };

  explicit Stream(CUdevice card);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  CUstream handle() const { return handle_; }

  // These need a `Scope`.

  /// An event that completes with the work enqueued so far.
  Event mark(CUevent_flags flags = CU_EVENT_DISABLE_TIMING) const;
  /// An interrupt ends it.
  void wait() const;
  /// Waits, and leaves any error for the next call to find. For destructors.
  void drain() const noexcept { driver().cuStreamSynchronize(handle_); }

 private:
  CUdevice card_;
  CUcontext context_ = nullptr;
  CUstream handle_ = nullptr;
};

}  // namespace tegula::cuda
