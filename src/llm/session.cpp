#include <algorithm>
#include <limits>
#include <mutex>
#include <utility>

#include "core/text.h"
#include "llm/engine/scheduler.h"
#include "llm/model.h"
#include "tegula/llm.h"

namespace tegula::llm {
namespace {

std::vector<Message> opening(const SessionOptions& options) {
  if (!options.system) return {};
  return {{"system", *options.system}};
}

}  // namespace

/// An engine for one sequence, whose steps are run by whoever reads it.
struct Session::State {
  State(Model given, SessionOptions given_options)
      : model(std::move(given)),
        options(std::move(given_options)),
        limits{options.context.value_or(model.context_length()), options.context},
        scheduler(parts().decoder, parts().programs, limits, std::numeric_limits<std::int64_t>::max()),
        messages(opening(options)) {}

  const Model::Parts& parts() const { return *model.parts_; }

  /// If `conversation` is given, it becomes the session's, with the reply after it. If this throws, nothing changed.
  static Generation start(const std::shared_ptr<State>& state, Prompt prompt, const GenerateOptions& options,
                          std::optional<std::vector<Message>> conversation = {}) {
    Request request = state->parts().make_request(std::move(prompt), options, state->limits.context);
    const std::scoped_lock lock(state->mutex);
    const std::shared_ptr<Channel> channel = state->scheduler.submit(std::move(request));
    state->replace_generation(channel);
    if (conversation) {
      state->messages = std::move(*conversation);
      state->reply = channel;
    }
    return Generation(std::make_shared<Generation::State>(channel, state, [session = state.get()] {
      const std::scoped_lock turn(session->stepping);
      session->scheduler.step();
    }));
  }

  void replace_generation(std::shared_ptr<Channel> channel) {
    if (const std::shared_ptr<Channel> last = std::exchange(latest, std::move(channel))) last->cancel();
  }

  const Model model;
  const SessionOptions options;
  const CacheLimits limits;
  Scheduler scheduler;
  std::mutex stepping;

  /// Guards what follows.
  std::mutex mutex;
  std::shared_ptr<Channel> latest;
  std::vector<Message> messages;
  std::shared_ptr<Channel> reply;  ///< To `messages`.
};

Session::Session(Model model, const SessionOptions& options) {
  if (options.context) model.parts_->require_context(*options.context);
  state_ = std::make_shared<State>(std::move(model), options);
}

Generation Session::generate(std::string_view prompt, const GenerateOptions& options) {
  return State::start(state_, Prompt::of_text(model(), prompt), options);
}

Generation Session::generate(const ChatPrompt& prompt, const GenerateOptions& options) {
  return State::start(state_, Prompt::of_chat(model(), prompt), options);
}

Generation Session::generate(std::vector<TokenId> prompt, const GenerateOptions& options) {
  return State::start(state_, {std::move(prompt)}, options);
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
  const ChatPrompt text = model().tokenizer().apply_chat_template(
      messages, {.enable_thinking = state_->options.enable_thinking, .tools = state_->options.tools});
  return State::start(state_, Prompt::of_chat(model(), text), options, std::move(messages));
}

std::vector<Message> Session::messages() const {
  const std::scoped_lock lock(state_->mutex);
  std::vector<Message> messages = state_->messages;
  if (state_->reply) messages.push_back({"assistant", state_->reply->text()});
  return messages;
}

void Session::reset() {
  {
    const std::scoped_lock lock(state_->mutex);
    state_->replace_generation(nullptr);
    state_->messages = opening(state_->options);
    state_->reply = nullptr;
  }
  const std::scoped_lock turn(state_->stepping);
  state_->scheduler.clear();
}

const Model& Session::model() const { return state_->model; }

std::int64_t Session::cache_nbytes() const { return state_->scheduler.stats().cache_nbytes; }

Explanation Session::explain(const ExplainOptions& options) const {
  const Model::Parts& parts = state_->parts();
  Sequence sequence({.prompt = {0}, .sampling = parts.generation.sampling_for({})}, parts.decoder);
  return Runner(parts.decoder, parts.programs, state_->limits).explain(sequence, options);
}

}  // namespace tegula::llm
