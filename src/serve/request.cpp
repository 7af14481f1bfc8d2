#include "serve/request.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "core/text.h"
#include "serve/api_error.h"

namespace tegula::serve {
namespace {

constexpr std::size_t max_messages = 10'000, max_tools = 128, max_stop_strings = 16, max_stop_bytes = 256;
constexpr std::size_t max_embedded_texts = 2048;
constexpr std::int64_t largest = std::numeric_limits<std::int64_t>::max();

using Names = std::initializer_list<std::string_view>;

/// A value in a request, with its place for errors.
struct Field {
  [[noreturn]] void reject(std::string_view wanted) const {
    throw ApiError(400, str(place.empty() ? "the body" : place, " must be ", wanted, ", but is ", value->excerpt()),
                   place, "invalid_value");
  }
  [[noreturn]] void refuse(std::string_view reason = "") const {
    throw ApiError(400, str(place, " is not supported", reason.empty() ? "" : ": ", reason), place,
                   "unsupported_parameter");
  }

  bool boolean() const {
    if (value->boolean() == nullptr) reject("true or false");
    return *value->boolean();
  }

  std::int64_t integer(std::int64_t least, std::int64_t most = largest) const {
    const std::optional<std::int64_t> own = value->integer();
    if (!own || *own < least || *own > most)
      reject(str("an integer from ", least, most == largest ? " up" : str(" to ", most)));
    return *own;
  }

  double number(double least, double most) const {
    const std::optional<double> own = value->number();
    if (!own || *own < least || *own > most) reject(str("a number from ", least, " to ", most));
    return *own;
  }

  const std::string& string() const {
    if (value->string() == nullptr) reject("a string");
    return *value->string();
  }

  const std::string& one_of(Names names) const {
    if (std::ranges::count(names, string()) > 0) return string();
    std::vector<std::string> quoted;
    for (const std::string_view name : names) quoted.push_back(JsonValue(name).dump());
    reject(join(quoted, " or "));
  }

  void for_each(std::size_t most, const auto& visit) const {
    if (value->array() == nullptr || value->array()->size() > most) reject(str("a list of at most ", most));
    std::size_t index = 0;
    for (const JsonValue& element : *value->array()) visit(Field{&element, str(place, '[', index++, ']')});
  }

  /// A string stands for a list of one.
  void for_each_or_itself(std::size_t most, const auto& visit) const {
    value->string() != nullptr ? visit(*this) : for_each(most, visit);
  }

  const JsonValue::Object& members() const {
    if (value->object() == nullptr) reject("an object");
    return *value->object();
  }

  const JsonValue* value;
  std::string place;
};

/// An object, which notes the members that have been read. One that is null counts as absent.
class Fields {
 public:
  explicit Fields(Field whole) : whole_(std::move(whole)) { whole_.members(); }

  std::optional<Field> take(std::string_view key) {
    taken_.push_back(key);
    const JsonValue* value = whole_.value->find(key);
    if (value == nullptr || value->is_null()) return std::nullopt;
    return Field{value, place_of(key)};
  }

  Field need(std::string_view key) {
    if (std::optional<Field> field = take(key)) return *std::move(field);
    throw ApiError(400, str(place_of(key), " is missing"), place_of(key), "missing_required_parameter");
  }

  bool flag(std::string_view key, bool fallback = false) {
    const std::optional<Field> field = take(key);
    return field ? field->boolean() : fallback;
  }

  std::optional<std::string> text(std::string_view key) {
    const std::optional<Field> field = take(key);
    return field ? std::optional(field->string()) : std::nullopt;
  }

  /// Refuses every member that has not been read, but for those that are `harmless`.
  void finish(Names harmless = {}) const {
    for (const auto& [key, value] : whole_.members()) {
      if (value.is_null() || std::ranges::count(taken_, key) > 0 || std::ranges::count(harmless, key) > 0) continue;
      constexpr std::size_t longest = 80;
      Field{&value, place_of(key.substr(0, longest))}.refuse();
    }
  }

