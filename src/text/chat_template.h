#pragma once

#include <map>
#include <span>
#include <string>

#include "tegula/tokenizer.h"

namespace tegula::llm {

struct ChatTemplate {
  /// Gives the template the variables that transformers does. `special_tokens` are by role, such as "eos_token".
  ChatPrompt apply(std::span<const Message> messages, const ChatTemplateOptions& options,
                   const std::map<std::string, std::string>& special_tokens) const;

  std::string text;
  std::string source;  ///< For errors.
};

}  // namespace tegula::llm
