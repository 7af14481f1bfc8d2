#include "text/jinja/value.h"

#include <algorithm>
#include <array>

#include "core/text.h"
#include "text/jinja/printing.h"

namespace tegula::jinja {
namespace {

std::vector<std::string_view> characters_of(const Text& text) {
  std::vector<std::string_view> characters;
  Budget::spend(text.bytes().size() * sizeof(std::string_view));
  for_each_character(text.bytes(), [&](char32_t, std::string_view bytes) { characters.push_back(bytes); });
  return characters;
}

/// Visits the positions that a slice picks from `size` elements.
void for_each_position(std::int64_t size, const Value& start, const Value& stop, const Value& step, const auto& visit) {
  const std::int64_t stride = step.is<None>() ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  if (stride == 0) fail(ErrorCode::invalid_file, "the step of a slice is zero");
  const std::int64_t low = stride > 0 ? 0 : -1;
  const std::int64_t high = low + size;
  const auto bound = [&](const Value& index, std::int64_t fallback) {
    return index.is<None>() ? fallback : std::clamp(index.integer() + (index.integer() < 0 ? size : 0), low, high);
  };
  const std::int64_t end = bound(stop, stride > 0 ? high : low);
  for (std::int64_t i = bound(start, stride > 0 ? low : high); stride > 0 ? i < end : i > end; i += stride) visit(i);
}

Value member_of(const Loop& loop, std::string_view name) {
  const std::int64_t index = loop.index, length = std::ssize(*loop.items);
  if (name == "index0" || name == "index") return index + (name == "index" ? 1 : 0);
  if (name == "revindex0" || name == "revindex") return length - index - (name == "revindex" ? 0 : 1);
  if (name == "depth0" || name == "depth") return name == "depth" ? 1 : 0;
  if (name == "first") return index == 0;
  if (name == "last") return index == length - 1;
  if (name == "length") return length;
  if (name == "previtem" && index > 0) return (*loop.items)[index - 1];
  if (name == "nextitem" && index + 1 < length) return (*loop.items)[index + 1];
  return {};
}

/// The same for keys that are equal. No string has the byte that the others start with.
std::string spelling_of(const Value& key) {
  if (key.is<Text>()) return key.string();
  return '\xFF' + (key.is_integer() ? str(key.integer()) : key.is<double>() ? str(key.number()) : repr(key).bytes());
}

}  // namespace

void mismatch(std::string_view wanted, const Value& found) {
  fail(ErrorCode::invalid_file, "expected ", wanted, ", but found ", found.kind());
}

Value::Value(Text text, Subtype subtype) : data_(std::make_shared<const Text>(std::move(text))), subtype_(subtype) {
  Budget::spend(2 * Budget::step);
}

Value::Value(List list, Subtype subtype) : subtype_(subtype) {
  for (const Value& element : list) nest(element);
  data_ = std::make_shared<const List>(std::move(list));
}

Value::Value(Dict dict) {
  for (const auto& [key, member] : dict.entries()) {
    nest(key);
    nest(member);
  }
  data_ = std::make_shared<const Dict>(std::move(dict));
}

Value::Value(Function function, const Value& captured) : data_(std::make_shared<const Function>(std::move(function))) {
  nest(captured);
}

Value Value::loop(const Value& list, std::int64_t index) {
  Value state;
  state.data_ = Loop{std::get<std::shared_ptr<const List>>(list.data_), index};
  state.nest(list);
  return state;
}

void Value::nest(const Value& part) {
  Budget::spend(Budget::step);
  depth_ = std::max(depth_, part.depth_ + 1);
  if (depth_ > max_depth) fail(ErrorCode::out_of_range, "a value nests deeper than ", max_depth, " levels");
}

std::string_view Value::kind() const {
  static constexpr auto kinds =
      std::to_array<std::string_view>({"an undefined value", "none", "a boolean", "an integer", "a float", "a string",
                                       "a list", "a mapping", "a namespace", "a function", "a loop"});
  return subtype_ == Subtype::view || subtype_ == Subtype::generator ? "an iterator" : kinds[data_.index()];
}

std::int64_t Value::integer() const {
  if (!is_integer()) mismatch("an integer", *this);
  return is<bool>() ? static_cast<std::int64_t>(*get<bool>()) : *get<std::int64_t>();
}

double Value::number() const {
  if (!is_number()) mismatch("a number", *this);
  return is<double>() ? *get<double>() : static_cast<double>(integer());
}

const Text& Value::as_text() const {
  if (!is<Text>()) mismatch("a string", *this);
  return *get<Text>();
}

const Dict& Value::as_dict() const {
  if (!is<Dict>()) mismatch("a mapping", *this);
  return *get<Dict>();
}

const std::string& Value::string() const {
  Budget::spend(as_text().bytes().size());  // Whoever asks goes on to copy, search or compare it.
  return as_text().bytes();
}

bool Value::truth() const {
  if (is_number()) return number() != 0;
  if (const auto* text = get<Text>()) return !text->bytes().empty();
  if (is<List>() || is<Dict>()) return subtype_ == Subtype::generator || length() > 0;
  return !is<Undefined>() && !is<None>();
}

Text Value::text() const {
  if (is<Undefined>()) return {};
  return is<Text>() ? as_text() : repr(*this);
}

List Value::items() const {
  List items;
  if (const auto* text = get<Text>()) {
    for (const std::string_view character : characters_of(*text)) items.emplace_back(text->part(character));
  } else if (const auto* dict = get<Dict>()) {
    for (const auto& [key, member] : dict->entries()) items.push_back(key);
  } else if (const auto* list = get<List>()) {
    items = *list;
  } else if (!is<Undefined>()) {
    mismatch("a list", *this);
  }
  Budget::spend(items.size() * sizeof(Value));
  return items;
}

std::int64_t Value::length() const {
  if (const auto* list = get<List>()) return std::ssize(*list);
  if (const auto* dict = get<Dict>()) return std::ssize(dict->entries());
  if (!is<Text>()) return std::ssize(items());
  return std::ranges::count_if(string(), [](char byte) { return (byte & 0xC0) != 0x80; });
}

Value Value::item(const Value& key) const {
  if (is<Undefined>()) fail(ErrorCode::invalid_file, "an undefined value has no item ", key.text().bytes());
  if (const Dict* members = is<Namespace>() ? get<Namespace>()->members : get<Dict>()) {
    const Value* member = members->find(key);
    return member == nullptr ? Value() : *member;
  }
  if (is<Loop>() && key.is<Text>()) return member_of(*get<Loop>(), key.string());
  if (!key.is_integer() || (!is<Text>() && !is<List>())) return {};
  const std::int64_t size = length();
  const std::int64_t index = key.integer() + (key.integer() < 0 ? size : 0);
  if (index < 0 || index >= size) return {};
  return is<Text>() ? slice(index, index + 1, None{}) : (*get<List>())[index];
}

Value Value::slice(const Value& start, const Value& stop, const Value& step) const {
  if (const auto* list = get<List>()) {
    List picked;
    for_each_position(length(), start, stop, step, [&](std::int64_t i) { picked.push_back((*list)[i]); });
    return {std::move(picked), subtype_};
  }
  if (!is<Text>()) mismatch("a list or a string", *this);
  const std::vector<std::string_view> characters = characters_of(as_text());
  Text picked;
  for_each_position(std::ssize(characters), start, stop, step,
                    [&](std::int64_t i) { picked.append(characters[i], as_text().tag_of(characters[i])); });
  return {std::move(picked), subtype_};
}

bool Value::contains(const Value& part) const {
  if (const auto* text = get<Text>()) return find(text->bytes(), part.string()) != std::string::npos;
  if (const auto* dict = get<Dict>()) return dict->find(part) != nullptr;
  return std::ranges::count(items(), part) > 0;
}

bool Value::operator==(const Value& other) const {
  Budget::spend(Budget::step);
  if (is_number() && other.is_number()) return std::is_eq(compare(other));
  if (data_ == other.data_) return true;
  if (data_.index() != other.data_.index()) return false;
  if (is<List>()) return subtype_ == other.subtype_ && *get<List>() == *other.get<List>();
  if (is<Dict>()) {
    return length() == other.length() && std::ranges::all_of(as_dict().entries(), [&](const Dict::Entry& entry) {
             const Value* theirs = other.as_dict().find(entry.first);
             return theirs != nullptr && *theirs == entry.second;
           });
  }
  return is<Text>() && as_text().bytes().size() == other.as_text().bytes().size() && string() == other.string();
}

std::partial_ordering Value::compare(const Value& other) const {
  Budget::spend(Budget::step);
  if (is_integer() && other.is_integer()) return integer() <=> other.integer();
  if (is<Text>()) return string() <=> other.string();
  if (!is<List>() || !other.is<List>()) return number() <=> other.number();
  const auto [ours, theirs] = std::ranges::mismatch(*get<List>(), *other.get<List>());
  if (ours == get<List>()->end() || theirs == other.get<List>()->end()) return length() <=> other.length();
  return ours->compare(*theirs);
}

Dict::Dict(std::initializer_list<Entry> entries) {
  for (const auto& [key, value] : entries) set(key, value);
}

void Dict::set(const Value& key, Value value) {
  Budget::spend(2 * Budget::step);
  const auto [position, is_new] = positions_.try_emplace(spelling_of(key), entries_.size());
  if (is_new) entries_.emplace_back(key, Value());
  entries_[position->second].second = std::move(value);
}

const Value* Dict::find(const Value& key) const {
  const auto position = positions_.find(spelling_of(key));
  return position == positions_.end() ? nullptr : &entries_[position->second].second;
}

List Dict::pairs() const {
  List pairs;
  for (const auto& [key, value] : entries_) pairs.emplace_back(List{key, value}, Subtype::tuple);
  return pairs;
}

void Arguments::bind(std::string_view function, std::span<const std::string_view> parameters) {
  const bool takes_more = !parameters.empty() && parameters.back() == "*";
  if (takes_more) parameters = parameters.first(parameters.size() - 1);
  if (!takes_more && positional.size() > parameters.size()) {
    refuse(str('`', function, "` with ", positional.size(), " argument(s)"));
  }
  for (const auto& [name, value] : named) {
    Budget::spend(parameters.size() * (name.size() + 1));
    if (takes_more || std::ranges::count(parameters, name) > 0) continue;
    refuse(str("the argument `", name, "` of `", function, '`'));
  }
  const std::size_t count = std::min(positional.size(), parameters.size());
  for (std::size_t i = 0; i < count; ++i) {
    if (find(parameters[i]) != nullptr) fail(ErrorCode::invalid_file, function, " gets `", parameters[i], "` twice");
    named.emplace_back(parameters[i], std::move(positional[i]));
  }
  positional.erase(positional.begin(), positional.begin() + static_cast<std::ptrdiff_t>(count));
}

const Value* Arguments::find(std::string_view name) const {
  Budget::spend(named.size() * (name.size() + 1));
  const auto argument = std::ranges::find(named, name, &std::pair<std::string_view, Value>::first);
  return argument == named.end() ? nullptr : &argument->second;
}

const Value& Arguments::operator[](std::string_view name) const {
  const Value* value = find(name);
  if (value == nullptr) fail(ErrorCode::invalid_file, "a call lacks its argument `", name, '`');
  return *value;
}

Value Arguments::get(std::string_view name, Value fallback) const {
  if (const Value* value = find(name)) return *value;
  return fallback;
}

}  // namespace tegula::jinja
