// How a generation's tokens get from the scheduler to whoever reads them.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "tegula/llm.h"

namespace tegula::llm {

struct Delivery {
  struct Piece {
    TokenId token = 0;
    std::string text;
    std::optional<Logprobs> logprobs;
  };
  /// As in `Completion`.
  struct Figures {
    std::int64_t cached_tokens = 0;
    double prefill_tokens_per_s = 0, decode_tokens_per_s = 0;
  };

  std::vector<Piece> pieces;
  Figures figures;
  /// Either says that nothing follows.
  std::optional<StopReason> stop_reason;
  std::exception_ptr error;
};

/// Any thread may use it. What was sent counts only once it is read, so cancelling drops the rest.
class Channel {
 public:
  using Deadline = std::optional<std::chrono::steady_clock::time_point>;

  Channel(std::vector<TokenId> prompt, const std::stop_token& stop);

  void send(Delivery delivery);
  void cancel();
  /// Whether nothing more is wanted, or is to come.
  bool is_closed() const { return is_closed_; }

  /// Waits until there is something to read. If there is a `step`, it calls that rather than sleeps.
  void wait(const std::function<void()>& step, Deadline deadline = {});
  /// Reads up to so many tokens. If the next thing is an error, throws that, once.
  Progress read(std::size_t most);
  /// The text of the tokens that were read, as far as this has not given it before.
  std::string take_text();
  Completion completion() const;
  /// All that was read.
  std::string text() const;

 private:
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Delivery::Piece> unread_;
  std::optional<StopReason> stop_reason_;
  std::exception_ptr error_;
  std::atomic<bool> is_closed_ = false;
  Completion completion_;
  std::size_t text_taken_ = 0;
  // Last, since it may be called at once.
  std::stop_callback<std::function<void()>> on_stop_;
};

struct Generation::State {
  State(std::shared_ptr<Channel> from, std::shared_ptr<void> kept, std::function<void()> one_step = {})
      : channel(std::move(from)), source(std::move(kept)), step(std::move(one_step)) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { channel->cancel(); }

  std::shared_ptr<Channel> channel;
  std::shared_ptr<void> source;  ///< Keeps the engine or the session alive.
  std::function<void()> step;    ///< If no other thread runs the steps.
};

}  // namespace tegula::llm
