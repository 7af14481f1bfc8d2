// Finds out a model's markup, and writes grammars in it.
#include <algorithm>
#include <array>

#include "core/text.h"
#include "text/grammar/automaton.h"
#include "text/grammar/schema_grammar.h"
#include "text/reply/markup.h"

namespace tegula::llm {
namespace {

using grammar::Escapes;
using grammar::NodeId;
using grammar::Notation;
using grammar::Regular;
using Markup = ReplyFormat::Markup;

constexpr NodeId dead = grammar::Network::dead, done = grammar::Network::done;

/// Has the template write a call, and looks at how it does that.
CallFormat find_call_format(const Tokenizer& tokenizer) {
  const std::string tool = R"({"type": "function", "function": {"name": "probe", "description": "A probe.",
      "parameters": {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}}}})";
  const std::vector<Message> messages{{"user", "Hello."},
                                      {.role = "assistant", .tool_calls = {{"probe", R"({"key": "a"})", "a1b2c3d4e"}}},
                                      {.role = "tool", .content = "b", .tool_call_id = "a1b2c3d4e"}};
  std::string text;
  try {
    text = tokenizer.apply_chat_template(messages, {.tools = {tool}});
  } catch (const Error&) {
    return CallFormat::unknown;
  }
  const auto has = [&](std::string_view part) { return text.find(part) != std::string::npos; };
  if (has("to=functions.probe")) return CallFormat::harmony;
  if (has("<|tool_call>call:probe")) return CallFormat::gemma;
  if (has("[TOOL_CALLS]probe[CALL_ID]")) return CallFormat::mistral_with_id;
  if (has("[TOOL_CALLS]probe[ARGS]")) return CallFormat::mistral;
  if (has("[TOOL_CALLS][") || has("[TOOL_CALLS] [")) return CallFormat::mistral_list;
  if (has("<tool_call>\n<function=probe>")) return CallFormat::qwen_tags;
  if (has("<tool_call>") && has("\"arguments\"") && has("\"probe\"")) return CallFormat::qwen;
  return has(R"({"name": "probe", "parameters")") ? CallFormat::llama : CallFormat::unknown;
}

bool is_function_name(std::string_view name) {
  constexpr std::string_view allowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-.";
  return !name.empty() && name.size() <= 128 && name.find_first_not_of(allowed) == std::string_view::npos;
}

Tool read_tool(const std::string& description, std::size_t index) {
  const std::string place = str("tools[", index, ']');
  const JsonValue tool = JsonValue::parse(description, place);
  const JsonValue* function = tool.find("function");
  const JsonValue* name = function == nullptr ? nullptr : function->find("name");
  require(name != nullptr && name->string() != nullptr && is_function_name(*name->string()), place,
          ".function.name must have 1 to 128 letters, digits, underscores, hyphens and dots");
  const JsonValue *parameters = function->find("parameters"), *strict = function->find("strict");
  if (parameters != nullptr && parameters->is_null()) parameters = nullptr;
  require(parameters == nullptr || parameters->object() != nullptr, place, ".function.parameters must be a schema");
  return {*name->string(), grammar::parse_schema(parameters == nullptr ? R"({"properties": {}})" : parameters->dump()),
          strict != nullptr && *strict == true};
}

bool may_start_with_line_end(const Grammar& answer) {
  grammar::Automaton automaton(std::make_shared<const grammar::Network>(GrammarAccess::network(answer)));
  automaton.renew_allowance();
  return automaton.next(automaton.start(), "\n") != grammar::Automaton::rejected;
}

class ReplyCompiler {
 public:
  ReplyCompiler(const Markup& markup, const ReplyOptions& options, std::vector<Tool> tools)
      : markup_(markup), options_(options), tools_(std::move(tools)) {}

  Grammar compile(Opening opening) && {
    const NodeId start = markup_.calls == CallFormat::harmony ? harmony() : reasoning(opening, answer_or_calls());
    return std::move(out_).finish(start, "the tools and the format of the answer");
  }

 private:
  NodeId regex(std::string_view pattern, NodeId next) {
    return out_.regular(grammar::parse_regex(pattern, grammar::Match::whole, out_.budget()), Escapes::none, next);
  }

  /// Any text that does not hold `marker`. No text holds a special token.
  NodeId text_without(std::string_view marker, NodeId next) {
    return out_.regular(Regular::without(marker.starts_with(grammar::special_mark) ? "" : marker), Escapes::none, next);
  }

