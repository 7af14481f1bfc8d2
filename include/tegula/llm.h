// Language models, from the files that transformers saves or from GGUF. docs/models.md lists the families.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tegula/explain.h"
#include "tegula/tensor.h"
#include "tegula/tokenizer.h"

namespace tegula::llm {

struct LoadOptions {
  std::optional<Device> device;  ///< "auto" by default.
  std::optional<Dtype> dtype;    ///< float32, float16 or bfloat16. By default the checkpoint's.
                               ///< With quantised weights it is that of the activations: by default float32 on the CPU
                               ///< and bfloat16 on a GPU.
  /// The folder of a LoRA adapter, as PEFT saves it, to merge into the weights.
  std::optional<std::string> adapter;
};

/// A model's weights on a device. Copies are cheap, and threads and sessions may share it.
class Model {
 public:
  /// The float32 logits `[batch, length, vocab_size]` for integer token `ids` `[batch, length]`.
  Tensor operator()(const Tensor& ids) const;

  Device device() const;
  Dtype dtype() const;
  std::int64_t vocab_size() const;
  /// The most tokens that it was trained to see at once.
  std::int64_t context_length() const;
  /// The memory that its weights take.
  std::int64_t nbytes() const;
  /// The tokens that end a generation.
  const std::vector<TokenId>& eos_token_ids() const;

  /// Without a tokenizer, a model still works on token ids.
  bool has_tokenizer() const;
  /// If it has none, throws the reason.
  const Tokenizer& tokenizer() const;

 private:
  friend Model load(const std::string& path, const LoadOptions& options);
  friend class Session;
  struct Parts;
  explicit Model(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

/// Reads the folder or the GGUF file at `path`; `hub::resolve` gives one for a name on the hub. A LoRA adapter in
/// the folder is merged in. A setting or a weight that changes the logits and is not implemented is refused by name.
/// A model that does not fit on the device is refused before any weight is read.
Model load(const std::string& path, const LoadOptions& options = {});

/// What is left out comes from the model's generation_config.json. The sampling settings apply in this order, and mean
/// what they mean in transformers.
struct GenerateOptions {
  /// The most tokens to add. By default, as many as the context holds.
  std::optional<std::int64_t> max_tokens;
  /// Above 1, makes tokens less likely once they are in the prompt or the output.
  std::optional<double> repetition_penalty;
  /// 0 always takes the likeliest token. That is the default, unless the model asks for sampling or `top_k` or `top_p`
  /// is given.
  std::optional<double> temperature;
  /// Keeps the k likeliest tokens, or with 0 all of them.
  std::optional<std::int64_t> top_k;
  /// Keeps the fewest likeliest tokens whose probabilities add up to p.
  std::optional<double> top_p;
  /// By default a fresh one.
  std::optional<std::uint64_t> seed;
  /// Goes on past the tokens that end a text.
  bool ignore_eos = false;
  std::stop_token stop;
};

enum class StopReason : std::uint8_t { eos, max_tokens, context_full, cancelled };
std::string_view to_string(StopReason reason);

struct Completion {
  std::string text;  ///< Without special tokens, and empty if the model has no tokenizer.
  std::vector<TokenId> prompt_tokens;
  std::vector<TokenId> tokens;  ///< Those that were added, with the one that ended the text.
  StopReason stop_reason = StopReason::cancelled;
  /// How many of the prompt's tokens were in the cache already.
  std::int64_t cached_tokens = 0;
  /// The rest of the prompt, over the time to the first token.
  double prefill_tokens_per_s = 0;
  /// By the wall clock. If there are several steps the first is left out, since it may compile. 0 if there is none.
  double decode_tokens_per_s = 0;
};

/// Text that is generated as it is read: `for (const std::string& text : generation)`. It may be dropped at any point.
/// Copies share their progress.
class Generation {
 public:
  /// The next whole UTF-8 characters, or nothing at the end.
  std::optional<std::string> next();
  /// The next token, or nothing at the end. Its text is kept for `next`.
  std::optional<TokenId> next_token();
  /// Generates whatever is left.
  Completion finish();
  /// Ends it before its next token, as a stop request does. Any thread may call this.
  void cancel();

  class Iterator {
   public:
    using value_type = std::string;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(Generation& generation) : generation_(&generation) { ++*this; }
    const std::string& operator*() const { return text_; }
    Iterator& operator++() {
      text_ = generation_->next().value_or("");
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t) const { return text_.empty(); }

   private:
    Generation* generation_;
    std::string text_;
  };
  Iterator begin() { return Iterator(*this); }
  static std::default_sentinel_t end() { return {}; }

 private:
  friend class Session;
  class State;
  explicit Generation(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

struct SessionOptions {
  /// The most tokens of prompt and output together; the KV cache is allocated for all of them. By default the limit is
  /// the model's `context_length`, and the cache grows with the text.
  std::optional<std::int64_t> context;
  /// The system message that a chat opens with. By default the chat template decides.
  std::optional<std::string> system;
  /// For models that can reason before they answer, such as Qwen3. By default the chat template decides.
  std::optional<bool> enable_thinking;
  /// What the model may call in a chat, as in `ChatTemplateOptions`.
  std::vector<std::string> tools = {};
};

/// A model with a KV cache, from which each prompt reuses what it shares with the start of the last one. That never
/// changes the tokens. One generation runs at a time: starting another cancels it. Copies share the cache and the
/// conversation, and any thread may use them.
class Session {
 public:
  explicit Session(Model model, const SessionOptions& options = {});

  /// Continues `prompt`, which must not be empty and must leave room in the context for a token.
  Generation generate(std::string_view prompt, const GenerateOptions& options = {});
  Generation generate(const ChatPrompt& prompt, const GenerateOptions& options = {});
  Generation generate(std::vector<TokenId> prompt, const GenerateOptions& options = {});

  /// Adds the user's `message` to the conversation, and then the reply as it is read.
  Generation chat(std::string message, const GenerateOptions& options = {});
  /// The same, but `messages` replace the conversation. The system message stays, unless they have one.
  Generation chat(std::vector<Message> messages, const GenerateOptions& options = {});
  std::vector<Message> messages() const;
  /// Forgets the conversation, but for the system message, and frees the cache.
  void reset();

  const Model& model() const;
  /// The memory that the KV cache takes now.
  std::int64_t cache_nbytes() const;
  /// The program that makes each token, with the model's own sampling settings.
  Explanation explain(const ExplainOptions& options = {}) const;

 private:
  friend class Generation;
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace tegula::llm
