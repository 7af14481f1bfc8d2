// Language models, from the files that transformers saves or from GGUF. docs/models.md lists the families.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tegula/explain.h"
#include "tegula/grammar.h"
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
  /// The texts that end one whose options name none.
  std::vector<std::string> stop_strings() const;

  /// Without a tokenizer, a model still works on token ids.
  bool has_tokenizer() const;
  /// If it has none, throws the reason.
  const Tokenizer& tokenizer() const;

 private:
  friend Model load(const std::string& path, const LoadOptions& options);
  friend class Engine;
  friend class Session;
  struct Parts;
  explicit Model(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

/// Reads the folder or the GGUF file at `path`; `hub::resolve` gives one for a name on the hub. A LoRA adapter in
/// the folder is merged in. A setting or a weight that changes the logits and is not implemented is refused by name.
/// A model that does not fit on the device is refused before any weight is read.
Model load(const std::string& path, const LoadOptions& options = {});

/// What is left out comes from the model's generation_config.json. The settings mean what they mean in transformers, or
/// else in OpenAI's API. They apply in this order: the bias, the penalties, whatever forbids a token, the temperature,
/// `top_k`, `top_p` and `min_p`.
struct GenerateOptions {
  /// The most tokens to add. By default, as many as the context holds.
  std::optional<std::int64_t> max_tokens;
  /// Above 1, makes tokens less likely once they are in the prompt or the output.
  std::optional<double> repetition_penalty;
  /// 0 always takes the likeliest token. That is the default, unless the model asks for sampling or `top_k`, `top_p` or
  /// `min_p` is given.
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

  /// Keeps the tokens that are at least this fraction as likely as the likeliest.
  std::optional<double> min_p;
  /// Subtracted from the logit of a token that is in the output: once, and for each time that it is there.
  std::optional<double> presence_penalty, frequency_penalty;
  /// Added to the logits of these tokens. Minus infinity forbids one.
  std::map<TokenId, double> logit_bias;
  /// No run of so many tokens comes twice in the prompt and the output. 0 allows any.
  std::optional<std::int64_t> no_repeat_ngram_size;
  /// The text ends before the first of these that it comes to.
  std::optional<std::vector<std::string>> stop_strings;
  /// Reports each token's log-probability, and those of so many likeliest tokens, up to `max_logprobs`.
  std::optional<std::int64_t> logprobs;
  /// Holds the text to a JSON schema, or to a regular expression that must match all of it.
  std::optional<std::string> json_schema, regex;
  /// The same for one that is compiled already. Give at most one of the three. A text that nothing can follow ends with
  /// the reason `eos`.
  std::optional<Grammar> grammar;
  /// Leaves special tokens in the text, but for the one that ends it.
  bool keep_special_tokens = false;

  static constexpr std::int64_t max_logprobs = 20;
};

enum class StopReason : std::uint8_t { eos, max_tokens, context_full, cancelled, stop_string };
std::string_view to_string(StopReason reason);

/// Natural logarithms of the model's own probabilities, before any setting has changed them.
struct Logprobs {
  float logprob = 0;                           ///< Of the token that was chosen.
  std::vector<std::pair<TokenId, float>> top;  ///< From the likeliest down.
};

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
  std::vector<Logprobs> logprobs;  ///< One for each of `tokens`, if they were asked for.
};

/// What a generation has made since it was last read.
struct Progress {
  std::string text;  ///< Whole characters. What may be the start of a stop string comes once it is known not to be.
  std::vector<TokenId> tokens;
  std::vector<Logprobs> logprobs;
  /// Set at the end, after which `Generation::finish` does not wait.
  std::optional<StopReason> stop_reason;
};

/// Text that is read as it is generated: `for (const std::string& text : generation)`. It may be dropped at any point.
/// Copies share their progress, and any thread may use them. If it fails, reading it gives the tokens before the fault
/// and then throws.
class Generation {
 public:
  /// The next whole UTF-8 characters, or nothing at the end.
  std::optional<std::string> next();
  /// The next token, or nothing at the end. Its text is kept for `next`.
  std::optional<TokenId> next_token();
  /// All that has not been read yet. It waits until there is a token or the end, or for `timeout`, and then the result
  /// is empty.
  Progress read(std::optional<std::chrono::duration<double>> timeout = {});
  /// Waits for whatever is left.
  Completion finish();
  /// Ends it before the next token that is read, as a stop request does.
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
  friend class Engine;
  friend class Session;
  struct State;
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
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace tegula::llm
