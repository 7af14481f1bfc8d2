// What a chat model writes, taken apart into reasoning, an answer and tool calls. docs/structured-output.md lists the
// formats.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tegula/grammar.h"
#include "tegula/tokenizer.h"

namespace tegula::llm {

struct ReplyOptions {
  /// What the model may call, as in `ChatTemplateOptions`. The arguments of a function that is "strict" are held to its
  /// "parameters".
  std::vector<std::string> tools = {};
  /// The reply must be a call, and if `required_tool` is not empty, one of that function.
  bool requires_call = false;
  std::string required_tool = {};
  bool parallel_calls = true;
  /// What the answer is held to. Reasoning is free.
  std::optional<Grammar> answer = {};
  /// The answer ends before the first of these. Reasoning and calls may hold them.
  std::vector<std::string> stop_strings = {};
};

struct Reply {
  std::string reasoning, content;
  std::vector<ToolCall> tool_calls;  ///< Without ids.
};

/// How a model marks its reasoning and its tool calls, as its vocabulary and its chat template show. Copies are cheap,
/// and threads may share it.
class ReplyFormat {
 public:
  explicit ReplyFormat(const Tokenizer& tokenizer);

  /// What holds the reply to `prompt` to the options, or nothing if it is free. Tools are refused if the model's format
  /// for them is not known.
  std::optional<Grammar> grammar(std::span<const TokenId> prompt, const ReplyOptions& options) const;

  /// Not part of the stable interface.
  struct Markup;

 private:
  friend class ReplyReader;

  std::shared_ptr<const Markup> markup_;
};

/// Reads one reply as it is generated. A copy goes on by itself.
class ReplyReader {
 public:
  ReplyReader(const ReplyFormat& format, std::span<const TokenId> prompt, const ReplyOptions& options = {});
  ReplyReader(const ReplyReader& other);
  ReplyReader& operator=(const ReplyReader& other);
  ~ReplyReader();

  /// What `token` adds. Text that may be the start of markup comes once it is known not to be.
  Reply push(TokenId token);
  /// The rest, with all the tool calls. What only looks like a call is content.
  Reply finish();

  /// Whether it has come to a stop string, or to where the model expects a tool's result. It ignores further tokens.
  bool is_done() const;
  /// Whether the next token is reasoning, as the first is if the prompt has opened it.
  bool is_reasoning() const;
  std::int64_t reasoning_tokens() const;

 private:
  class State;

  std::unique_ptr<State> state_;
};

}  // namespace tegula::llm
