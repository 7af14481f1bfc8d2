#include "llm/engine/channel.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/interrupt.h"
#include "core/text.h"

namespace tegula::llm {

using Clock = std::chrono::steady_clock;

Channel::Channel(std::vector<TokenId> prompt, const std::stop_token& stop)
    : completion_{.prompt_tokens = std::move(prompt)}, on_stop_(stop, [this] { cancel(); }) {}

void Channel::send(Delivery delivery) {
  {
    const std::scoped_lock lock(mutex_);
    if (is_closed_) return;
    std::ranges::move(delivery.pieces, std::back_inserter(unread_));
    completion_.cached_tokens = delivery.figures.cached_tokens;
    completion_.prefill_tokens_per_s = delivery.figures.prefill_tokens_per_s;
    completion_.decode_tokens_per_s = delivery.figures.decode_tokens_per_s;
    stop_reason_ = delivery.stop_reason;
    error_ = delivery.error;
    is_closed_ = stop_reason_ || error_;
  }
  changed_.notify_all();
}

void Channel::cancel() {
  {
    const std::scoped_lock lock(mutex_);
    // One that was read to its end keeps its reason.
    if (!unread_.empty() || !stop_reason_) stop_reason_ = StopReason::cancelled;
    unread_.clear();
    error_ = nullptr;
    is_closed_ = true;
  }
  changed_.notify_all();
}

void Channel::wait(const std::function<void()>& step, Deadline deadline) {
  constexpr std::chrono::milliseconds between_interrupts(100);
  const auto is_ready = [this] { return is_closed_ || !unread_.empty(); };
  for (std::unique_lock lock(mutex_); !is_ready(); lock.lock()) {
    if (!step) {
      const Clock::time_point soon = Clock::now() + between_interrupts;
      if (changed_.wait_until(lock, std::min(deadline.value_or(soon), soon), is_ready)) return;
    }
    lock.unlock();
    step ? step() : check_interrupt();
    if (deadline && Clock::now() >= *deadline) return;
  }
}

Progress Channel::read(std::size_t most) {
  const std::scoped_lock lock(mutex_);
  if (unread_.empty() && error_) {
    stop_reason_ = StopReason::cancelled;
    std::rethrow_exception(std::exchange(error_, nullptr));
  }
  Progress progress;
  for (; !unread_.empty() && progress.tokens.size() < most; unread_.pop_front()) {
    const Delivery::Piece& piece = unread_.front();
    completion_.text += piece.text;
    completion_.tokens.push_back(progress.tokens.emplace_back(piece.token));
    if (piece.logprobs) completion_.logprobs.push_back(progress.logprobs.emplace_back(*piece.logprobs));
  }
  if (unread_.empty()) progress.stop_reason = stop_reason_;
  return progress;
}

std::string Channel::take_text() {
  const std::scoped_lock lock(mutex_);
  return completion_.text.substr(std::exchange(text_taken_, completion_.text.size()));
}

Completion Channel::completion() const {
  const std::scoped_lock lock(mutex_);
  Completion completion = completion_;
  completion.stop_reason = stop_reason_.value_or(StopReason::cancelled);
  return completion;
}

std::string Channel::text() const {
  const std::scoped_lock lock(mutex_);
  return completion_.text;
}

std::optional<TokenId> Generation::next_token() {
  while (true) {
    state_->channel->wait(state_->step);
    const Progress progress = state_->channel->read(1);
    if (!progress.tokens.empty()) return progress.tokens.front();
    if (progress.stop_reason) return {};
  }
}

std::optional<std::string> Generation::next() {
  do {
    if (std::string text = state_->channel->take_text(); !text.empty()) return text;
  } while (next_token());
  return {};
}

Progress Generation::read(std::optional<std::chrono::duration<double>> timeout) {
  Channel::Deadline deadline;
  if (timeout) {
    require(timeout->count() >= 0, "the timeout must be 0 or more, not ", timeout->count());
    // The clock cannot count much further.
    const std::chrono::duration<double> longest = std::chrono::years(100);
    deadline = Clock::now() + std::chrono::duration_cast<Clock::duration>(std::min(*timeout, longest));
  }
  state_->channel->wait(state_->step, deadline);
  Progress progress = state_->channel->read(std::numeric_limits<std::size_t>::max());
  progress.text = state_->channel->take_text();
  return progress;
}

Completion Generation::finish() {
  while (next_token()) {
  }
  return state_->channel->completion();
}

void Generation::cancel() { state_->channel->cancel(); }

std::string_view to_string(StopReason reason) {
  switch (reason) {
    case StopReason::eos: return "eos";
    case StopReason::max_tokens: return "max_tokens";
    case StopReason::context_full: return "context_full";
    case StopReason::stop_string: return "stop_string";
    case StopReason::cancelled: break;
  }
  return "cancelled";
}

}  // namespace tegula::llm
