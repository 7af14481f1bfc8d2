#include "serve/exchange.h"

#include <algorithm>
#include <random>

#include "core/text.h"
#include "core/utf8.h"
#include "serve/api_error.h"

namespace tegula::serve {
namespace {

using Array = JsonValue::Array;
using Object = JsonValue::Object;
using llm::TokenId;
using std::chrono::milliseconds;

/// Proxies close a stream that stays silent, as one does while its request waits.
constexpr std::chrono::seconds longest_silence{10};
/// Of a response that is not streamed. Each takes hundreds of bytes while that is written.
constexpr std::size_t max_whole_logprobs = 500'000;

std::string random_id(std::size_t length) {
  constexpr std::string_view letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
  thread_local std::mt19937_64 bits(std::uint64_t{std::random_device()()} << 32 | std::random_device()());
  std::string id(length, ' ');
  for (char& letter : id) letter = letters[bits() % letters.size()];
  return id;
}

/// Whether these two values of a variable make different prompts.
bool template_takes(const llm::Tokenizer& tokenizer, const char* name, const JsonValue& a, const JsonValue& b) try {
  const std::vector<llm::Message> messages{{"user", "Hello."}};
  const auto with = [&](const JsonValue& value) -> std::string {
    return tokenizer.apply_chat_template(messages, {.variables = JsonValue(Object{{name, value}}).dump()});
  };
  return with(a) != with(b);
} catch (const Error&) {
  return false;
}

void set_reasoning_effort(const LanguageModel& model, const std::string& effort, llm::ChatTemplateOptions& chat) {
  if ((effort == "none") == model.takes_reasoning_effort) {
    throw ApiError(400,
                   str("reasoning_effort cannot be \"", effort, "\": this model takes ",
                       model.takes_reasoning_effort ? R"("low", "medium" or "high")" : R"(only "none")"),
                   "reasoning_effort", "unsupported_value");
  }
  Object variables = chat.variables.empty() ? Object() : *JsonValue::parse(chat.variables, "").object();
  const Object::value_type own =
      effort == "none" ? Object::value_type("enable_thinking", false) : Object::value_type("reasoning_effort", effort);
  std::erase_if(variables, [&](const auto& variable) { return variable.first == own.first; });
  variables.push_back(own);
  chat.variables = JsonValue(std::move(variables)).dump();
}

/// For a model that always reasons.
void refuse_to_turn_reasoning_off(const ChatRequest& request) {
  const auto refuse = [](const char* field, std::string_view value) {
    throw ApiError(400, str(field, " cannot be ", value, ": this model's chat template always has it reason"), field,
                   "unsupported_value");
  };
  if (request.reasoning_effort == "none") refuse("reasoning_effort", R"("none")");
  if (request.chat.variables.empty()) return;
  const JsonValue variables = JsonValue::parse(request.chat.variables, "");
  const JsonValue* thinks = variables.find("enable_thinking");
  if (thinks != nullptr && *thinks == false) refuse("chat_template_kwargs.enable_thinking", "false");
}

/// OpenAI's API has -9999 for a token that cannot come.
JsonValue finite(float logprob) { return std::max(logprob, -9999.0F); }

std::size_t count_characters(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

/// Part of a character is spelled as OpenAI spells it, so that two such tokens differ.
std::string token_text(const std::string& bytes) {
  if (utf8::valid_prefix(bytes) == bytes.size()) return bytes;
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text = "bytes:";
  for (const unsigned char byte : bytes) text += {'\\', 'x', digits[byte / 16], digits[byte % 16]};
  return text;
}

Array describe_calls(const std::vector<llm::ToolCall>& calls, bool is_chunk) {
  Array described;
  for (const llm::ToolCall& call : calls) {
    // Mistral's templates take no other length of id.
    Object own{{"id", random_id(9)},
               {"type", "function"},
               {"function", Object{{"name", call.name}, {"arguments", call.arguments}}}};
    if (is_chunk) own.emplace_back("index", described.size());
    described.emplace_back(std::move(own));
  }
  return described;
}

Object describe_message(const llm::Reply& reply, bool is_chunk) {
  Object message;
  if (!is_chunk) message.emplace_back("role", "assistant");
  if (!reply.content.empty() || (!is_chunk && reply.tool_calls.empty())) {
    message.emplace_back("content", reply.content);
  } else if (!is_chunk) {
    message.emplace_back("content", nullptr);
  }
  if (!reply.reasoning.empty()) message.emplace_back("reasoning_content", reply.reasoning);
  if (!reply.tool_calls.empty()) message.emplace_back("tool_calls", describe_calls(reply.tool_calls, is_chunk));
  return message;
}

void append(llm::Reply& reply, llm::Reply more) {
  reply.reasoning += more.reasoning;
  reply.content += more.content;
  std::ranges::move(more.tool_calls, std::back_inserter(reply.tool_calls));
}

}  // namespace

std::int64_t unix_time() { return std::chrono::system_clock::to_time_t(std::chrono::system_clock::now()); }

LanguageModel::LanguageModel(llm::Engine own, std::string name)
    : engine(std::move(own)),
      name(std::move(name)),
      tokenizer(engine.model().tokenizer()),
      replies(tokenizer),
      takes_reasoning_effort(template_takes(tokenizer, "reasoning_effort", "low", "high")),
      takes_enable_thinking(template_takes(tokenizer, "enable_thinking", false, true)) {}

Exchange::Exchange(const LanguageModel& model, const GenerationRequest& request, bool is_chat)
    : model_(model),
      is_chat_(is_chat),
      has_logprobs_(request.options.logprobs.has_value()),
      streams_usage_(request.streams_usage),
      id_((is_chat ? "chatcmpl-" : "cmpl-") + random_id(24)),
      created_(unix_time()),
      choices_of_a_prompt_(request.choices) {}

Exchange::Exchange(const LanguageModel& model, ChatRequest request) : Exchange(model, request, true) {
  if (!model.tokenizer.has_chat_template()) {
    throw ApiError(400, str(model.name, " has no chat template: it can only continue text, at /v1/completions"),
                   "messages");
  }
  if (request.reasoning_effort) set_reasoning_effort(model, *request.reasoning_effort, request.chat);
  const llm::ChatPrompt text = model.tokenizer.apply_chat_template(request.messages, request.chat);
  const std::vector<TokenId> prompt = model.tokenizer.encode(text, {.add_special_tokens = false});
  request.options.grammar = model.replies.grammar(prompt, request.reply);
  // The reader applies the stop strings, and the engine none, since they end only the answer.
  const auto stop_strings = std::exchange(request.options.stop_strings, std::vector<std::string>());
  request.reply.stop_strings = stop_strings ? *stop_strings : model.engine.model().stop_strings();
  const llm::ReplyReader reader(model.replies, prompt, request.reply);
  if (reader.is_reasoning() || (model.takes_reasoning_effort && !model.takes_enable_thinking)) {
    refuse_to_turn_reasoning_off(request);
  }
  start(text, prompt.size(), request);  // As text, since a chat has one more token that ends it.
  for (Choice& choice : choices_) choice.reader.emplace(reader);
}

Exchange::Exchange(const LanguageModel& model, const CompletionRequest& request) : Exchange(model, request, false) {
  for (const auto& prompt : request.prompts) {
    const std::string* text = std::get_if<std::string>(&prompt);
    const std::vector<TokenId> tokens = text != nullptr ? model.tokenizer.encode(*text) : std::get<1>(prompt);
    require(text == nullptr || !text->empty(), "the prompt is empty");
    start(tokens, tokens.size(), request);
    const std::string shown = text != nullptr ? *text : model.tokenizer.decode(tokens);
    for (Choice& choice : std::span(choices_).last(request.choices)) {
      choice.characters = count_characters(shown);
      if (request.echoes) choice.output.reply.content = shown;
    }
  }
}

template <class Prompt>
void Exchange::start(const Prompt& prompt, std::size_t tokens, const GenerationRequest& request) {
  if (std::cmp_greater_equal(tokens, model_.engine.context())) {
    throw ApiError(400,
                   str("the prompt has ", tokens, " tokens, but the maximum context length is ",
                       model_.engine.context(), " tokens, with the reply"),
                   is_chat_ ? "messages" : "prompt", "context_length_exceeded");
  }
  prompt_tokens_ += static_cast<std::int64_t>(tokens);
  llm::GenerateOptions options = request.options;
  for (std::int64_t i = 0; i < request.choices; ++i) {
    choices_.push_back({model_.engine.generate(prompt, options)});
    if (options.seed) ++*options.seed;
  }
}

void Exchange::take(Choice& choice, llm::Progress progress) {
  const std::vector<TokenId>& end_tokens = model_.engine.model().eos_token_ids();
  Output& output = choice.output;
  const auto has_stopped = [&] { return choice.reader && choice.reader->is_done(); };
  for (std::size_t i = 0; i < progress.tokens.size() && !has_stopped(); ++i) {
    const TokenId token = progress.tokens[i];
    ++choice.tokens;
    const bool is_last = progress.stop_reason == llm::StopReason::eos && i + 1 == progress.tokens.size();
    if (is_last && (std::ranges::count(end_tokens, token) > 0 || token == model_.tokenizer.eos_token_id())) break;
    if (choice.reader) append(output.reply, choice.reader->push(token));
    if (!has_logprobs_) continue;
    output.tokens.push_back(token);
    output.logprobs.push_back(std::move(progress.logprobs[i]));
  }
  if (!choice.reader) output.reply.content += progress.text;
  if (!progress.stop_reason && !has_stopped()) return;

  const bool ran_out = !has_stopped() && (progress.stop_reason == llm::StopReason::max_tokens ||
                                          progress.stop_reason == llm::StopReason::context_full);
  if (choice.reader) append(output.reply, choice.reader->finish());
  choice.finish_reason = ran_out ? "length" : output.reply.tool_calls.empty() ? "stop" : "tool_calls";
  choice.generation.cancel();
  if ((&choice - choices_.data()) % choices_of_a_prompt_ == 0)
    cached_tokens_ += choice.generation.finish().cached_tokens;
}

bool Exchange::follow(const Context& context, const std::function<bool(Choice*)>& report) {
  bool has_begun = false;
  for (auto running = std::ssize(choices_); running > 0;) {
    // Only one can be waited for. Those of a batch get their tokens together, but another may be ahead in the queue.
    milliseconds patience{running == 1 ? 100 : 20};
    for (Choice& choice : choices_) {
      if (choice.finish_reason != nullptr) continue;
      llm::Progress progress = choice.generation.read(std::exchange(patience, {}));
      if (progress.tokens.empty() && !progress.stop_reason && progress.text.empty()) continue;
      if (!std::exchange(has_begun, true)) context.metrics.count_first_token(context.start);
      take(choice, std::move(progress));
      if (choice.finish_reason != nullptr) --running;
      if (!report(&choice)) return false;
    }
    if (context.client_has_left() || !report(nullptr)) return false;
  }
  context.metrics.count_last_token(context.start);
  return true;
}

std::optional<std::string> Exchange::finish(const Context& context) {
  const auto check_size = [&](Choice*) {
    std::size_t logprobs = 0;
    for (const Choice& choice : choices_) {
      const std::vector<llm::Logprobs>& own = choice.output.logprobs;
      logprobs += own.empty() ? 0 : own.size() * (1 + own[0].top.size());
    }
    if (logprobs <= max_whole_logprobs) return true;
    throw ApiError(400, str("the response would have more than ", max_whole_logprobs, " log-probabilities; stream it"),
                   "logprobs");
  };
  if (!follow(context, check_size)) return std::nullopt;
  Array described;
  for (Choice& choice : choices_) described.push_back(describe(choice, false));
  return response(std::move(described), false, true).dump();
}

bool Exchange::stream(const Context& context, const Send& send) {
  Clock::time_point last_sent = Clock::now();
  const auto send_text = [&](std::string_view text) {
    last_sent = Clock::now();
    return send(text);
  };
  const auto send_chunk = [&](Array choices) {
    const bool has_usage = choices.empty();
    return send_text(str("data: ", response(std::move(choices), true, has_usage).dump(), "\n\n"));
  };
  for (std::size_t index = 0; is_chat_ && index < choices_.size(); ++index) {
    const Object opening{{"index", index},
                         {"delta", Object{{"role", "assistant"}, {"content", ""}}},
                         {"logprobs", nullptr},
                         {"finish_reason", nullptr}};
    if (!send_chunk(Array(1, opening))) return false;
  }
  const bool is_whole = follow(context, [&](Choice* choice) {
    if (choice == nullptr) return Clock::now() - last_sent < longest_silence || send_text(":\n\n");
    const auto& [reply, tokens, logprobs] = choice->output;
    const bool has_news =
        !reply.content.empty() || !reply.reasoning.empty() || !tokens.empty() || choice->finish_reason != nullptr;
    return !has_news || send_chunk(Array(1, describe(*choice, true)));
  });
  return is_whole && (!streams_usage_ || send_chunk({}));
}

JsonValue Exchange::response(Array choices, bool is_chunk, bool has_usage) const {
  const char* kind = !is_chat_ ? "text_completion" : is_chunk ? "chat.completion.chunk" : "chat.completion";
  Object members{{"id", id_}, {"object", kind}, {"created", created_}, {"model", model_.name}};
  members.emplace_back("choices", std::move(choices));
  if (!has_usage) return members;
  std::int64_t generated = 0, reasoning = 0;
  for (const Choice& choice : choices_) {
    generated += choice.tokens;
    if (choice.reader) reasoning += choice.reader->reasoning_tokens();
  }
  members.emplace_back("usage", Object{{"prompt_tokens", prompt_tokens_},
                                       {"completion_tokens", generated},
                                       {"total_tokens", prompt_tokens_ + generated},
                                       {"prompt_tokens_details", Object{{"cached_tokens", cached_tokens_}}},
                                       {"completion_tokens_details", Object{{"reasoning_tokens", reasoning}}}});
  return members;
}

JsonValue Exchange::describe(Choice& choice, bool is_chunk) {
  Object members{{"index", &choice - choices_.data()}};
  if (is_chat_) {
    members.emplace_back(is_chunk ? "delta" : "message", describe_message(choice.output.reply, is_chunk));
  } else {
    members.emplace_back("text", choice.output.reply.content);
  }
  members.emplace_back("logprobs", !has_logprobs_ ? JsonValue()
                                   : is_chat_     ? chat_logprobs(choice.output)
                                                  : completion_logprobs(choice));
  members.emplace_back("finish_reason", choice.finish_reason == nullptr ? JsonValue() : choice.finish_reason);
  choice.output = {};
  return members;
}

JsonValue Exchange::chat_logprobs(const Output& output) const {
  const auto entry = [&](TokenId token, float logprob) {
    const std::string bytes = model_.tokenizer.token_bytes(token);
    Array numbers;
    for (const unsigned char byte : bytes) numbers.emplace_back(int{byte});
    return Object{{"token", token_text(bytes)}, {"logprob", finite(logprob)}, {"bytes", std::move(numbers)}};
  };
  Array entries;
  for (std::size_t i = 0; i < output.tokens.size(); ++i) {
    Array likeliest;
    for (const auto& [token, logprob] : output.logprobs[i].top) likeliest.emplace_back(entry(token, logprob));
    Object chosen = entry(output.tokens[i], output.logprobs[i].logprob);
    chosen.emplace_back("top_logprobs", std::move(likeliest));
    entries.emplace_back(std::move(chosen));
  }
  return Object{{"content", std::move(entries)}};
}

JsonValue Exchange::completion_logprobs(Choice& choice) const {
  Array tokens, chosen, likeliest, offsets;
  for (std::size_t i = 0; i < choice.output.tokens.size(); ++i) {
    const std::string bytes = model_.tokenizer.token_bytes(choice.output.tokens[i]);
    Object top;
    for (const auto& [token, logprob] : choice.output.logprobs[i].top) {
      const std::string text = token_text(model_.tokenizer.token_bytes(token));
      if (std::ranges::count(top, text, &Object::value_type::first) == 0) top.emplace_back(text, finite(logprob));
    }
    tokens.emplace_back(token_text(bytes));
    chosen.push_back(finite(choice.output.logprobs[i].logprob));
    likeliest.emplace_back(std::move(top));
    offsets.emplace_back(choice.characters);
    choice.characters += count_characters(bytes);
  }
  return Object{{"tokens", std::move(tokens)},
                {"token_logprobs", std::move(chosen)},
                {"top_logprobs", std::move(likeliest)},
                {"text_offset", std::move(offsets)}};
}

}  // namespace tegula::serve
