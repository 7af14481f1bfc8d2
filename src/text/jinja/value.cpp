#include "text/jinja/value.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/text.h"
#include "core/utf8.h"

namespace tegula::jinja {
namespace {

[[noreturn]] void mismatch(std::string_view wanted, const Value& value) {
  fail(ErrorCode::invalid_file, "expected ", wanted, ", but found ", value.kind());
}

bool is_number(const Value& value) { return value.is<std::int64_t>() || value.is<bool>(); }

thread_local std::size_t budget_left = SIZE_MAX;

}  // namespace

Budget::Budget(std::size_t bytes) { budget_left = bytes; }
Budget::~Budget() { budget_left = SIZE_MAX; }

void Budget::spend(std::size_t bytes) {
  if (bytes > budget_left) fail(ErrorCode::out_of_range, "the template passes its limit of time and memory");
  budget_left -= bytes;
}

std::size_t find(std::string_view text, std::string_view part) {
  const auto* found = static_cast<const char*>(memmem(text.data(), text.size(), part.data(), part.size()));
  Budget::spend(part.size() + (found != nullptr ? found - text.data() : text.size()));
  return found != nullptr ? found - text.data() : std::string_view::npos;
}

void refuse(std::string_view what) { fail(ErrorCode::unsupported, what, " is not supported"); }

bool is_space(char32_t code) { return utf8::is_space(code) || (code >= 0x1C && code <= 0x1F); }

Value::Value(Text text) {
  Budget::spend(Budget::step + text.bytes().size());
  data_ = std::make_shared<const Text>(std::move(text));
}

Value::Value(List list) {
  for (const Value& element : list) nest(element);
  data_ = std::make_shared<const List>(std::move(list));
}

Value::Value(Dict dict) {
  for (const auto& [key, member] : dict) nest(member);
  data_ = std::make_shared<const Dict>(std::move(dict));
}

void Value::nest(const Value& part) {
  Budget::spend(Budget::step);
  depth_ = std::max(depth_, part.depth_ + 1);
  if (depth_ > max_depth) fail(ErrorCode::out_of_range, "a value nests deeper than ", max_depth, " levels");
}

std::string_view Value::kind() const {
  static constexpr auto kinds =
      std::to_array<std::string_view>({"an undefined value", "none", "a boolean", "an integer", "a string", "a list",
                                       "a mapping", "a namespace", "a function"});
  return kinds[data_.index()];
}

std::int64_t Value::integer() const {
  if (!is_number(*this)) mismatch("an integer", *this);
  return is<bool>() ? static_cast<std::int64_t>(*get<bool>()) : *get<std::int64_t>();
}

const std::string& Value::string() const {
  if (!is<Text>()) mismatch("a string", *this);
  Budget::spend(get<Text>()->bytes().size());  // Whoever asks goes on to copy, search or compare it.
  return get<Text>()->bytes();
}

bool Value::truth() const {
  if (is_number(*this)) return integer() != 0;
  if (const auto* text = get<Text>()) return !text->bytes().empty();
  if (const auto* list = get<List>()) return !list->empty();
  if (const auto* dict = get<Dict>()) return !dict->empty();
  return !is<Undefined>() && !is<None>();
}

Text Value::text() const {
  if (is<Undefined>()) return {};
  if (is<None>()) return {"None"};
  if (is<bool>()) return {truth() ? "True" : "False"};
  if (is<std::int64_t>()) return str(integer());
  if (!is<Text>()) refuse(str("printing ", kind()));
  return get<Text>()->part(string());
}

List Value::items() const {
  if (const auto* list = get<List>()) {
    Budget::spend(list->size() * sizeof(Value));
    return *list;
  }
  if (is<Undefined>()) return {};
  if (!is<Text>()) refuse(str("iterating over ", kind()));
  List characters;
  for (std::string_view rest = string(); !rest.empty(); rest.remove_prefix(utf8::front(rest).size)) {
    characters.emplace_back(get<Text>()->part(rest.substr(0, utf8::front(rest).size)));
  }
  return characters;
}

Value Value::item(const Value& key) const {
  if (is<Undefined>()) fail(ErrorCode::invalid_file, "an undefined value has no item ", key.text().bytes());
  const Dict* members = is<Namespace>() ? get<Namespace>()->members : get<Dict>();
  if (members != nullptr && key.is<Text>()) {
    const auto member = members->find(key.string());
    return member == members->end() ? Value() : member->second;
  }
  if (!is_number(key)) return {};
  if (is<Text>()) return Value(items()).item(key);
  const auto* list = get<List>();
  if (list == nullptr) return {};
  const std::int64_t index = key.integer() + (key.integer() < 0 ? std::ssize(*list) : 0);
  return index >= 0 && index < std::ssize(*list) ? (*list)[index] : Value();
}

Value Value::slice(const Value& start, const Value& stop, const Value& step) const {
  if (!is<List>() && !is<Text>()) mismatch("a list or a string", *this);
  const List all = items();
  const std::int64_t size = std::ssize(all);
  const std::int64_t stride = step.is<None>() ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  if (stride == 0) fail(ErrorCode::invalid_file, "the step of a slice is zero");

  const std::int64_t low = stride > 0 ? 0 : -1;
  const std::int64_t high = low + size;
  const auto bound = [&](const Value& index, std::int64_t fallback) {
    return index.is<None>() ? fallback : std::clamp(index.integer() + (index.integer() < 0 ? size : 0), low, high);
  };
  const std::int64_t end = bound(stop, stride > 0 ? high : low);
  List picked;
  for (std::int64_t i = bound(start, stride > 0 ? low : high); stride > 0 ? i < end : i > end; i += stride) {
    picked.push_back(all[i]);
  }
  if (is<List>()) return picked;
  Text joined;
  for (const Value& character : picked) joined += character.text();
  return joined;
}

bool Value::contains(const Value& part) const {
  if (const auto* text = get<Text>()) return find(text->bytes(), part.string()) != std::string::npos;
  if (const auto* dict = get<Dict>()) return part.is<Text>() && dict->contains(part.string());
  return std::ranges::count(items(), part) > 0;
}

bool Value::operator==(const Value& other) const {
  Budget::spend(Budget::step);
  if (is_number(*this) && is_number(other)) return integer() == other.integer();
  if (data_ == other.data_) return true;
  if (data_.index() != other.data_.index()) return false;
  if (is<List>()) return *get<List>() == *other.get<List>();
  if (is<Dict>()) return *get<Dict>() == *other.get<Dict>();
  return is<Text>() && string() == other.string();
}

}  // namespace tegula::jinja
