#include "formats/json.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "core/file_bytes.h"
#include "core/text.h"
#include "core/utf8.h"
#include "formats/impostor.h"

namespace tegula {
namespace {

using Node = nlohmann::json;

constexpr int max_nesting = 128;
constexpr std::size_t max_excerpt = 80;

const Node& unwrap(const void* node) { return *static_cast<const Node*>(node); }

// The parser does not recurse, but printing and searching a document do.
bool nests_too_deeply(std::string_view text) {
  std::int64_t depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (letter == '\\') ++i;
    } else if (letter == '[' || letter == '{') {
      if (++depth > max_nesting) return true;
    } else if (letter == ']' || letter == '}') {
      --depth;
    }
  }
  return false;
}

std::optional<std::string> path_to(const Node* wanted, const Node& from) {
  if (&from == wanted) return "";
  if (!from.is_structured()) return std::nullopt;
  for (auto child = from.begin(); child != from.end(); ++child) {
    if (const auto rest = path_to(wanted, *child)) {
      return from.is_array() ? str('[', child - from.begin(), ']', *rest) : str('.', child.key(), *rest);
    }
  }
  return std::nullopt;
}

// The parser's message, without its identifier and without the bytes that it quotes, which may not be text.
std::string_view cause_of(const Node::exception& error) {
  std::string_view message = error.what();
  message.remove_prefix(message.find("] ") + 2);
  return message.substr(0, message.find("; last read"));
}

}  // namespace

struct Json::Document {
  Node root;
  std::string source;
};

Json Json::read(const std::string& path) {
  constexpr std::size_t max_bytes = 1 << 29;
  const FileBytes file(path);
  if (file.size() > max_bytes) fail(ErrorCode::invalid_file, path, " has ", file.size(), " bytes, too many for JSON");
  return parse(file.text(), path);
}

Json Json::parse(std::string_view text, std::string source) {
  refuse_impostor(text, source);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") || text.substr(0, 2).find('\0') < 2) {
    fail(ErrorCode::invalid_file, source, " is not UTF-8 text: if it is UTF-16, save it as UTF-8");
  }
  if (nests_too_deeply(text)) fail(ErrorCode::invalid_file, source, " nests deeper than ", max_nesting, " levels");

  Node root;
  try {
    root = Node::parse(text);
  } catch (const Node::exception& error) {
    fail(ErrorCode::invalid_file, source, " is not valid JSON: ", cause_of(error));
  }
  const auto document = std::make_shared<const Document>(Document{std::move(root), std::move(source)});
  return {document, &document->root};
}

std::string Json::quote(std::string_view text) { return Node(text).dump(); }

bool Json::is_null() const { return unwrap(node_).is_null(); }
bool Json::is_bool() const { return unwrap(node_).is_boolean(); }
bool Json::is_number() const { return unwrap(node_).is_number(); }
bool Json::is_string() const { return unwrap(node_).is_string(); }
bool Json::is_array() const { return unwrap(node_).is_array(); }
bool Json::is_object() const { return unwrap(node_).is_object(); }

void Json::expect(bool condition, const char* kind) const {
  if (!condition) fail(ErrorCode::invalid_file, where(), " must be ", kind, ", but is ", excerpt());
}

bool Json::as_bool() const {
  expect(is_bool(), "true or false");
  return unwrap(node_).get<bool>();
}

std::int64_t Json::as_int() const {
  const Node& node = unwrap(node_);
  expect(is_number() && std::trunc(as_double()) == as_double(), "an integer");
  const bool fits = node.is_number_unsigned() ? std::in_range<std::int64_t>(node.get<std::uint64_t>())
                                              : node.is_number_integer() || std::abs(as_double()) < 0x1p63;
  expect(fits, "a 64-bit integer");
  return node.get<std::int64_t>();
}

double Json::as_double() const {
  expect(is_number(), "a number");
  return unwrap(node_).get<double>();
}

const std::string& Json::as_string() const {
  expect(is_string(), "a string");
  return unwrap(node_).get_ref<const std::string&>();
}

std::vector<std::int64_t> Json::as_ints() const {
  std::vector<std::int64_t> numbers;
  for (const Json& element : elements()) numbers.push_back(element.as_int());
  return numbers;
}

std::vector<Json> Json::elements() const {
  expect(is_array(), "a list");
  std::vector<Json> elements;
  elements.reserve(unwrap(node_).size());
  for (const Node& element : unwrap(node_)) elements.push_back({document_, &element});
  return elements;
}

std::vector<std::pair<std::string_view, Json>> Json::members() const {
  expect(is_object(), "an object");
  std::vector<std::pair<std::string_view, Json>> members;
  members.reserve(unwrap(node_).size());
  for (const auto& [key, value] : unwrap(node_).get_ref<const Node::object_t&>()) {
    members.emplace_back(key, Json(document_, &value));
  }
  return members;
}

std::optional<Json> Json::find(std::string_view key) const {
  expect(is_object(), "an object");
  const auto member = unwrap(node_).find(key);
  if (member == unwrap(node_).end() || member->is_null()) return std::nullopt;
  return Json(document_, &*member);
}

Json Json::at(std::string_view key) const {
  if (const auto member = find(key)) return *member;
  fail(ErrorCode::invalid_file, where(), " has no \"", key, "\"");
}

bool Json::bool_or(std::string_view key, bool fallback) const {
  const auto member = find(key);
  return member ? member->as_bool() : fallback;
}

std::int64_t Json::int_or(std::string_view key, std::int64_t fallback) const {
  const auto member = find(key);
  return member ? member->as_int() : fallback;
}

double Json::double_or(std::string_view key, double fallback) const {
  const auto member = find(key);
  return member ? member->as_double() : fallback;
}

std::string Json::string_or(std::string_view key, std::string_view fallback) const {
  const auto member = find(key);
  return member ? member->as_string() : std::string(fallback);
}

std::string Json::where() const {
  const std::string path = path_to(&unwrap(node_), document_->root).value_or("");
  return path.empty() ? document_->source : str(document_->source, ": ", path.substr(path.starts_with('.') ? 1 : 0));
}

std::string Json::excerpt() const {
  std::string text = unwrap(node_).dump();
  if (text.size() <= max_excerpt) return text;
  text.resize(utf8::valid_prefix(std::string_view(text).substr(0, max_excerpt)));
  return text + "...";
}

}  // namespace tegula
