#include <algorithm>
#include <atomic>
#include <limits>
#include <mutex>
#include <random>
#include <utility>

#include "core/text.h"
#include "llm/engine/generator.h"
#include "llm/model.h"
#include "tegula/llm.h"

namespace tegula::llm {
namespace {

std::uint64_t fresh_seed() {
  std::random_device entropy;
  return std::uniform_int_distribution<std::uint64_t>()(entropy);
}

std::vector<Message> opening(const SessionOptions& options) {
  if (!options.system) return {};
  return {{"system", *options.system}};
}

}  // namespace

struct Session::State {
  State(Model given, SessionOptions given_options)
      : model(std::move(given)),
        options(std::move(given_options)),
        context(options.context.value_or(model.context_length())),
        generator(new_generator()),
        messages(opening(options)) {}

  Generator new_generator() const {
    return {{model.parts_->decoder, model.parts_->programs}, context, /*preallocate=*/options.context.has_value()};
  }
  const GenerationConfig& defaults() const { return model.parts_->generation; }

  /// Cancels the generation that is running, on another thread too, and waits for it to let go.
  std::unique_lock<std::mutex> take_over() {
    ++turn;
    std::unique_lock lock(mutex);
    // One more may have started in the meantime.
    ++turn;
    return lock;
  }

  const Model model;
  const SessionOptions options;
  const std::int64_t context;

  /// The number of the one generation that may go on.
  std::atomic<std::uint64_t> turn = 0;
  /// Guards what follows, and the state of the generations.
  std::mutex mutex;
  Generator generator;
  std::vector<Message> messages;
};

class Generation::State {
 public:
  /// If `conversation` is given, it becomes the session's, with the reply after it. If this throws, nothing changed.
  State(std::shared_ptr<Session::State> session, std::vector<TokenId> prompt, const GenerateOptions& options,
        std::optional<std::vector<Message>> conversation = {})
      : session_(std::move(session)), stop_(options.stop), is_reply_(conversation.has_value()) {
    const Model& model = session_->model;
    check_prompt(prompt);
    max_tokens_ = session_->defaults().max_tokens_for(options, std::ssize(prompt), session_->context);
    const std::int64_t room = session_->context - std::ssize(prompt);
    Generator::Request request{
        .prompt = prompt,
        .limit = std::ssize(prompt) + std::min(room, max_tokens_.value_or(room)),
        .eos = options.ignore_eos ? std::vector<TokenId>{} : eos_tokens(),
        .sampling = session_->defaults().sampling_for(options),
        .seed = options.seed ? *options.seed : fresh_seed(),
    };
    session_->defaults().check(request);
    completion_.prompt_tokens = std::move(prompt);
    if (model.has_tokenizer()) {
      decoder_.emplace(model.tokenizer(), DecodeOptions{.skip_special_tokens = true, .continues_text = !is_reply_});
    }

    const std::unique_lock lock = session_->take_over();
    turn_ = session_->turn;
    session_->generator.start(std::move(request));
    completion_.cached_tokens = session_->generator.figures().cached_tokens;
    if (conversation) {
      session_->messages = std::move(*conversation);
      session_->messages.push_back({"assistant", ""});
    }
  }

  std::optional<TokenId> next_token() {
    const std::scoped_lock lock(session_->mutex);
    return advance();
  }

  std::optional<std::string> next_text() {
    const std::scoped_lock lock(session_->mutex);
    while (read_ == completion_.text.size() && !ended_) advance();
    if (read_ == completion_.text.size()) return {};
    return completion_.text.substr(std::exchange(read_, completion_.text.size()));
  }

  Completion finish() {
    const std::scoped_lock lock(session_->mutex);
    while (!ended_) advance();
    return completion_;
  }

  void cancel() { cancelled_ = true; }

 private:
  void check_prompt(const std::vector<TokenId>& prompt) const {
    require(!prompt.empty(), "the prompt is empty: a model needs at least one token to continue");
    if (std::ssize(prompt) >= session_->context) {
      fail(ErrorCode::out_of_range, "the prompt has ", prompt.size(), " tokens, but the context holds ",
           session_->context, " for the prompt and the output together");
    }
    const std::int64_t vocab_size = session_->model.vocab_size();
    for (const TokenId id : prompt) {
      if (id < 0 || id >= vocab_size) {
        fail(ErrorCode::out_of_range, "token id ", id, " is outside the model's vocabulary of ", vocab_size);
      }
    }
  }

  std::vector<TokenId> eos_tokens() const {
    std::vector<TokenId> ids = session_->model.eos_token_ids();
    // A model that was tuned for chat may still have its base model's configuration.
    if (is_reply_) {
      if (const std::optional<TokenId> id = session_->model.tokenizer().eos_token_id()) ids.push_back(*id);
    }
    return ids;
  }

  bool is_cancelled() const { return cancelled_ || stop_.stop_requested() || turn_ != session_->turn; }

