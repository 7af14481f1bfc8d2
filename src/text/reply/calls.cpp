// Reads tool calls in each format.
#include <algorithm>

#include "core/text.h"
#include "text/grammar/schema.h"
#include "text/grammar/schema_grammar.h"
#include "text/reply/markup.h"

namespace tegula::llm {
namespace {

using grammar::Notation;
using grammar::Types;

constexpr std::size_t npos = std::string_view::npos;

/// Thrown where the text is not a call.
struct NotACall {};

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(white_space), text.size()));
  return text.substr(0, text.find_last_not_of(white_space) + 1);
}

/// What the schema allows for one argument.
Types types_of(const Tool& tool, std::string_view key) try {
  grammar::Budget budget;
  grammar::Schema schema(tool.parameters, budget);
  Types types = 0;
  for (const grammar::Conjunction& object : schema.alternatives({&tool.parameters})) {
    for (const grammar::Conjunction& member : schema.alternatives(object.member(key))) types |= member.types;
  }
  return types;
} catch (const Error&) {
  return grammar::type::any;
}

class CallReader {
 public:
  CallReader(std::string_view text, const ReplyFormat::Markup& markup, std::span<const Tool> tools)
      : rest(text), markup_(markup), tools_(tools) {}

  /// Those that one marker starts.
  std::vector<ToolCall> read() {
    if (markup_.calls == CallFormat::llama) return llama();
    if (markup_.calls == CallFormat::harmony) return {harmony()};
    expect(markup_.call_start);
    std::vector<ToolCall> calls;
    if (markup_.calls == CallFormat::gemma) {
      expect("call:");
      const std::string_view name = take_before(rest.find('{'));
      calls = {call(name, gemma_value(0))};
    } else if (skip("<function=")) {
      calls = {tagged()};
    } else if (trimmed(rest).starts_with('{') || trimmed(rest).starts_with('[')) {
      const JsonValue value = json();
      for (const JsonValue& one : value.array() != nullptr ? std::span(*value.array()) : std::span(&value, 1)) {
        calls.push_back(described(one));
      }
    } else {
      const std::string_view head = take_through(markup_.marker("[ARGS]"));
      calls = {call(head.substr(0, head.find(markup_.marker("[CALL_ID]"))), json())};
    }
    skip(markup_.call_end);
    return calls;
  }

  std::string_view rest;

 private:
  /// With any white space before it.
  bool skip(std::string_view text) {
    const std::size_t at = std::min(rest.find_first_not_of(white_space), rest.size());
    if (!rest.substr(at).starts_with(text)) return false;
    rest.remove_prefix(at + text.size());
    return true;
  }

  void expect(std::string_view text) {
    if (!skip(text)) throw NotACall();
  }

  std::string_view take_before(std::size_t end) {
    if (end == npos) throw NotACall();
    return std::exchange(rest, rest.substr(end)).substr(0, end);
  }

  std::string_view take_through(std::string_view marker) {
    const std::string_view taken = take_before(rest.find(marker));
    rest.remove_prefix(marker.size());
    return taken;
  }

  static JsonValue parse(std::string_view text) {
    std::optional<JsonValue> value = JsonValue::try_parse(without_special_tokens(text));
    if (!value) throw NotACall();
    return *std::move(value);
  }

  /// An object or a list. It goes by the brackets, since a string may hold what looks like the call's end.
  JsonValue json() {
    int depth = 0;
    bool in_string = false;
    for (std::size_t i = 0; i < rest.size(); ++i) {
      if (rest[i] == '"') in_string = !in_string;
      if (in_string && rest[i] == '\\') ++i;
      if (in_string) continue;
      if (rest[i] == '{' || rest[i] == '[') ++depth;
      if ((rest[i] == '}' || rest[i] == ']') && --depth == 0) return parse(take_before(i + 1));
    }
    throw NotACall();
  }

  static ToolCall call(std::string_view name, const JsonValue& arguments) {
    const std::string plain = without_special_tokens(trimmed(name));
    if (plain.empty() || plain.find_first_of(white_space) != npos || arguments.object() == nullptr) throw NotACall();
    return {plain, arguments.dump()};
  }

