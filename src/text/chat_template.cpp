#include "text/chat_template.h"

#include <algorithm>
#include <array>

#include "core/text.h"
#include "core/utf8.h"
#include "text/jinja/from_json.h"
#include "text/jinja/render.h"

namespace tegula::llm {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::Text;
using jinja::Value;

constexpr auto roles = std::to_array<std::string_view>({"system", "developer", "user", "assistant", "tool", "ipython"});

/// Turns one author's strings into a template's values. `place` names them in errors.
struct Reader {
  Text::Tag tag() const { return static_cast<Text::Tag>(author); }

  Value text(const std::string& bytes) const {
    const std::size_t valid = utf8::valid_prefix(bytes);
    require(valid == bytes.size(), place, " is not UTF-8 at byte ", valid);
    return Text(bytes, tag());
  }

  Value json(const std::string& bytes) const { return jinja::from_json(bytes, tag(), place); }

  Value object(const std::string& bytes) const {
    Value value = json(bytes);
    require(value.is<Dict>(), place, " must be a JSON object, not ", value.kind());
    return value;
  }

  /// Keys and all, the members of a JSON object, if there is one.
  void merge(const std::string& bytes, Dict& into) const {
    if (bytes.empty()) return;
    const Value members = object(bytes);
    for (const auto& [key, value] : members.as_dict().entries()) into.set(key, value);
  }

  Reader within(std::string_view part) const { return {author, str(place, ": ", part)}; }

  Author author;
  std::string place;
};

Value to_value(const ToolCall& call, const Reader& reader) {
  const Value arguments = reader.within("a tool call's arguments").object(call.arguments);
  Dict members;
  if (!call.id.empty()) members.set("id", reader.text(call.id));
  members.set("type", "function");
  members.set("function", Dict{{"name", reader.text(call.name)}, {"arguments", arguments}});
  return members;
}

// A template would write the placeholder of an image or a sound, and the model would get nothing in its place.
void refuse_media(const Value& parts, const std::string& place) {
  for (const Value& part : parts.items()) {
    for (const char* medium :
         {"image", "image_url", "audio", "audio_url", "input_audio", "video", "video_url", "file"}) {
      if (!part.is<Dict>() || (part.item("type") != medium && !part.item(medium).truth())) continue;
      fail(ErrorCode::unsupported, place, " has a part of the type \"", medium, "\", but models run as text alone");
    }
  }
}

Dict to_dict(const Message& message, std::size_t index) {
  const Reader reader{message.role == "assistant" ? Author::assistant : Author::user,
                      str("apply_chat_template: message ", index)};
  // Templates make tokens of a role, and some drop a message whose role they do not know.
  require(std::ranges::count(roles, message.role) > 0, reader.place, " has the role \"", message.role,
          R"(", not "system", "developer", "user", "assistant", "tool" or "ipython")");
  require(message.content.empty() || message.parts.empty(), reader.place, " has both content and parts");
  Dict fields;
  reader.within("fields").merge(message.fields, fields);
  require(fields.find("role") == nullptr, reader.place, " has a role among its fields");

  Dict members{{"role", message.role}};
  List parts, calls;
  for (const std::string& part : message.parts) parts.emplace_back(Dict{{"type", "text"}, {"text", reader.text(part)}});
  for (const ToolCall& call : message.tool_calls) calls.push_back(to_value(call, reader));
  if (!parts.empty()) {
    members.set("content", std::move(parts));
  } else if (!message.content.empty() || fields.find("tool_calls") == nullptr) {
    members.set("content", reader.text(message.content));
  }
  if (!calls.empty()) members.set("tool_calls", std::move(calls));
  if (!message.tool_call_id.empty()) members.set("tool_call_id", reader.text(message.tool_call_id));
  for (const auto& [key, value] : fields.entries()) members.set(key, value);

  if (const Value* content = members.find("content"); content != nullptr && !content->is<Text>()) {
    require(content->is<List>() || content->is<jinja::None>(), reader.place, " has ", content->kind(),
            " as its content, not a string or a list of parts");
    if (content->is<List>()) refuse_media(*content, reader.place);
  }
  return members;
}

/// Finds where the last message ends in the prompt, by a mark that it adds to that message.
class Continuation {
 public:
  explicit Continuation(Dict& message) {
    const Value content = Value(message).item("content");
    if (content.is<Text>()) {
      message.set("content", marked(content));
      return;
    }
    List parts = content.is<List>() ? content.items() : List();
    const auto last =
        std::find_if(parts.rbegin(), parts.rend(), [](const Value& part) { return part.item("text").is<Text>(); });
    require(last != parts.rend(), "apply_chat_template: the last message has no text to continue");
    Dict part = last->as_dict();
    part.set("text", marked(last->item("text")));
    *last = std::move(part);
    message.set("content", std::move(parts));
  }

