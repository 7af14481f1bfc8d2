#include "text/tokenizer_config.h"

#include <algorithm>

#include "core/file.h"
#include "core/text.h"
#include "core/utf8.h"
#include "formats/impostor.h"
#include "text/jinja/text.h"
#include "text/settings.h"

namespace tegula::llm {
namespace {

Json read_if_present(const std::string& path) { return is_file(path) ? Json::read(path) : Json::parse("{}", path); }

// A model with several templates lists them by name.
std::optional<ChatTemplate> template_named(std::string_view name, const Json& setting) {
  const auto read = [](const Json& text) { return std::optional(ChatTemplate{text.as_string(), text.where()}); };
  if (!setting.is_array()) return name == "default" ? read(setting) : std::nullopt;
  for (const Json& entry : setting.elements()) {
    if (entry.at("name").as_string() == name) return read(entry.at("template"));
  }
  return std::nullopt;
}

std::optional<ChatTemplate> read_template_file(const std::string& path) {
  if (!is_file(path)) return std::nullopt;
  std::string text = read_file(path);
  refuse_impostor(text, path);
  if (utf8::valid_prefix(text) != text.size()) fail(ErrorCode::invalid_file, path, " is not UTF-8 text");
  if (text.starts_with(utf8::byte_order_mark)) text.erase(0, utf8::byte_order_mark.size());
  return ChatTemplate{std::move(text), path};
}

const std::string& spelling_of(const Json& token) {
  return (token.is_object() ? token.at("content") : token).as_string();
}

}  // namespace

TokenizerConfig::TokenizerConfig(const std::string& folder)
    : place_(folder), settings_(read_if_present(join_path(folder, "tokenizer_config.json"))) {
  if (settings_.bool_or("split_special_tokens", false)) refuse_setting(settings_.at("split_special_tokens"));
  read_special_tokens(read_if_present(join_path(folder, "special_tokens_map.json")));
  read_special_tokens(settings_);
  chat_template_ = read_template_file(join_path(folder, "chat_template.jinja"));
  tool_template_ = read_template_file(join_path(folder, "additional_chat_templates/tool_use.jinja"));
  if (!has_chat_template()) read_chat_templates();
}

TokenizerConfig::TokenizerConfig(const Json& settings) : place_(settings.where()), settings_(settings) {
  read_special_tokens(settings_);
  read_chat_templates();
}

void TokenizerConfig::read_special_tokens(const Json& settings) {
  for (const char* role :
       {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}) {
    if (const auto token = settings.find(role)) special_tokens_[role] = spelling_of(*token);
  }
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    const auto tokens = settings.find(key);
    if (tokens && tokens->is_array()) {
      for (const Json& token : tokens->elements()) other_special_tokens_.insert(spelling_of(token));
    } else if (tokens && tokens->is_object()) {
      for (const auto& [role, token] : tokens->members()) special_tokens_[std::string(role)] = spelling_of(token);
    }
  }
}

bool TokenizerConfig::names_as_special(const std::string& token) const {
  return other_special_tokens_.contains(token) ||
         std::ranges::any_of(special_tokens_, [&](const auto& named) { return named.second == token; });
}

bool TokenizerConfig::is_template_markup(const std::string& token) const {
  const auto lies_between = [&](const char* left, const char* right) {
    return token.starts_with(left) && token.ends_with(right);
  };
  const auto spells_it = [&](const std::optional<ChatTemplate>& chat) {
    return chat && jinja::find(chat->text, token) != std::string::npos;
  };
  const bool is_tag = lies_between("<", ">") || lies_between("[", "]") || lies_between("｜", "｜");
  return is_tag && (spells_it(chat_template_) || spells_it(tool_template_));
}

void TokenizerConfig::read_chat_templates() {
  if (const auto setting = settings_.find("chat_template")) {
    chat_template_ = template_named("default", *setting);
    tool_template_ = template_named("tool_use", *setting);
  }
}

std::optional<std::string> TokenizerConfig::special_token(const std::string& role) const {
  const auto token = special_tokens_.find(role);
  return token == special_tokens_.end() ? std::nullopt : std::optional(token->second);
}

std::vector<Json> TokenizerConfig::added_tokens() const {
  const auto by_id = settings_.find("added_tokens_decoder");
  if (!by_id) return {};
  auto members = by_id->members();
  std::ranges::sort(members, {}, [](const auto& member) { return std::pair(member.first.size(), member.first); });
  std::vector<Json> tokens;
  tokens.reserve(members.size());
  for (const auto& [id, token] : members) tokens.push_back(token);
  return tokens;
}

ChatPrompt TokenizerConfig::apply_chat_template(std::span<const Message> messages,
                                                const ChatTemplateOptions& options) const {
  const std::optional<ChatTemplate>& chosen =
      tool_template_ && !options.tools.empty() ? tool_template_ : chat_template_;
  if (!chosen) {
    fail(ErrorCode::unsupported, "the model in ", place_, " has no chat template",
         tool_template_ ? " for a conversation without tools" : ": it can only continue plain text");
  }
  return chosen->apply(messages, options, special_tokens_);
}

}  // namespace tegula::llm
