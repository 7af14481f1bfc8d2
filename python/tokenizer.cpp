#include <nanobind/stl/string_view.h>

#include "core/file.h"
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

}  // namespace

std::optional<llm::ChatPrompt> to_chat_prompt(const nb::str& text) {
  if (PyUnicode_CheckExact(text.ptr()) || !nb::isinstance(text, chat_prompt_type())) return {};
  const auto authors = nb::cast<nb::bytes>(text.attr("_authors"));
  const auto* first = static_cast<const llm::Author*>(authors.data());
  return llm::ChatPrompt(to_utf8(text), {first, first + authors.size()});
}

std::string to_utf8(const nb::str& text) {
  const auto bytes = nb::cast<nb::bytes>(text.attr("encode")("utf-8", "surrogatepass"));
  return {bytes.c_str(), bytes.size()};
}

std::vector<llm::Message> to_messages(const Conversation& conversation) {
  std::vector<llm::Message> messages;
  for (const auto& fields : conversation) {
    for (const auto& [key, value] : fields) {
      require(key == "role" || key == "content", "message ", messages.size(), " has '", key,
              "', which is not supported");
    }
    require(fields.size() == 2, "message ", messages.size(), " needs a 'role' and a 'content'");
    messages.push_back({fields.at("role"), fields.at("content")});
  }
  return messages;
}

void bind_tokenizer(nb::module_& module) {
  nb::class_<Tokenizer>(module, "Tokenizer", "Byte-pair encoding, with the same ids as Hugging Face's tokenizers.")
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
             std::optional<bool> enable_thinking) {
            return from_chat_prompt(
                self.apply_chat_template(to_messages(messages), {add_generation_prompt, enable_thinking}));
          },
          "messages"_a, nb::kw_only(), "add_generation_prompt"_a = true, "enable_thinking"_a = nb::none(),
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
}

}  // namespace tegula::python