  /// A template that trims the mark's space would have trimmed the message too.
  Text cut(const Text& prompt) const {
    const std::size_t end = prompt.bytes().rfind(mark);
    std::string_view kept = std::string_view(prompt.bytes()).substr(0, end);
    const std::string_view words = utf8::trim_back(utf8::trim_front(words_, jinja::is_space), jinja::is_space);
    require(end != std::string::npos && jinja::find(kept, words) != std::string::npos,
            "the template drops or changes the last message, so that it cannot be continued");
    if (prompt.bytes()[end + mark.size()] != ' ') kept = utf8::trim_back(kept, jinja::is_space);
    return prompt.part(kept);
  }

 private:
  static constexpr std::string_view mark = "THE_LAST_MESSAGE_ENDS_HERE";

  Text marked(const Value& text) {
    words_ = text.string();
    return text.as_text() + Text(str(mark, ' '), static_cast<Text::Tag>(Author::user));
  }

  std::string words_;
};

Value read_tools(const std::vector<std::string>& descriptions) {
  if (descriptions.empty()) return jinja::None{};
  List tools;
  for (const std::string& tool : descriptions) {
    tools.push_back(Reader{Author::user, str("apply_chat_template: tool ", tools.size())}.object(tool));
  }
  return tools;
}

ChatPrompt to_prompt(const Text& text) {
  std::vector<Author> authors(text.tags().size());
  std::ranges::transform(text.tags(), authors.begin(), [](Text::Tag tag) { return static_cast<Author>(tag); });
  return ChatPrompt(text.bytes(), std::move(authors));
}

}  // namespace

ChatPrompt ChatTemplate::apply(std::span<const Message> messages, const ChatTemplateOptions& options,
                               const std::map<std::string, std::string>& special_tokens) const {
  require(!messages.empty(), "apply_chat_template: the conversation has no messages");
  std::optional<Continuation> continuation;
  List conversation;
  for (const Message& message : messages) {
    Dict members = to_dict(message, conversation.size());
    if (options.continue_final_message && &message == &messages.back()) continuation.emplace(members);
    conversation.emplace_back(std::move(members));
  }

  Dict variables{{"documents", jinja::None{}}};
  for (const auto& [role, token] : special_tokens) variables.set(role, token);
  Reader{Author::user, "apply_chat_template: variables"}.merge(options.variables, variables);
  Dict from_options{{"messages", std::move(conversation)},
                    {"tools", read_tools(options.tools)},
                    {"add_generation_prompt", options.add_generation_prompt && !continuation}};
  if (options.enable_thinking) from_options.set("enable_thinking", *options.enable_thinking);
  for (const auto& [name, value] : from_options.entries()) {
    require(variables.find(name) == nullptr, "apply_chat_template: ", name.string(), " is an argument, not a variable");
    variables.set(name, value);
  }

  try {
    const Text prompt = jinja::render(text, variables);
    return continuation ? to_prompt(continuation->cut(prompt)) : to_prompt(prompt);
  } catch (const Error& error) {
    fail(error.code(), source, ": ", error.what());
  }
}

}  // namespace tegula::llm
