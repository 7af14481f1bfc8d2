#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "formats/json.h"
#include "text/chat_template.h"

namespace tegula::llm {

/// What the files beside tokenizer.json add to it. All of them are optional.
class TokenizerConfig {
 public:
  explicit TokenizerConfig(const std::string& folder);
  /// From tokenizer_config.json alone.
  explicit TokenizerConfig(const Json& settings);

  /// The token that has a role, such as "eos_token".
  std::optional<std::string> special_token(const std::string& role) const;
  /// Entries like those of tokenizer.json's "added_tokens", in the order of their ids.
  std::vector<Json> added_tokens() const;

  /// Whether a token is named as a special one here, whatever tokenizer.json says of it.
  bool names_as_special(const std::string& token) const;
  /// Whether a token looks like a tag, and the chat template spells it, as DeepSeek's does with <｜User｜>.
  bool is_template_markup(const std::string& token) const;

  bool has_chat_template() const { return chat_template_ || tool_template_; }
  ChatPrompt apply_chat_template(std::span<const Message> messages, const ChatTemplateOptions& options) const;

 private:
  void read_special_tokens(const Json& settings);
  void read_chat_templates();

  std::string place_;
  Json settings_;
  std::map<std::string, std::string> special_tokens_;
  std::set<std::string> other_special_tokens_;
  std::optional<ChatTemplate> chat_template_;
  std::optional<ChatTemplate> tool_template_;  // Some models have another for conversations with tools.
};

}  // namespace tegula::llm
