#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "formats/json_value.h"
#include "serve/http.h"
#include "serve/metrics.h"
#include "serve/request.h"

namespace tegula::serve {

struct LanguageModel {
  LanguageModel(llm::Engine engine, std::string name);

  llm::Engine engine;
  std::string name;
  llm::Tokenizer tokenizer;
  llm::ReplyFormat replies;
  bool takes_reasoning_effort, takes_enable_thinking;
};

/// The generations of one chat or completion, and the response that they make. Dropping it cancels them.
class Exchange {
 public:
  /// These start the generations, or throw.
  Exchange(const LanguageModel& model, ChatRequest request);
  Exchange(const LanguageModel& model, const CompletionRequest& request);

  struct Context {
    Metrics& metrics;
    Clock::time_point start;
    std::function<bool()> client_has_left;
  };
  /// The whole response, or nothing if the client has left.
  std::optional<std::string> finish(const Context& context);
  /// The same as server-sent events, but for the last. Gives false if the client has left.
  bool stream(const Context& context, const Send& send);

 private:
  /// What a choice has made and has not yet sent.
  struct Output {
    llm::Reply reply;
    std::vector<llm::TokenId> tokens;  ///< Only with `logprobs`.
    std::vector<llm::Logprobs> logprobs;
  };
  struct Choice {
    llm::Generation generation;
    std::optional<llm::ReplyReader> reader = {};
    Output output = {};
    std::int64_t tokens = 0;
    std::size_t characters = 0;  ///< In the tokens whose log-probabilities have been sent.
    const char* finish_reason = nullptr;
  };

  Exchange(const LanguageModel& model, const GenerationRequest& request, bool is_chat);
  template <class Prompt>
  void start(const Prompt& prompt, std::size_t tokens, const GenerationRequest& request);
  /// Reads until all have finished, and calls `report` with each choice that has news, and now and then with none.
  /// Gives false if the client has left.
  bool follow(const Context& context, const std::function<bool(Choice*)>& report);
  void take(Choice& choice, llm::Progress progress);

  JsonValue response(JsonValue::Array choices, bool is_chunk, bool has_usage) const;
  /// Uses up the choice's output.
  JsonValue describe(Choice& choice, bool is_chunk);
  JsonValue chat_logprobs(const Output& output) const;
  JsonValue completion_logprobs(Choice& choice) const;

  const LanguageModel& model_;
  bool is_chat_, has_logprobs_, streams_usage_;
  std::string id_;
  std::int64_t created_, prompt_tokens_ = 0, cached_tokens_ = 0, choices_of_a_prompt_;
  std::vector<Choice> choices_;
};

std::int64_t unix_time();

}  // namespace tegula::serve