  NodeId reasoning(Opening opening, NodeId next) {
    if (opening == Opening::in_answer) return next;
    // After a shorter gap, the reader would take the answer's own line ends for the rest of it.
    const int fewest = options_.answer && may_start_with_line_end(*options_.answer) ? line_ends_after_reasoning : 0;
    const NodeId gap = regex(str(R"(\n{)", fewest, ',', line_ends_after_reasoning, '}'), next);
    const NodeId rest = text_without(markup_.reasoning_end, out_.literal(markup_.reasoning_end, gap));
    return opening == Opening::in_reasoning ? rest : out_.either(out_.literal(markup_.reasoning_start, rest), next);
  }

  NodeId answer_or_calls() {
    const NodeId call = tools_.empty() ? dead : calls();
    if (options_.requires_call) return call;
    if (options_.answer) return out_.either(out_.grammar(*options_.answer, done), call);
    if (markup_.calls == CallFormat::llama) return out_.either(regex(R"(\s*[^{\s][\s\S]*)", done), call);
    return text_without(markup_.call_start, out_.either(call, done));
  }

  NodeId harmony() {
    const auto channel = [&](std::string_view name) { return str(markup_.marker("<|channel|>"), name); };
    const std::string message = markup_.marker("<|message|>"), end = markup_.marker("<|end|>");
    NodeId last = dead;
    if (!options_.requires_call) {
      last = out_.literal(channel("final") + message,
                          options_.answer ? out_.grammar(*options_.answer, done) : text_without(end, done));
    }
    if (!tools_.empty()) {
      const NodeId call = any_function(str(' ', markup_.marker("<|constrain|>"), "json", message), {}, done);
      last = out_.either(last, out_.literal(channel("commentary to=functions."), call));
    }
    const NodeId thought = text_without(end, out_.literal(str(end, markup_.marker("<|start|>"), "assistant"), last));
    return out_.either(out_.literal(channel("analysis") + message, thought), last);
  }

  NodeId arguments(const Tool& tool, Notation notation, NodeId next) {
    notation.objects_only = true;
    try {
      return grammar::add_schema(out_, tool.parameters, notation, next);
    } catch (const Error& error) {
      if (tool.is_strict) fail(error.code(), "the parameters of ", tool.name, ": ", error.what());
      return grammar::add_schema(out_, JsonValue::Object(), notation, next);
    }
  }

  /// A function's name, what `add_middle` adds, and its arguments.
  NodeId any_function_with(const auto& add_middle, const Notation& notation, NodeId next) {
    NodeId any = dead;
    for (const Tool& tool : tools_)
      any = out_.either(any, out_.literal(tool.name, add_middle(arguments(tool, notation, next))));
    return any;
  }
  NodeId any_function(const std::string& middle, const Notation& notation, NodeId next) {
    return any_function_with([&](NodeId rest) { return out_.literal(middle, rest); }, notation, next);
  }

  NodeId json_call(std::string_view key, NodeId next) {
    return out_.literal(R"({"name": ")", any_function(str(R"(", ")", key, R"(": )"), {}, out_.literal("}", next)));
  }

  NodeId several(NodeId call, std::string_view separator, NodeId next) {
    const bool may_repeat = options_.parallel_calls && options_.required_tool.empty();
    return out_.call(call, may_repeat ? out_.repeat(out_.literal(separator, call), {}, next) : next);
  }

  NodeId calls() {
    const std::string &start = markup_.call_start, &end = markup_.call_end;
    switch (markup_.calls) {
      case CallFormat::qwen:
        return several(out_.literal(start + '\n', json_call("arguments", out_.literal('\n' + end, done))), "\n", done);
      case CallFormat::qwen_tags: {
        const NodeId call =
            any_function(">\n", {Notation::Kind::parameter_tags}, out_.literal("</function>\n" + end, done));
        return several(out_.literal(start + "\n<function=", call), "\n", done);
      }
      case CallFormat::llama: {
        const NodeId call = json_call("parameters", done);
        return out_.either(call, out_.literal(start, call));
      }
      case CallFormat::mistral_list:
        return out_.literal(start,
                            regex(R"( ?\[)", several(json_call("arguments", done), ", ", out_.literal("]", done))));
      case CallFormat::mistral:
        return several(out_.literal(start, any_function(markup_.marker("[ARGS]"), {}, done)), "", done);
      case CallFormat::mistral_with_id: {
        const auto add_id = [&](NodeId next) {
          return out_.literal(markup_.marker("[CALL_ID]"),
                              regex("[a-zA-Z0-9]{9}", out_.literal(markup_.marker("[ARGS]"), next)));
        };
        return several(out_.literal(start, any_function_with(add_id, {}, done)), "", done);
      }
      default: {
        const NodeId call =
            any_function("", {Notation::Kind::gemma, markup_.marker("<|\"|>")}, out_.literal(end, done));
        return several(out_.literal(start + "call:", call), "", done);
      }
    }
  }

  const Markup& markup_;
  const ReplyOptions& options_;
  std::vector<Tool> tools_;
  grammar::NetworkBuilder out_;
};

}  // namespace

