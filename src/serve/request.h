// The bodies of requests. Each field is applied, known to change no result, or refused by name.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tegula/llm.h"
#include "tegula/reply.h"

namespace tegula::serve {

/// Of `n`, times the number of prompts.
inline constexpr std::int64_t max_choices = 64;

/// What chats and completions share.
struct GenerationRequest {
  std::optional<std::string> model;
  llm::GenerateOptions options;
  std::int64_t choices = 1;
  bool streams = false, streams_usage = false;
};

struct ChatRequest : GenerationRequest {
  std::vector<llm::Message> messages;
  llm::ChatTemplateOptions chat;
  /// It has the grammar, in place of `options`.
  llm::ReplyOptions reply;
  std::optional<std::string> reasoning_effort;
};

struct CompletionRequest : GenerationRequest {
  std::vector<std::variant<std::string, std::vector<llm::TokenId>>> prompts;
  bool echoes = false;
};

struct EmbeddingRequest {
  std::optional<std::string> model, prompt_name;
  std::vector<std::string> texts;
  std::optional<std::int64_t> dimensions;
  bool wants_base64 = false;
};

ChatRequest parse_chat_request(std::string_view body);
CompletionRequest parse_completion_request(std::string_view body);
EmbeddingRequest parse_embedding_request(std::string_view body);

}  // namespace tegula::serve
