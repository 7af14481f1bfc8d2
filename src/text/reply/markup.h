// Replies are read and written as grammars spell them: special tokens stand apart from text that looks like them.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/json_value.h"
#include "tegula/reply.h"

namespace tegula::llm {

enum class CallFormat {
  unknown,
  qwen,             ///< <tool_call>{"name": "f", "arguments": {…}}</tool_call>, which Hermes began
  qwen_tags,        ///< <tool_call><function=f><parameter=key>…</parameter></function></tool_call>
  llama,            ///< {"name": "f", "parameters": {…}}
  mistral_list,     ///< [TOOL_CALLS][{"name": "f", "arguments": {…}}]
  mistral,          ///< [TOOL_CALLS]f[ARGS]{…}
  mistral_with_id,  ///< [TOOL_CALLS]f[CALL_ID]id[ARGS]{…}
  gemma,            ///< <|tool_call>call:f{key:<|"|>text<|"|>}<tool_call|>
  harmony,          ///< <|channel|>commentary to=functions.f<|message|>{…}, of gpt-oss
};

struct Tool {
  std::string name;
  JsonValue parameters;
  bool is_strict;
};

/// Where a prompt leaves the model.
enum class Opening { may_reason, in_reasoning, in_answer };

struct ReplyFormat::Markup {
  explicit Markup(Tokenizer tokenizer);

  /// The special token of that name if there is one, and otherwise the text.
  std::string marker(std::string_view name) const;
  Opening opening(std::span<const TokenId> prompt) const;
  /// Refuses them if the format of calls is unknown.
  std::vector<Tool> read_tools(const ReplyOptions& options) const;

  Tokenizer tokenizer;
  CallFormat calls = CallFormat::unknown;
  /// Each is empty if the model has none. `turn_end` follows the last call, where that is not the end of the text.
  std::string reasoning_start, reasoning_end, call_start, call_end, turn_end;
};

inline constexpr std::string_view white_space = " \t\r\n";
/// Up to so many set the answer apart from the reasoning. Any more are its own.
inline constexpr int line_ends_after_reasoning = 2;

std::string without_special_tokens(std::string_view text);

/// Adds the calls in `text`, which starts with the first of them, and as content whatever else is in it.
void read_calls(std::string_view text, const ReplyFormat::Markup& markup, std::span<const Tool> tools, Reply& reply);

}  // namespace tegula::llm
