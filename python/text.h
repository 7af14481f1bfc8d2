// Paths, text and conversations as arguments.
#pragma once

#include <nanobind/stl/map.h>

#include <string>
#include <vector>

#include "binding.h"
#include "tegula/hub.h"
#include "tegula/tokenizer.h"

namespace tegula::python {

struct Path {
  std::string text;
};
/// A `str` or an `os.PathLike`, in the file system's encoding.
std::optional<Path> to_path(nb::handle object) noexcept;

/// `hub::resolve`, which Ctrl-C interrupts. The caller must have released the GIL.
std::string resolve_model(const Path& name_or_path, bool weights, hub::Kind kind = hub::Kind::language_model);

/// Keeps a lone surrogate, so that the tokenizer can say where the text is not UTF-8.
std::string to_utf8(const nb::str& text);

/// Nothing unless `text` is a `tegula.llm.ChatPrompt`.
std::optional<llm::ChatPrompt> to_chat_prompt(const nb::str& text);

/// As transformers spells it: `[{"role": "user", "content": "..."}]`.
using JsonObject = nb::typed<nb::mapping, nb::str, nb::any>;
using Conversation = nb::typed<nb::sequence, JsonObject>;
using Tools = Conversation;
/// Needs the GIL.
std::string to_json(nb::handle value);
/// These take the GIL themselves.
std::vector<llm::Message> to_messages(const Conversation& conversation);
std::vector<std::string> to_tools(const std::optional<Tools>& tools);

using MessageList = nb::typed<nb::list, nb::typed<nb::dict, nb::str, nb::any>>;
MessageList from_messages(const std::vector<llm::Message>& messages);

}  // namespace tegula::python

template <>
struct nanobind::detail::type_caster<tegula::python::Path>
    : tegula::python::ArgumentCaster<tegula::python::Path, tegula::python::to_path> {
  static constexpr auto Name = const_name("str | os.PathLike[str]");
};
