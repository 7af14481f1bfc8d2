#include "device/verdict.h"

#include <utility>

#include "core/text.h"

namespace tegula::backend {

void Verdict::throw_if_failed() const {
  if (settled_ && error_) fail(error_->code(), "this tensor depends on work that failed: ", error_->what());
}

std::shared_ptr<const Verdict> Referee::watch(const std::function<void()>& enqueue) {
  const std::scoped_lock lock(mutex_);
  enqueue();
  if (!open_) open_ = std::make_shared<Verdict>();
  return open_;
}

void Referee::settle(const std::function<void()>& wait) {
  const std::scoped_lock lock(mutex_);
  const std::shared_ptr<Verdict> verdict = open_ ? std::exchange(open_, nullptr) : std::make_shared<Verdict>();
  try {
    wait();
  } catch (const Error& error) {
    verdict->error_ = error;
    verdict->settled_ = true;
    prints_.flush();
    throw;
  }
  verdict->settled_ = true;
  prints_.flush();
}

}  // namespace tegula::backend
