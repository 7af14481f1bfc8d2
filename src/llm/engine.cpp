#include "tegula/engine.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "core/interrupt.h"
#include "core/text.h"
#include "llm/engine/scheduler.h"
#include "llm/model.h"

namespace tegula::llm {

struct Engine::State {
  State(Model given, const CacheLimits& limits, std::int64_t max_waiting)
      : model(std::move(given)),
        context(limits.context),
        scheduler(model.parts_->decoder, model.parts_->programs, limits, max_waiting) {
    scheduler.preallocate();
    worker = std::jthread([this](const std::stop_token& stop) {
      // This thread is interrupted only by the end of the process.
      while (scheduler.wait_for_work(stop) && !is_interrupted()) scheduler.step();
    });
  }

  static Generation start(const std::shared_ptr<State>& state, Prompt prompt, const GenerateOptions& options) {
    Request request = state->model.parts_->make_request(std::move(prompt), options, state->context);
    return Generation(std::make_shared<Generation::State>(state->scheduler.submit(std::move(request)), state));
  }

  const Model model;
  const std::int64_t context;
  Scheduler scheduler;
  std::jthread worker;
};

Engine::Engine(Model model, const EngineOptions& options) {
  constexpr std::int64_t most_sequences = 4096;
  require(options.max_sequences >= 1 && options.max_sequences <= most_sequences, "max_sequences must be from 1 to ",
          most_sequences, ", not ", options.max_sequences);
  require(options.max_waiting >= 0, "max_waiting must be 0 or more, not ", options.max_waiting);
  CacheLimits limits{model.context_length(), options.cache_tokens, options.max_sequences};
  if (limits.tokens) {
    require_token_count("cache_tokens", *limits.tokens);
    limits.context = std::min(limits.context, *limits.tokens);
  }
  if (options.context) {
    model.parts_->require_context(limits.context = *options.context);
    require(limits.tokens.value_or(limits.context) >= limits.context, "cache_tokens is ", limits.tokens.value_or(0),
            ", but must hold one whole context of ", limits.context);
  }
  state_ = std::make_shared<State>(std::move(model), limits, options.max_waiting);
}

Generation Engine::generate(std::string_view prompt, const GenerateOptions& options) const {
  return State::start(state_, Prompt::of_text(model(), prompt), options);
}

Generation Engine::generate(const ChatPrompt& prompt, const GenerateOptions& options) const {
  return State::start(state_, Prompt::of_chat(model(), prompt), options);
}

Generation Engine::generate(std::vector<TokenId> prompt, const GenerateOptions& options) const {
  return State::start(state_, {std::move(prompt)}, options);
}

const Model& Engine::model() const { return state_->model; }
std::int64_t Engine::context() const { return state_->context; }
EngineStats Engine::stats() const { return state_->scheduler.stats(); }

}  // namespace tegula::llm