 private:
  std::string place_of(std::string_view key) const { return str(whole_.place, whole_.place.empty() ? "" : ".", key); }

  Field whole_;
  std::vector<std::string_view> taken_;
};

/// Has `read` fill a request from the body's fields.
template <class Request>
Request parse(std::string_view body, const auto& read) {
  const JsonValue root = JsonValue::parse(body, "the body");
  Fields fields({&root, ""});
  Request request;
  request.model = fields.text("model");
  read(fields, request);
  // These are for OpenAI's records, or change only its speed.
  fields.finish({"user", "metadata", "store", "service_tier", "safety_identifier", "prediction", "prompt_cache_key",
                 "prompt_cache_retention"});
  return request;
}

std::map<llm::TokenId, double> read_logit_bias(const Field& field) {
  std::map<llm::TokenId, double> biases;
  for (const auto& [key, bias] : field.members()) {
    llm::TokenId token = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
    if (error != std::errc() || end != key.data() + key.size() || token < 0) field.reject("keyed by token ids");
    biases[token] = Field{&bias, str(field.place, '.', token)}.number(-100, 100);
  }
  return biases;
}

std::optional<llm::Grammar> read_response_format(const Field& field) try {
  Fields format(field);
  const std::string type = format.need("type").one_of({"text", "json_object", "json_schema", "regex"});
  std::optional<llm::Grammar> grammar;
  if (type == "regex") grammar = llm::Grammar::regex(format.need("regex").string());
  if (type == "json_object") grammar = llm::Grammar::json_schema(R"({"type": "object"})");
  if (type == "json_schema") {
    Fields described(format.need("json_schema"));
    grammar = llm::Grammar::json_schema(described.need("schema").value->dump());
    described.finish({"name", "description", "strict"});
  }
  format.finish();
  return grammar;
} catch (const ApiError&) {
  throw;
} catch (const Error& error) {
  throw ApiError(400, str(field.place, ": ", error.what()), field.place, "invalid_value");
}

void read_sampling(Fields& fields, llm::GenerateOptions& options) {
  if (const auto own = fields.take("temperature")) options.temperature = own->number(0, 100);
  if (const auto own = fields.take("top_p")) options.top_p = own->number(0, 1);
  if (const auto own = fields.take("min_p")) options.min_p = own->number(0, 1);
  if (const auto own = fields.take("top_k")) options.top_k = std::max<std::int64_t>(own->integer(-1), 0);
  if (const auto own = fields.take("presence_penalty")) options.presence_penalty = own->number(-2, 2);
  if (const auto own = fields.take("frequency_penalty")) options.frequency_penalty = own->number(-2, 2);
  if (const auto own = fields.take("repetition_penalty")) options.repetition_penalty = own->number(0.01, 100);
  if (const auto own = fields.take("no_repeat_ngram_size")) options.no_repeat_ngram_size = own->integer(0);
  if (const auto own = fields.take("logit_bias")) options.logit_bias = read_logit_bias(*own);
  if (const auto own = fields.take("seed")) options.seed = static_cast<std::uint64_t>(own->integer(-largest - 1));
}

void read_generation(Fields& fields, GenerationRequest& request) {
  llm::GenerateOptions& options = request.options;
  read_sampling(fields, options);
  options.ignore_eos = fields.flag("ignore_eos");
  for (const std::string_view key : {"max_tokens", "max_completion_tokens"}) {
    if (const auto own = fields.take(key))
      options.max_tokens = std::min(options.max_tokens.value_or(largest), own->integer(1));
  }
  if (const auto stop = fields.take("stop")) {
    options.stop_strings.emplace();
    stop->for_each_or_itself(max_stop_strings, [&](const Field& one) {
      if (one.string().empty() || one.string().size() > max_stop_bytes)
        one.reject(str("1 to ", max_stop_bytes, " bytes long"));
      options.stop_strings->push_back(one.string());
    });
  }
  if (const auto own = fields.take("response_format")) options.grammar = read_response_format(*own);
  if (const auto own = fields.take("n")) request.choices = own->integer(1, max_choices);
  request.streams = fields.flag("stream");
  if (const auto own = fields.take("stream_options")) {
    Fields streaming(*own);
    request.streams_usage = streaming.flag("include_usage");
    streaming.finish({"include_obfuscation"});
  }
}

/// Most templates take only a string, so parts are joined.
std::string read_content(const Field& content) {
  if (content.value->array() == nullptr) return content.string();
  std::vector<std::string> texts;
  content.for_each(max_messages, [&](const Field& part) {
    Fields fields(part);
    if (const std::string type = fields.need("type").string(); type != "text") {
      part.refuse(str("its type is ", JsonValue(type).excerpt(), ", but models run as text alone"));
    }
    texts.push_back(fields.need("text").string());
  });
  return join(texts, "\n");
}

llm::ToolCall read_tool_call(const Field& field) {
  Fields call(field);
  if (const auto type = call.take("type")) type->one_of({"function"});
  Fields function(call.need("function"));
  const Field arguments = function.need("arguments");
  std::string text = arguments.value->object() != nullptr ? arguments.value->dump() : arguments.string();
  if (text.empty()) text = "{}";
  if (JsonValue::try_parse(text).value_or(nullptr).object() == nullptr) arguments.reject("the text of a JSON object");
  return {function.need("name").string(), std::move(text), call.text("id").value_or("")};
}

llm::Message read_message(const Field& field) {
  Fields fields(field);
  const std::string role = fields.need("role").one_of({"system", "developer", "user", "assistant", "tool"});
  // Few templates know OpenAI's newer name for it.
  llm::Message message{role == "developer" ? "system" : role};
  JsonValue::Object further;
  if (const auto name = fields.text("name")) further.emplace_back("name", *name);
  if (role == "tool") message.tool_call_id = fields.text("tool_call_id").value_or("");
  if (role != "assistant") {
    message.content = read_content(fields.need("content"));
  } else {
    const std::optional<Field> content = fields.take("content");
    message.content = content ? read_content(*content) : fields.text("refusal").value_or("");
    if (const auto calls = fields.take("tool_calls")) {
      calls->for_each(max_tools, [&](const Field& call) { message.tool_calls.push_back(read_tool_call(call)); });
    }
    const auto reasoning = fields.text("reasoning_content"), other_spelling = fields.text("reasoning");
    if (const auto& thought = reasoning ? reasoning : other_spelling) {
      further.emplace_back("reasoning_content", *thought);
      if (message.content.empty()) further.emplace_back("thinking", *thought);  // For gpt-oss, which takes only one.
    }
  }
  // OpenAI's clients add these to a reply that is sent back.
  fields.finish({"annotations", "parsed", "refusal"});
  if (!further.empty()) message.fields = JsonValue(std::move(further)).dump();
  return message;
}

void read_tools(Fields& fields, ChatRequest& request) {
  llm::ReplyOptions& reply = request.reply;
  if (const auto tools = fields.take("tools")) {
    tools->for_each(max_tools, [&](const Field& tool) {
      Fields own(tool);
      own.need("type").one_of({"function"});
      Fields function(own.need("function"));
      function.need("name").string();
      function.flag("strict");
      reply.tools.push_back(tool.value->dump());
    });
  }
  reply.parallel_calls = fields.flag("parallel_tool_calls", true);
  if (const auto choice = fields.take("tool_choice"); choice && choice->value->object() != nullptr) {
    Fields named(*choice);
    named.need("type").one_of({"function"});
    const Field name = Fields(named.need("function")).need("name");
    if (name.string().empty()) name.reject("the name of a tool");
    reply.required_tool = name.string();
    reply.requires_call = true;
  } else if (choice) {
    const std::string& word = choice->one_of({"none", "auto", "required"});
    reply.requires_call = word == "required";
    if (word == "none") reply.tools.clear();
  }
  request.chat.tools = reply.tools;
}

void read_chat(Fields& fields, ChatRequest& request) {
  const Field messages = fields.need("messages");
  messages.for_each(max_messages, [&](const Field& one) { request.messages.push_back(read_message(one)); });
  if (request.messages.empty()) messages.reject("a list of messages");
  read_generation(fields, request);
  read_tools(fields, request);
  request.reply.answer = std::exchange(request.options.grammar, {});

  const std::optional<Field> top = fields.take("top_logprobs");
  const std::int64_t alternatives = top ? top->integer(0, llm::GenerateOptions::max_logprobs) : 0;
  if (fields.flag("logprobs")) request.options.logprobs = alternatives;
  if (alternatives > 0 && !request.options.logprobs) top->refuse("it needs logprobs to be true");

  if (const auto own = fields.take("modalities")) own->for_each(1, [](const Field& one) { one.one_of({"text"}); });
  if (const auto own = fields.take("reasoning_effort")) {
    request.reasoning_effort = own->one_of({"none", "low", "medium", "high"});
  }
  if (const auto own = fields.take("chat_template_kwargs")) request.chat.variables = JsonValue(own->members()).dump();
}

void read_completion(Fields& fields, CompletionRequest& request) {
  read_generation(fields, request);
  if (!request.options.max_tokens) request.options.max_tokens = 16;  // As OpenAI has it.
  const auto add_prompt = [&](const Field& one) {
    if (one.value->array() == nullptr) return void(request.prompts.emplace_back(one.string()));
    std::vector<llm::TokenId> tokens;
    one.for_each(JsonValue::max_values, [&](const Field& token) {
      tokens.push_back(static_cast<llm::TokenId>(token.integer(0, std::numeric_limits<llm::TokenId>::max())));
    });
    request.prompts.emplace_back(std::move(tokens));
  };
  const Field prompt = fields.need("prompt");
  const JsonValue::Array* list = prompt.value->array();
  const bool is_one = list == nullptr || list->empty() || list->front().number();
  is_one ? add_prompt(prompt) : prompt.for_each(max_choices / request.choices, add_prompt);

  if (const auto own = fields.take("logprobs"))
    request.options.logprobs = own->integer(0, llm::GenerateOptions::max_logprobs);
  request.echoes = fields.flag("echo");
  if (request.echoes && request.options.logprobs)
    fields.need("echo").refuse("a prompt's log-probabilities are not computed");
  if (const auto own = fields.take("best_of"); own && own->integer(1) != request.choices)
    own->refuse("it must equal n");
  if (const auto own = fields.take("suffix"); own && !own->string().empty()) own->refuse();
}

void read_embedding(Fields& fields, EmbeddingRequest& request) {
  const Field input = fields.need("input");
  input.for_each_or_itself(max_embedded_texts, [&](const Field& one) {
    // Clients make those with OpenAI's tokenizer.
    if (one.value->number() || one.value->array() != nullptr) input.refuse("send text, not token ids");
    request.texts.push_back(one.string());
  });
  if (request.texts.empty()) input.reject("a text or a list of texts");
  if (const auto own = fields.take("encoding_format"))
    request.wants_base64 = own->one_of({"float", "base64"}) == "base64";
  if (const auto own = fields.take("dimensions")) request.dimensions = own->integer(1);
  request.prompt_name = fields.text("prompt_name");
}

}  // namespace

ChatRequest parse_chat_request(std::string_view body) { return parse<ChatRequest>(body, read_chat); }
CompletionRequest parse_completion_request(std::string_view body) {
  return parse<CompletionRequest>(body, read_completion);
}
EmbeddingRequest parse_embedding_request(std::string_view body) {
  return parse<EmbeddingRequest>(body, read_embedding);
}

}  // namespace tegula::serve
