// The methods that transformers' sandbox allows: none of them changes its object.
#include <algorithm>
#include <array>

#include "core/text.h"
#include "text/jinja/builtins.h"
#include "text/jinja/string_operations.h"

namespace tegula::jinja {
namespace {

using Self = const Value&;
using Given = const Arguments&;

template <Side side>
Value strip_side(Self self, Given given) {
  return strip(self, given.get("chars", None{}), side);
}

template <Case wanted>
Value to_case(Self self, Given) {
  return change_case(self, wanted);
}

bool has_affix(std::string_view text, std::string_view affix, Side side) {
  return side == Side::left ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side side>
Value has_any_affix(Self self, Given given) {
  const Value& affix = given["affix"];
  return std::ranges::any_of(affix.is<List>() ? affix.items() : List(1, affix),
                             [&](const Value& each) { return has_affix(self.as_text().bytes(), each.string(), side); });
}

template <Side side>
Value remove_affix(Self self, Given given) {
  const std::string_view text = self.as_text().bytes(), affix = given["affix"].string();
  if (!has_affix(text, affix, side)) return self;
  return self.as_text().part(text.substr(side == Side::left ? affix.size() : 0, text.size() - affix.size()));
}

List split_from_end(const Text& text, const Value& separator, std::int64_t limit) {
  List parts = split(text.reversed(), separator.as_text().reversed(), limit);
  std::ranges::reverse(parts);
  for (Value& part : parts) part = part.as_text().reversed();
  return parts;
}

template <Side side>
Value split_from(Self self, Given given) {
  const auto cut = side == Side::left ? split : split_from_end;
  return cut(self.as_text(), given.get("sep", None{}), given.get("maxsplit", -1).integer());
}

template <Side side>
Value find_from(Self self, Given given) {
  const List parts = (side == Side::left ? split : split_from_end)(self.as_text(), given["sub"].as_text(), 1);
  return parts.size() == 1 ? -1 : parts.front().length();
}

Value replace_in(Self self, Given given) {
  return replace(self.as_text(), given["old"].as_text(), given["new"].as_text(), given.get("count", -1).integer());
}

constexpr auto string_methods = std::to_array<Builtin>({
    {"strip", "chars", strip_side<Side::both>},
    {"lstrip", "chars", strip_side<Side::left>},
    {"rstrip", "chars", strip_side<Side::right>},
    {"startswith", "affix", has_any_affix<Side::left>},
    {"endswith", "affix", has_any_affix<Side::right>},
    {"removeprefix", "affix", remove_affix<Side::left>},
    {"removesuffix", "affix", remove_affix<Side::right>},
    {"split", "sep maxsplit", split_from<Side::left>},
    {"rsplit", "sep maxsplit", split_from<Side::right>},
    {"find", "sub", find_from<Side::left>},
    {"rfind", "sub", find_from<Side::right>},
    {"lower", "", to_case<Case::lower>},
    {"upper", "", to_case<Case::upper>},
    {"capitalize", "", to_case<Case::capitalized>},
    {"title", "", to_case<Case::title>},
    {"replace", "old new count", replace_in},
    {"splitlines", "", [](Self self, Given) -> Value { return split_lines(self.as_text()); }},
    {"join", "parts", [](Self self, Given given) -> Value { return join(given["parts"].items(), self.as_text()); }},
    {"format", "*", [](Self self, Given given) -> Value { return format_braces(self.as_text(), given); }},
    {"count", "sub",
     [](Self self, Given given) -> Value { return std::ssize(split(self.as_text(), given["sub"].as_text(), -1)) - 1; }},
});

Value get_or(Self self, Given given) {
  const Value* member = self.as_dict().find(given["key"]);
  return member != nullptr ? *member : given.get("default", None{});
}

Value values_of(Self self, Given) {
  List values;
  for (const auto& [key, value] : self.as_dict().entries()) values.push_back(value);
  return {std::move(values), Subtype::view};
}

constexpr auto dict_methods = std::to_array<Builtin>({
    {"get", "key default", get_or},
    {"items", "", [](Self self, Given) { return Value(self.as_dict().pairs(), Subtype::view); }},
    {"keys", "", [](Self self, Given) { return Value(self.items(), Subtype::view); }},
    {"values", "", values_of},
    {"copy", "", [](Self self, Given) { return self; }},
});

Value index_of(Self self, Given given) {
  const List& list = *self.get<List>();
  const auto found = std::ranges::find(list, given["value"]);
  if (found == list.end()) fail(ErrorCode::invalid_file, "`index` does not find its value in the list");
  return found - list.begin();
}

constexpr auto list_methods = std::to_array<Builtin>({
    {"index", "value", index_of},
    {"count", "value",
     [](Self self, Given given) -> Value { return std::ranges::count(self.items(), given["value"]); }},
    {"copy", "", [](Self self, Given) { return self; }},
});

Value cycle(Self self, Given given) {
  if (given.positional.empty()) fail(ErrorCode::invalid_file, "`cycle` has no values");
  return given.positional[self.get<Loop>()->index % std::ssize(given.positional)];
}

constexpr auto loop_methods = std::to_array<Builtin>({{"cycle", "*", cycle}});

/// Undefined if there is none.
Value bind_method(const Value& object, const Value& name) {
  std::span<const Builtin> table;
  if (object.is<Text>()) table = string_methods;
  if (object.is<Dict>()) table = dict_methods;
  if (object.is<List>()) table = list_methods;
  if (object.is<Loop>()) table = loop_methods;
  const Builtin* method = name.is<Text>() ? find_builtin(table, name.as_text().bytes()) : nullptr;
  if (method == nullptr) return {};
  return {Function{[method, object](Arguments arguments) { return (*method)(object, std::move(arguments)); }}, object};
}

}  // namespace

Value get_attribute(const Value& object, const Value& name) {
  const Value method = bind_method(object, name);
  return method.is<Undefined>() ? object.item(name) : method;
}

Value get_item(const Value& object, const Value& key) {
  const Value item = object.item(key);
  return item.is<Undefined>() ? bind_method(object, key) : item;
}

}  // namespace tegula::jinja
