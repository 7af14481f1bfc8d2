#include "text/tokenizer_config.h"

#include <algorithm>

#include "core/file.h"
#include "core/text.h"
#include "core/utf8.h"
#include "formats/impostor.h"
#include "text/jinja/render.h"
#include "text/settings.h"

namespace tegula::llm {
namespace {

Json read_if_present(const std::string& path) { return is_file(path) ? Json::read(path) : Json::parse("{}", path); }

// A model with several templates lists them by name.
std::optional<Json> default_template(const std::optional<Json>& setting) {
  if (!setting || !setting->is_array()) return setting;
  for (const Json& entry : setting->elements()) {
    if (entry.at("name").as_string() == "default") return entry.at("template");
  }
  return std::nullopt;
}

std::string read_template_file(const std::string& path) {
  std::string text = read_file(path);
  refuse_impostor(text, path);
  if (utf8::valid_prefix(text) != text.size()) fail(ErrorCode::invalid_file, path, " is not UTF-8 text");
  if (text.starts_with(utf8::byte_order_mark)) text.erase(0, utf8::byte_order_mark.size());
  return text;
}

const std::string& spelling_of(const Json& token) {
  return (token.is_object() ? token.at("content") : token).as_string();
}

ChatPrompt to_prompt(const jinja::Text& text) {
  std::vector<Author> authors(text.tags().size());
  std::ranges::transform(text.tags(), authors.begin(), [](jinja::Text::Tag tag) { return static_cast<Author>(tag); });
  return ChatPrompt(text.bytes(), std::move(authors));
}

jinja::Value to_value(std::span<const Message> messages) {
  require(!messages.empty(), "apply_chat_template: the conversation has no messages");
  jinja::List list;
  for (const auto& [role, content] : messages) {
    // Some templates drop a message whose role they do not know.
    require(role == "system" || role == "user" || role == "assistant", "apply_chat_template: message ", list.size(),
            " has the role \"", role, R"(", not "system", "user" or "assistant")");
    const std::size_t valid = utf8::valid_prefix(content);
    require(valid == content.size(), "apply_chat_template: message ", list.size(), " is not UTF-8 at byte ", valid);
    const auto author = static_cast<jinja::Text::Tag>(role == "assistant" ? Author::assistant : Author::user);
    list.emplace_back(jinja::Dict{{"role", role}, {"content", jinja::Text(content, author)}});
  }
  return list;
}

}  // namespace

TokenizerConfig::TokenizerConfig(const std::string& folder)
    : place_(folder), settings_(read_if_present(join_path(folder, "tokenizer_config.json"))) {
  if (settings_.bool_or("split_special_tokens", false)) refuse_setting(settings_.at("split_special_tokens"));
  read_special_tokens(read_if_present(join_path(folder, "special_tokens_map.json")));
  read_special_tokens(settings_);
  if (const std::string path = join_path(folder, "chat_template.jinja"); is_file(path)) {
    chat_template_ = {read_template_file(path), path};
  } else {
    read_chat_template();
  }
}

TokenizerConfig::TokenizerConfig(const Json& settings) : place_(settings.where()), settings_(settings) {
  read_special_tokens(settings_);
  read_chat_template();
}

void TokenizerConfig::read_special_tokens(const Json& settings) {
  for (const char* role :
       {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}) {
    if (const auto token = settings.find(role)) special_tokens_[role] = spelling_of(*token);
  }
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    const auto tokens = settings.find(key);
    if (!tokens || !tokens->is_array()) continue;
    for (const Json& token : tokens->elements()) other_special_tokens_.insert(spelling_of(token));
  }
}

bool TokenizerConfig::names_as_special(const std::string& token) const {
  return other_special_tokens_.contains(token) ||
         std::ranges::any_of(special_tokens_, [&](const auto& named) { return named.second == token; });
}

bool TokenizerConfig::is_template_markup(const std::string& token) const {
  const bool is_tag =
      (token.starts_with('<') && token.ends_with('>')) || (token.starts_with('[') && token.ends_with(']'));
  return is_tag && chat_template_ && jinja::find(chat_template_->text, token) != std::string::npos;
}

void TokenizerConfig::read_chat_template() {
  if (const auto setting = default_template(settings_.find("chat_template"))) {
    chat_template_ = {setting->as_string(), setting->where()};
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
  if (!chat_template_) {
    fail(ErrorCode::unsupported, "the model in ", place_, " has no chat template: it can only continue plain text");
  }
  jinja::Dict variables{{"messages", to_value(messages)},
                        {"add_generation_prompt", options.add_generation_prompt},
                        {"tools", jinja::None{}},
                        {"documents", jinja::None{}}};
  if (options.enable_thinking) variables.emplace("enable_thinking", *options.enable_thinking);
  variables.insert(special_tokens_.begin(), special_tokens_.end());
  try {
    return to_prompt(jinja::render(chat_template_->text, std::move(variables)));
  } catch (const Error& error) {
    fail(error.code(), chat_template_->source, ": ", error.what());
  }
}

}  // namespace tegula::llm
