#include <nanobind/stl/string_view.h>

#include "core/file.h"
#include "tegula/reply.h"
#include "text.h"

namespace tegula::python {

using llm::DecodeStream;
using llm::TokenId;
using llm::Tokenizer;

namespace {

nb::object chat_prompt_type() { return nb::module_::import_("tegula._chat").attr("ChatPrompt"); }

nb::str from_chat_prompt(const llm::ChatPrompt& prompt) {
  const nb::bytes authors(prompt.authors().data(), prompt.authors().size());
  return nb::borrow<nb::str>(chat_prompt_type()(nb::str(prompt.data(), prompt.size()), authors));
}

nb::dict copy_of(nb::handle mapping) {
  return nb::borrow<nb::dict>(nb::module_::import_("builtins").attr("dict")(mapping));
}

// All but the role and plain content stays as it is written, since a template tells None from "" and from no key.
llm::Message to_message(nb::handle object, std::size_t index) {
  require(nb::hasattr(object, "keys"), "message ", index, " must be a dict, with a 'role' and a 'content'");
  const nb::dict fields = copy_of(object);
  require(fields.contains("role") && nb::isinstance<nb::str>(fields["role"]) &&
              (fields.contains("content") || fields.contains("tool_calls")),
          "message ", index, " needs a 'role' and a 'content'");
  const auto take = [&](const char* key) { return to_utf8(nb::str(fields.attr("pop")(key))); };
  llm::Message message{take("role")};
  const nb::object content = fields.attr("get")("content");
  if (nb::isinstance<nb::str>(content) && (nb::len(content) > 0 || fields.size() == 1))
    message.content = take("content");
  if (!fields.empty()) message.fields = to_json(fields);
  return message;
}

std::vector<TokenId> allowed_tokens(llm::GrammarMatcher& matcher, std::int64_t vocab_size) {
  require(vocab_size >= 0, "allowed_tokens: vocab_size is ", vocab_size);
  std::vector<std::uint32_t> mask((vocab_size + 31) / 32);
  matcher.fill_mask(mask);
  std::vector<TokenId> tokens;
  for (TokenId token = 0; token < vocab_size; ++token) {
    if ((mask[token / 32] >> token % 32 & 1) != 0) tokens.push_back(token);
  }
  return tokens;
}

void bind_grammar(nb::module_& module) {
  using llm::Grammar;
  using llm::GrammarMatcher;
  nb::class_<Grammar>(module, "Grammar", "A JSON schema or a regular expression, compiled.")
      .def_static(
          "json_schema",
          [](const nb::object& schema) {
            return Grammar::json_schema(nb::isinstance<nb::str>(schema) ? to_utf8(nb::str(schema)) : to_json(schema));
          },
          "schema"_a, "JSON that is valid under `schema`, which is a dict or JSON text.")
      .def_static("regex", &Grammar::regex, "pattern"_a, "The texts that `pattern` matches as a whole.")
      .def("matches", &Grammar::matches, "text"_a);

  nb::class_<GrammarMatcher>(module, "GrammarMatcher", "Follows one generation through a grammar.")
      .def(nb::init<const Grammar&, const Tokenizer&, std::vector<TokenId>>(), "grammar"_a, "tokenizer"_a,
           "end_tokens"_a = std::vector<TokenId>(), "`end_tokens` are allowed only where the text may end.")
      .def("allowed_tokens", allowed_tokens, "vocab_size"_a, "The ids below `vocab_size` that may come next.")
      .def("accept", &GrammarMatcher::accept, "token"_a, "Moves past `token`, or gives False if it is not allowed.")
      .def_prop_ro("can_end", &GrammarMatcher::can_end, "Whether the text so far is in the grammar.")
      .def_prop_ro("is_complete", &GrammarMatcher::is_complete, "Whether it can end and nothing more can follow.");
}

nb::typed<nb::dict, nb::str, nb::any> parse_reply(const llm::ReplyFormat& format, const std::vector<TokenId>& prompt,
                                                  const std::vector<TokenId>& tokens,
                                                  const std::optional<Tools>& tools) {
  llm::ReplyReader reader(format, prompt, {.tools = to_tools(tools)});
  std::string reasoning, content;
  nb::list calls;
  const auto add = [&](const llm::Reply& part) {
    reasoning += part.reasoning;
    content += part.content;
    for (const llm::ToolCall& call : part.tool_calls) {
      nb::dict function, entry;
      function["name"] = call.name;
      function["arguments"] = nb::module_::import_("json").attr("loads")(call.arguments);
      entry["type"] = "function";
      entry["function"] = function;
      calls.append(entry);
    }
  };
  for (const TokenId token : tokens) add(reader.push(token));
  add(reader.finish());

  nb::dict message;
  message["role"] = "assistant";
  message["content"] = content;
  if (!reasoning.empty()) message["reasoning_content"] = reasoning;
  if (!calls.empty()) message["tool_calls"] = calls;
  return message;
}

void bind_reply_format(nb::module_& module) {
  nb::class_<llm::ReplyFormat>(module, "ReplyFormat", "How a model marks its reasoning and its tool calls.")
      .def(nb::init<const Tokenizer&>(), "tokenizer"_a)
      .def("parse", parse_reply, "prompt_tokens"_a, "tokens"_a, nb::kw_only(), "tools"_a = nb::none(),
           "A reply as a message, with 'content' and perhaps 'reasoning_content' and 'tool_calls'.")
      .def(
          "grammar",
          [](const llm::ReplyFormat& self, const std::vector<TokenId>& prompt,
             const std::optional<llm::Grammar>& answer, const std::optional<Tools>& tools, bool requires_call) {
            return self.grammar(prompt, {.tools = to_tools(tools), .requires_call = requires_call, .answer = answer});
          },
          "prompt_tokens"_a, nb::kw_only(), "answer"_a = nb::none(), "tools"_a = nb::none(), "requires_call"_a = false,
          "What leaves reasoning free, and holds the rest of a reply to `answer` or to calls. None if nothing is "
          "held.");
}

}  // namespace

std::optional<llm::ChatPrompt> to_chat_prompt(const nb::str& text) {
  if (PyUnicode_CheckExact(text.ptr()) || !nb::isinstance(text, chat_prompt_type())) return {};
  const auto authors = nb::cast<nb::bytes>(text.attr("_authors"));
  const auto* first = static_cast<const llm::Author*>(authors.data());
  return llm::ChatPrompt(to_utf8(text), {first, first + authors.size()});
}

std::string to_json(nb::handle value) {
  return nb::cast<std::string>(nb::module_::import_("json").attr("dumps")(value));
}

std::string to_utf8(const nb::str& text) {
  const auto bytes = nb::cast<nb::bytes>(text.attr("encode")("utf-8", "surrogatepass"));
  return {bytes.c_str(), bytes.size()};
}

std::vector<llm::Message> to_messages(const Conversation& conversation) {
  const GilAcquire acquired;
  std::vector<llm::Message> messages;
  for (const nb::handle message : conversation) messages.push_back(to_message(message, messages.size()));
  return messages;
}

std::vector<std::string> to_tools(const std::optional<Tools>& tools) {
  if (!tools) return {};
  const GilAcquire acquired;
  std::vector<std::string> descriptions;
  for (const nb::handle tool : *tools) descriptions.push_back(to_json(tool));
  return descriptions;
}

MessageList from_messages(const std::vector<llm::Message>& messages) {
  nb::list list;
  for (const llm::Message& message : messages) {
    nb::dict members;
    members["role"] = message.role;
    if (!message.content.empty() || message.fields.empty()) members["content"] = message.content;
    if (!message.fields.empty()) members.update(nb::module_::import_("json").attr("loads")(message.fields));
    list.append(members);
  }
  return nb::borrow<MessageList>(list);
}

void bind_tokenizer(nb::module_& module) {
  nb::class_<Tokenizer>(module, "Tokenizer",
                        "BPE, WordPiece or Unigram, with the same ids as Hugging Face's tokenizers.")
      .def(
          "__init__",
          [](Tokenizer* self, const Path& source) {
            const GilRelease released;
            new (self) Tokenizer(is_file(source.text) ? source.text : resolve_model(source, false));
          },
          "name_or_path"_a, "Reads a tokenizer.json, a model's folder, a GGUF file, or a model on the hub.")
      .def(
          "encode",
          [](const Tokenizer& self, const nb::str& text, bool add_special_tokens) {
            const std::string bytes = to_utf8(text);
            const std::optional<llm::ChatPrompt> prompt = to_chat_prompt(text);
            const GilRelease released;
            return prompt ? self.encode(*prompt, {add_special_tokens}) : self.encode(bytes, {add_special_tokens});
          },
          "text"_a, nb::kw_only(), "add_special_tokens"_a = true)
      .def(
          "decode",
          [](const Tokenizer& self, const std::vector<TokenId>& ids, bool skip_special_tokens, bool continues_text) {
            return self.decode(ids, {skip_special_tokens, continues_text});
          },
          "ids"_a, nb::kw_only(), "skip_special_tokens"_a = false, "continues_text"_a = false, WithoutGil())
      .def_prop_ro("vocab_size", &Tokenizer::vocab_size, "One more than the largest id, added tokens included.")
      .def("token_to_id", &Tokenizer::token_to_id, "token"_a)
      .def("id_to_token", &Tokenizer::id_to_token, "id"_a)
      .def_prop_ro("bos_token_id", &Tokenizer::bos_token_id)
      .def_prop_ro("eos_token_id", &Tokenizer::eos_token_id)
      .def_prop_ro("has_chat_template", &Tokenizer::has_chat_template)
      .def(
          "apply_chat_template",
          [](const Tokenizer& self, const Conversation& messages, bool add_generation_prompt,
             std::optional<bool> enable_thinking, const std::optional<Tools>& tools, bool continue_final_message,
             const std::optional<JsonObject>& variables) {
            return from_chat_prompt(self.apply_chat_template(
                to_messages(messages), {add_generation_prompt, enable_thinking, to_tools(tools), continue_final_message,
                                        variables ? to_json(copy_of(*variables)) : ""}));
          },
          "messages"_a, nb::kw_only(), "add_generation_prompt"_a = true, "enable_thinking"_a = nb::none(),
          "tools"_a = nb::none(), "continue_final_message"_a = false, "variables"_a = nb::none(),
          "A conversation as a `ChatPrompt`, which is a string. Encode it with `add_special_tokens=False`.");

  nb::class_<DecodeStream>(module, "DecodeStream", "Decodes one token at a time, into whole characters.")
      .def(
          "__init__",
          [](DecodeStream* self, const Tokenizer& tokenizer, bool skip_special_tokens, bool continues_text) {
            new (self) DecodeStream(tokenizer, {skip_special_tokens, continues_text});
          },
          "tokenizer"_a, nb::kw_only(), "skip_special_tokens"_a = false, "continues_text"_a = false)
      .def("push", &DecodeStream::push, "id"_a, "The characters that `id` completes, which may be none.")
      .def("finish", &DecodeStream::finish, "U+FFFD if the last character is unfinished, otherwise nothing.");
  bind_grammar(module);
  bind_reply_format(module);
}

}  // namespace tegula::python