Markup::Markup(Tokenizer own) : tokenizer(std::move(own)), calls(find_call_format(tokenizer)) {
  constexpr auto reasoning_markers = std::to_array<std::array<std::string_view, 3>>(
      {{"<think>", "", "</think>"}, {"[THINK]", "", "[/THINK]"}, {"<|channel>", "thought", "<channel|>"}});
  for (const auto& [start, label, end] : reasoning_markers) {
    if (!tokenizer.token_to_id(start) || !tokenizer.token_to_id(end)) continue;
    reasoning_start = str(marker(start), label);
    reasoning_end = marker(end);
  }

  const auto mark_calls = [&](std::string_view start, std::string_view end, std::string_view turn) {
    call_start = marker(start);
    call_end = marker(end);
    turn_end = marker(turn);
  };
  switch (calls) {
    case CallFormat::unknown: break;
    case CallFormat::qwen:
    case CallFormat::qwen_tags: mark_calls("<tool_call>", "</tool_call>", ""); break;
    case CallFormat::llama: mark_calls("<|python_tag|>", "", "<|eom_id|>"); break;
    case CallFormat::mistral_list:
    case CallFormat::mistral:
    case CallFormat::mistral_with_id: mark_calls("[TOOL_CALLS]", "", ""); break;
    case CallFormat::gemma: mark_calls("<|tool_call>", "<tool_call|>", "<|tool_response>"); break;
    case CallFormat::harmony: mark_calls("", "", "<|call|>"); break;
  }
}

std::string Markup::marker(std::string_view name) const {
  const std::optional<TokenId> token = tokenizer.token_to_id(name);
  return token && tokenizer.is_special(*token) ? grammar::spell_special(name) : std::string(name);
}

Opening Markup::opening(std::span<const TokenId> prompt) const {
  if (reasoning_start.empty()) return Opening::in_answer;
  constexpr std::size_t enough = 16;
  std::string tail;
  for (const TokenId token : prompt.last(std::min(enough, prompt.size()))) {
    tail += tokenizer.is_special(token) ? marker(*tokenizer.id_to_token(token)) : tokenizer.token_bytes(token);
  }
  tail.erase(tail.find_last_not_of(white_space) + 1);
  return tail.ends_with(reasoning_start) ? Opening::in_reasoning
         : tail.ends_with(reasoning_end) ? Opening::in_answer
                                         : Opening::may_reason;
}

std::vector<Tool> Markup::read_tools(const ReplyOptions& options) const {
  if (!options.tools.empty() && calls == CallFormat::unknown) {
    fail(ErrorCode::unsupported,
         "this model takes no tools: its chat template writes no call in the format of Qwen, "
         "Llama, Mistral, Gemma or gpt-oss");
  }
  std::vector<Tool> tools;
  for (const std::string& description : options.tools) {
    Tool tool = read_tool(description, tools.size());
    require(std::ranges::count(tools, tool.name, &Tool::name) == 0, "tools has two functions named ", tool.name);
    tools.push_back(std::move(tool));
  }
  if (!options.required_tool.empty()) {
    std::erase_if(tools, [&](const Tool& tool) { return tool.name != options.required_tool; });
  }
  require(!tools.empty() || !options.requires_call, "a call is required, but tools has no function",
          options.required_tool.empty() ? "" : " of that name");
  return tools;
}

ReplyFormat::ReplyFormat(const Tokenizer& tokenizer) : markup_(std::make_shared<const Markup>(tokenizer)) {}

std::optional<Grammar> ReplyFormat::grammar(std::span<const TokenId> prompt, const ReplyOptions& options) const {
  std::vector<Tool> tools = markup_->read_tools(options);
  const Opening opening = markup_->opening(prompt);
  if (!options.answer && !options.requires_call && std::ranges::none_of(tools, &Tool::is_strict)) return std::nullopt;
  if (tools.empty() && opening == Opening::in_answer && markup_->calls != CallFormat::harmony) return options.answer;
  return ReplyCompiler(*markup_, options, std::move(tools)).compile(opening);
}

}  // namespace tegula::llm