  static ToolCall described(const JsonValue& value) {
    const JsonValue *name = value.find("name"), *arguments = value.find("arguments");
    if (arguments == nullptr) arguments = value.find("parameters");
    if (name == nullptr || name->string() == nullptr) throw NotACall();
    if (arguments == nullptr) return call(*name->string(), JsonValue::Object());
    return call(*name->string(), arguments->string() != nullptr ? parse(*arguments->string()) : *arguments);
  }

  // Nothing marks these, so any JSON that does not name a tool is an answer.
  std::vector<ToolCall> llama() {
    skip(markup_.call_start);
    const JsonValue value = json();
    ToolCall found = described(value);
    const bool has_arguments = value.find("parameters") != nullptr || value.find("arguments") != nullptr;
    if (!has_arguments || std::ranges::count(tools_, found.name, &Tool::name) == 0) throw NotACall();
    skip(";");
    return {std::move(found)};
  }

  ToolCall harmony() {
    std::string_view header = take_through(markup_.marker("<|message|>"));
    constexpr std::string_view recipient = "to=functions.";
    if (header.find(recipient) == npos) throw NotACall();
    header.remove_prefix(header.find(recipient) + recipient.size());
    return call(header.substr(0, header.find_first_of(str(" <", grammar::special_mark))), json());
  }

  ToolCall tagged() {
    const std::string_view name = take_through(">");
    const auto tool = std::ranges::find(tools_, name, &Tool::name);
    JsonValue::Object arguments;
    while (skip(Notation::parameter_start)) {
      const std::string key = without_special_tokens(take_through(">"));
      std::string_view text = take_through(Notation::parameter_end);
      if (text.starts_with('\n')) text.remove_prefix(1);
      set(arguments, key, typed(text, tool == tools_.end() ? grammar::type::any : types_of(*tool, key)));
    }
    expect("</function>");
    return call(name, std::move(arguments));
  }

  /// Only the schema tells the string 12 from the number. Templates write other values as Python prints them.
  static JsonValue typed(std::string_view text, Types types) {
    const std::string_view word = trimmed(text);
    std::optional<JsonValue> value = JsonValue::try_parse(word == "True"    ? "true"
                                                          : word == "False" ? "false"
                                                          : word == "None"  ? "null"
                                                                            : word);
    const bool fits = value && value->string() == nullptr &&
                      ((grammar::type_of(*value) & types) != 0 || (types & grammar::type::string) == 0);
    return fits ? *std::move(value) : without_special_tokens(text);
  }

  static void set(JsonValue::Object& members, const std::string& key, JsonValue value) {
    std::erase_if(members, [&](const auto& member) { return member.first == key; });
    members.emplace_back(key, std::move(value));
  }

  /// Elements up to `closing`, with commas between them.
  void list(std::string_view closing, const auto& read_element) {
    if (skip(closing)) return;
    do read_element();
    while (skip(","));
    expect(closing);
  }

  JsonValue gemma_value(int depth) {
    if (depth == JsonValue::max_nesting) throw NotACall();
    const std::string quote = markup_.marker("<|\"|>");
    if (skip(quote)) return without_special_tokens(take_through(quote));
    if (skip("[")) {
      JsonValue::Array elements;
      list("]", [&] { elements.push_back(gemma_value(depth + 1)); });
      return elements;
    }
    if (!skip("{")) return parse(take_before(rest.find_first_of(",]}")));
    JsonValue::Object members;
    list("}", [&] {
      const bool is_quoted = skip(quote);
      const std::string key =
          without_special_tokens(is_quoted ? take_through(quote) : trimmed(take_before(rest.find(':'))));
      expect(":");
      set(members, key, gemma_value(depth + 1));
    });
    return members;
  }

  const ReplyFormat::Markup& markup_;
  std::span<const Tool> tools_;
};

}  // namespace

void read_calls(std::string_view text, const ReplyFormat::Markup& markup, std::span<const Tool> tools, Reply& reply) {
  std::string other;
  while (!text.empty()) {
    try {
      CallReader reader(text, markup, tools);
      for (ToolCall& call : reader.read()) reply.tool_calls.push_back(std::move(call));
      text = reader.rest;
    } catch (const NotACall&) {
      const std::size_t next =
          markup.call_start.empty() ? text.size() : std::min(text.find(markup.call_start, 1), text.size());
      other += without_special_tokens(text.substr(0, next));
      text.remove_prefix(next);
    }
  }
  if (!trimmed(other).empty()) reply.content += other;
}

}  // namespace tegula::llm
