// What follows `|`.
#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "core/text.h"
#include "text/jinja/builtins.h"
#include "text/jinja/from_json.h"
#include "text/jinja/printing.h"
#include "text/jinja/string_operations.h"

namespace tegula::jinja {
namespace {

using Self = const Value&;
using Given = const Arguments&;

Value to_string(Self self, Given) { return self.is<Text>() ? self : Value(self.text()); }
Value generator(List items) { return {std::move(items), Subtype::generator}; }

template <class Number>
std::optional<Number> parse_number(const Value& text) {
  const Value trimmed = strip(text, None{}, Side::both);
  const std::string_view digits = trimmed.string();
  const char* const end = digits.data() + digits.size();
  Number number{};
  const auto [stop, error] = std::from_chars(digits.data() + (digits.starts_with('+') ? 1 : 0), end, number);
  return error == std::errc() && stop == end ? std::optional(number) : std::nullopt;
}

std::optional<double> as_float(Self self) {
  if (self.is<Text>()) return parse_number<double>(self);
  return self.is_number() || self.is<Undefined>() ? std::optional(self.number()) : std::nullopt;
}

Value to_float(Self self, Given given) {
  const std::optional<double> number = as_float(self);
  return number ? *number : given.get("default", 0.0);
}

Value to_int(Self self, Given given) {
  if (self.is_integer()) return self.integer();
  if (const auto whole = self.is<Text>() ? parse_number<std::int64_t>(self) : std::nullopt) return *whole;
  const std::optional<double> number = as_float(self);
  if (!number || !std::isfinite(*number)) return given.get("default", 0);
  if (std::abs(*number) >= 0x1p63) refuse(str("an integer as large as ", *number));
  return static_cast<std::int64_t>(*number);
}

// Python rounds the exact decimal value, as printing does.
Value round_number(Self self, Given given) {
  const std::int64_t precision = given.get("precision", 0).integer();
  if (precision < 0 || precision > 100) refuse(str("rounding to ", precision, " digits"));
  const std::string method = given.get("method", "common").string();
  if (method == "floor" || method == "ceil") {
    const double scale = std::pow(10.0, precision), scaled = self.number() * scale;
    return ((method == "floor" ? std::floor(scaled) : std::ceil(scaled)) + 0.0) / scale;
  }
  if (method != "common") refuse(str("rounding by ", method));
  if (self.is_integer()) return self.integer();
  std::array<char, 512> digits{};
  double number = self.number();
  const auto written = std::to_chars(digits.data(), digits.data() + digits.size(), number, std::chars_format::fixed,
                                     static_cast<int>(precision));
  std::from_chars(digits.data(), written.ptr, number);
  return number;
}

Value absolute(Self self, Given) {
  if (self.is<double>()) return std::abs(self.number());
  return apply_operator("*", self.integer(), self.integer() < 0 ? -1 : 1);
}

Value or_default(Self self, Given given) {
  const bool is_missing = self.is<Undefined>() || (given.get("boolean", false).truth() && !self.truth());
  return is_missing ? given.get("default_value", "") : self;
}

Text indentation(const Value& width) { return width.is<Text>() ? width.as_text() : repeat({" "}, width.integer()); }

Value indent(Self self, Given given) {
  const Text margin = indentation(given.get("width", 4));
  const bool first = given.get("first", false).truth(), blank = given.get("blank", false).truth();
  List lines = split_lines(self.as_text() + Text("\n"));
  for (Value& line : lines) {
    if (&line == lines.data() ? first : blank || line.truth()) line = margin + line.as_text();
  }
  return {join(lines, {"\n"}), self.subtype()};
}

Value dump_json(Self self, Given given) {
  JsonStyle style{.ensure_ascii = given.get("ensure_ascii", false).truth(),
                  .sort_keys = given.get("sort_keys", false).truth()};
  if (const Value width = given.get("indent", None{}); !width.is<None>()) {
    style.indent = indentation(width);
    style.comma = Text(",");
  }
  if (const Value separators = given.get("separators", None{}); !separators.is<None>()) {
    style.comma = separators.item(0).as_text();
    style.colon = separators.item(1).as_text();
  }
  return to_json(self, style);
}

Value load_json(Self self, Given) {
  return from_json(self.string(), self.as_text().tag_of(self.string()), "the operand of `from_json`");
}

Value replace_in(Self self, Given given) {
  const Value count = given.get("count", None{});
  return replace(self.text(), given["old"].text(), given["new"].text(), count.is<None>() ? -1 : count.integer());
}

template <Case wanted>
Value to_case(Self self, Given) {
  return change_case(self, wanted);
}

/// The part of `item` at a path such as "function.name", or without one the whole.
Value follow(Value item, const Value& path) {
  if (!path.is<Text>()) return path.is<None>() ? item : get_item(item, path);
  for (const Value& key : split(path.as_text(), ".", -1)) {
    const std::optional<std::int64_t> index = parse_number<std::int64_t>(key);
    item = get_item(item, index ? Value(*index) : key);
  }
  return item;
}

List attributes_of(Self self, Given given) {
  const Value path = given.get("attribute", None{});
  List items = self.items();
  for (Value& item : items) item = follow(item, path);
  return items;
}

/// What an item is sorted and told from others by.
Value key_of(const Value& item, const Value& path, Given given) {
  const Value key = follow(item, path);
  return key.is<Text>() && !given.get("case_sensitive", false).truth() ? change_case(key, Case::lower) : key;
}

List sorted(List items, const Value& path, bool reverse, Given given) {
  std::vector<Dict::Entry> keyed;
  for (const Value& item : items) keyed.emplace_back(key_of(item, path, given), item);
  std::ranges::stable_sort(keyed, [&](const Dict::Entry& a, const Dict::Entry& b) {
    return std::is_lt(reverse ? b.first.compare(a.first) : a.first.compare(b.first));
  });
  std::ranges::transform(keyed, items.begin(), &Dict::Entry::second);
  return items;
}

Value sort(Self self, Given given) {
  return sorted(self.items(), given.get("attribute", None{}), given.get("reverse", false).truth(), given);
}

Value sort_dict(Self self, Given given) {
  const int position = given.get("by", "key") == "value" ? 1 : 0;
  return sorted(self.as_dict().pairs(), position, given.get("reverse", false).truth(), given);
}

template <bool largest>
Value extreme(Self self, Given given) {
  return Value(sorted(self.items(), given.get("attribute", None{}), largest, given)).item(0);
}

Value unique(Self self, Given given) {
  Dict seen;
  List kept;
  for (const Value& item : self.items()) {
    const Value key = key_of(item, given.get("attribute", None{}), given);
    if (seen.find(key) == nullptr) kept.push_back(item);
    seen.set(key, true);
  }
  return generator(std::move(kept));
}

Value reverse(Self self, Given) {
  return self.is<Text>() ? self.slice(None{}, None{}, -1) : generator(self.items()).slice(None{}, None{}, -1);
}

Value sum(Self self, Given given) {
  Value total = given.get("start", 0);
  for (const Value& term : attributes_of(self, given)) total = apply_operator("+", total, term);
  return total;
}

/// The arguments that are left over, for the filter or the test that `name` names.
Arguments passed_on(Given given, std::string_view name) {
  Budget::spend((given.positional.size() + given.named.size()) * Budget::step);
  Arguments rest = given;
  std::erase_if(rest.named, [&](const auto& argument) { return argument.first == name; });
  return rest;
}

Value map(Self self, Given given) {
  List items = self.truth() ? self.items() : List();
  for (Value& item : items) {
    if (const Value* filter = given.find("filter")) {
      item = apply_filter(filter->string(), item, passed_on(given, "filter"));
    } else {
      item = follow(item, given["attribute"]);
      if (item.is<Undefined>() && !given.get("default", None{}).is<None>()) item = given["default"];
    }
  }
  return generator(std::move(items));
}

template <bool wanted>
Value select(Self self, Given given) {
  const Value path = given.get("attribute", None{});
  const Value* test = given.find("test");
  List kept;
  for (const Value& item : self.truth() ? self.items() : List()) {
    const Value operand = follow(item, path);
    Budget::spend(given.positional.size() * Budget::step);
    const bool passes = test != nullptr ? apply_test(test->string(), operand, {given.positional}) : operand.truth();
    if (passes == wanted) kept.push_back(item);
  }
  return generator(std::move(kept));
}

template <int index>
Value end_item(Self self, Given) {
  return (self.is<List>() || self.is<Text>() ? self : Value(self.items())).item(index);
}

Value length(Self self, Given) { return self.length(); }
Value escape_html(Self self, Given) { return escape(self); }

constexpr auto filters = std::to_array<Builtin>({
    {"abs", "", absolute},
    {"capitalize", "", to_case<Case::capitalized>},
    {"count", "", length},
    {"d", "default_value boolean", or_default},
    {"default", "default_value boolean", or_default},
    {"dictsort", "case_sensitive by reverse", sort_dict},
    {"e", "", escape_html},
    {"escape", "", escape_html},
    {"first", "", end_item<0>},
    {"float", "default", to_float},
    {"format", "*", [](Self self, Given given) -> Value { return format_percent(self.text(), given.positional); }},
    {"from_json", "", load_json},
    {"indent", "width first blank", indent},
    {"int", "default", to_int},
    {"items", "", [](Self self, Given) { return generator(self.is<Undefined>() ? List() : self.as_dict().pairs()); }},
    {"join", "d attribute",
     [](Self self, Given given) -> Value { return join(attributes_of(self, given), given.get("d", "").text()); }},
    {"last", "", end_item<-1>},
    {"length", "", length},
    {"list", "", [](Self self, Given) -> Value { return self.items(); }},
    {"lower", "", to_case<Case::lower>},
    {"map", "filter *", map},
    {"max", "case_sensitive attribute", extreme<true>},
    {"min", "case_sensitive attribute", extreme<false>},
    {"reject", "test *", select<false>},
    {"rejectattr", "attribute test *", select<false>},
    {"replace", "old new count", replace_in},
    {"reverse", "", reverse},
    {"round", "precision method", round_number},
    {"safe", "", [](Self self, Given) { return Value(self.text(), Subtype::markup); }},
    {"select", "test *", select<true>},
    {"selectattr", "attribute test *", select<true>},
    {"sort", "reverse case_sensitive attribute", sort},
    {"string", "", to_string},
    {"sum", "attribute start", sum},
    {"title", "", to_case<Case::filter_title>},
    {"tojson", "ensure_ascii indent separators sort_keys", dump_json},
    {"trim", "chars",
     [](Self self, Given given) { return strip(to_string(self, {}), given.get("chars", None{}), Side::both); }},
    {"unique", "case_sensitive attribute", unique},
    {"upper", "", to_case<Case::upper>},
});

}  // namespace

Value apply_filter(std::string_view name, const Value& operand, Arguments arguments) {
  const Builtin* filter = find_builtin(filters, name);
  if (filter == nullptr) refuse(str("the filter `", name, '`'));
  return (*filter)(operand, std::move(arguments));
}

}  // namespace tegula::jinja