  std::optional<TokenId> advance() {
    if (!ended_) end_if_full();
    if (!ended_ && is_cancelled()) end(StopReason::cancelled);
    if (ended_) return {};

    // Unless a token comes, this is the end: after an error too.
    ended_ = true;
    Generator& generator = session_->generator;
    const std::optional<TokenId> token = generator.next([this] { return is_cancelled(); });
    if (!token) return {};
    ended_ = false;

    completion_.tokens.push_back(*token);
    completion_.prefill_tokens_per_s = generator.figures().prefill_tokens_per_s;
    completion_.decode_tokens_per_s = generator.figures().decode_tokens_per_s;
    if (generator.ends_text(*token)) {
      end(StopReason::eos);
    } else if (decoder_) {
      append(decoder_->push(*token));
    }
    return token;
  }

  void end_if_full() {
    const std::int64_t count = std::ssize(completion_.tokens);
    if (count == max_tokens_) {
      end(StopReason::max_tokens);
    } else if (std::ssize(completion_.prompt_tokens) + count == session_->context) {
      end(StopReason::context_full);
    }
  }

  void end(StopReason reason) {
    ended_ = true;
    completion_.stop_reason = reason;
    // A character that cancelling cut short was never the model's output.
    if (decoder_ && reason != StopReason::cancelled) append(decoder_->finish());
  }

  void append(const std::string& text) {
    completion_.text += text;
    if (is_reply_ && turn_ == session_->turn) session_->messages.back().content += text;
  }

  std::shared_ptr<Session::State> session_;
  std::stop_token stop_;
  bool is_reply_;
  std::optional<std::int64_t> max_tokens_;
  std::uint64_t turn_ = 0;
  std::atomic<bool> cancelled_ = false;

  std::optional<DecodeStream> decoder_;
  Completion completion_;
  std::size_t read_ = 0;  ///< The bytes of the text that `next` has given.
  bool ended_ = false;
};

std::optional<std::string> Generation::next() { return state_->next_text(); }
std::optional<TokenId> Generation::next_token() { return state_->next_token(); }
Completion Generation::finish() { return state_->finish(); }
void Generation::cancel() { state_->cancel(); }

Session::Session(Model model, const SessionOptions& options) {
  if (options.context) {
    constexpr std::int64_t most = std::numeric_limits<std::int32_t>::max();
    require(*options.context >= 2 && *options.context <= most, "the context must be from 2 to ", most, " tokens, not ",
            *options.context);
    model.parts_->decoder.require_positions(*options.context);
  }
  state_ = std::make_shared<State>(std::move(model), options);
}

Generation Session::generate(std::string_view prompt, const GenerateOptions& options) {
  // An empty text is refused even where the tokenizer would put a token before it.
  return generate(prompt.empty() ? std::vector<TokenId>{} : model().tokenizer().encode(prompt), options);
}

Generation Session::generate(const ChatPrompt& prompt, const GenerateOptions& options) {
  return generate(model().tokenizer().encode(prompt, {.add_special_tokens = false}), options);
}

Generation Session::generate(std::vector<TokenId> prompt, const GenerateOptions& options) {
  return Generation(std::make_shared<Generation::State>(state_, std::move(prompt), options));
}

Generation Session::chat(std::string message, const GenerateOptions& options) {
  std::vector<Message> conversation = messages();
  conversation.push_back({"user", std::move(message)});
  return chat(std::move(conversation), options);
}

Generation Session::chat(std::vector<Message> messages, const GenerateOptions& options) {
  require(!messages.empty() && messages.back() != Message{messages.back().role},
          "the prompt is empty: a chat needs a message");
  if (state_->options.system && std::ranges::count(messages, "system", &Message::role) == 0) {
    messages.insert(messages.begin(), {"system", *state_->options.system});
  }
  const Tokenizer& tokenizer = model().tokenizer();
  const ChatPrompt text = tokenizer.apply_chat_template(
      messages, {.enable_thinking = state_->options.enable_thinking, .tools = state_->options.tools});
  return Generation(std::make_shared<Generation::State>(state_, tokenizer.encode(text, {.add_special_tokens = false}),
                                                        options, std::move(messages)));
}

std::vector<Message> Session::messages() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->messages;
}

void Session::reset() {
  const std::unique_lock lock = state_->take_over();
  state_->messages = opening(state_->options);
  state_->generator.clear();
}

const Model& Session::model() const { return state_->model; }

std::int64_t Session::cache_nbytes() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->generator.cache_nbytes();
}

Explanation Session::explain(const ExplainOptions& options) const {
  return state_->new_generator().explain(state_->defaults().sampling_for({}), options);
}

std::string_view to_string(StopReason reason) {
  switch (reason) {
    case StopReason::eos: return "eos";
    case StopReason::max_tokens: return "max_tokens";
    case StopReason::context_full: return "context_full";
    case StopReason::cancelled: break;
  }
  return "cancelled";
}

}  // namespace tegula::llm
