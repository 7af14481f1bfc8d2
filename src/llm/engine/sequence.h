#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "llm/engine/cache.h"
#include "llm/engine/channel.h"
#include "llm/engine/request.h"

namespace tegula::llm {

/// What a step gives where the logits are not finite. The host finds it as it reads the tokens, so no step waits.
inline constexpr TokenId no_token = -1;

/// A request under way, as the host knows it: its text, what may follow, and whether it has ended.
class Sequence {
 public:
  /// `decoder` must outlive it.
  Sequence(Request request, const Decoder& decoder);

  const Request& request() const { return request_; }
  const std::shared_ptr<Channel>& channel() const { return channel_; }
  /// The prompt and the output.
  const std::vector<TokenId>& text() const { return text_; }
  std::int64_t length() const { return std::ssize(text_); }
  /// A bit for each token that may come next, or empty if any may. The host makes it for each token.
  const std::vector<std::uint32_t>& mask() const { return mask_; }
  bool has_ended() const { return has_ended_ || channel_->is_closed(); }

  /// Adds a token, or with `no_token` fails.
  void append(TokenId token, std::optional<Logprobs> logprobs);
  void fail(std::exception_ptr error);
  /// Sends the reader what is new.
  void deliver();

  /// Whether this is the first time that it gets a lease.
  bool note_admission(std::int64_t cached_tokens);
  void note_decoding(std::int64_t steps, double seconds);

  /// While it runs.
  std::optional<Cache::Lease> lease;

 private:
  [[noreturn]] void fail_on_logits() const;
  /// Nothing if the text goes on.
  std::optional<StopReason> take(TokenId token, std::string& text);
  /// Moves from `held_` to `text` what can no longer become a stop string, and tells if it came to one.
  bool release_text(std::string& text, bool is_last);
  void update_mask();

  Request request_;
  const Decoder* decoder_;
  std::shared_ptr<Channel> channel_;
  std::vector<TokenId> text_;
  std::vector<std::uint32_t> mask_;
  std::string held_;
  bool has_ended_ = false;
  Delivery news_;

  std::optional<std::chrono::steady_clock::time_point> admitted_at_;
  std::int64_t decoded_steps_ = 0;
  double decoding_seconds_ = 0;  ///< Of all steps but the first.
};

/// Never 0.
double seconds_since(std::chrono::steady_clock::time_point start);

}  // namespace tegula::llm
