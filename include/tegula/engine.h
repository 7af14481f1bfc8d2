// Many generations at once, on one model.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "tegula/llm.h"

namespace tegula::llm {

struct EngineOptions {
  /// The most tokens of one request, prompt and output together. By default the model's `context_length`, or
  /// `cache_tokens` if that is less.
  std::optional<std::int64_t> context;
  /// The size of the KV cache that all requests share, in tokens. It must hold one whole context, and is allocated at
  /// once. By default the cache grows as it is needed, within the memory that the device has left.
  std::optional<std::int64_t> cache_tokens;
  /// The most requests that run at once.
  std::int64_t max_sequences = 64;
  /// How many more may wait for their turn.
  std::int64_t max_waiting = 1024;
};

struct EngineStats {
  std::int64_t running = 0, waiting = 0;
  /// The tokens that a page of the KV cache holds.
  std::int64_t page_tokens = 0;
  /// The pages of running requests, and all the others, of which `pages_cached` hold prefixes that may be used again.
  std::int64_t pages_used = 0, pages_free = 0, pages_cached = 0;
  /// The memory that the cache takes now.
  std::int64_t cache_nbytes = 0;

  // Totals since the engine was made.
  std::int64_t requests = 0, steps = 0;
  /// Of the requests that have started: their prompts' tokens, and those of them that were found in the cache.
  std::int64_t prompt_tokens = 0, cached_tokens = 0;
  std::int64_t generated_tokens = 0;
  /// How often a request gave up its pages to older ones. It goes on later from where it was.
  std::int64_t preemptions = 0;
};

/// Runs its requests together, on a thread of its own, whether or not they are read. A request joins the batch at the
/// next step, and shares the KV cache of any prefix that it has in common with another. One that fails harms no other.
/// Copies share all this, and any thread may use them. It lasts as long as a copy or one of its generations does.
class Engine {
 public:
  explicit Engine(Model model, const EngineOptions& options = {});

  /// Queues a request to continue `prompt`, which must not be empty and must leave room in the context for a token.
  /// Dropping the last copy of the result cancels it. If the queue is full, and only then, the error's code is
  /// `unavailable`.
  Generation generate(std::string_view prompt, const GenerateOptions& options = {}) const;
  /// The assistant's reply to what `Tokenizer::apply_chat_template` has made.
  Generation generate(const ChatPrompt& prompt, const GenerateOptions& options = {}) const;
  Generation generate(std::vector<TokenId> prompt, const GenerateOptions& options = {}) const;

  const Model& model() const;
  /// The most tokens of one request.
  std::int64_t context() const;
  /// Does not wait for the device.
  EngineStats stats() const;

 private:
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace tegula::llm
