// What follows `is`.
#include <array>

#include "core/text.h"
#include "text/jinja/builtins.h"

namespace tegula::jinja {
namespace {

template <class... Kinds>
Value is_any(const Value& self, const Arguments&) {
  return (self.is<Kinds>() || ...);
}

Value is_same(const Value& self, const Arguments& arguments) {
  const Value& other = arguments["other"];
  if (!other.is<None>() && !other.is<bool>()) refuse(str("`sameas` with ", other.kind()));
  return self.kind() == other.kind() && self == other;
}

Value is_sequence(const Value& self, const Arguments& arguments) {
  return self.subtype() != Subtype::generator && is_any<Text, List, Dict, Undefined>(self, arguments).truth();
}

using Self = const Value&;
using Given = const Arguments&;

constexpr auto tests = std::to_array<Builtin>({
    {"defined", "", [](Self self, Given) -> Value { return !self.is<Undefined>(); }},
    {"undefined", "", is_any<Undefined>},
    {"none", "", is_any<None>},
    {"string", "", is_any<Text>},
    {"mapping", "", is_any<Dict>},
    {"iterable", "", is_any<Text, List, Dict, Undefined>},
    {"sequence", "", is_sequence},
    {"callable", "", is_any<Function, Undefined>},
    {"boolean", "", is_any<bool>},
    {"integer", "", is_any<std::int64_t>},
    {"float", "", is_any<double>},
    {"number", "", is_any<bool, std::int64_t, double>},
    {"true", "", [](Self self, Given) -> Value { return self.is<bool>() && self.truth(); }},
    {"false", "", [](Self self, Given) -> Value { return self.is<bool>() && !self.truth(); }},
    {"even", "", [](Self self, Given) -> Value { return apply_operator("%", self, 2) == 0; }},
    {"odd", "", [](Self self, Given) -> Value { return apply_operator("%", self, 2) == 1; }},
    {"divisibleby", "num",
     [](Self self, Given given) -> Value { return apply_operator("%", self, given["num"]) == 0; }},
    {"sameas", "other", is_same},
});

/// A comparison is a test too, under its sign and under these names.
constexpr auto comparisons = std::to_array<std::array<std::string_view, 3>>({
    {"==", "eq", "equalto"},
    {"!=", "ne", "ne"},
    {"<", "lt", "lessthan"},
    {"<=", "le", "le"},
    {">", "gt", "greaterthan"},
    {">=", "ge", "ge"},
    {"in", "in", "in"},
});

}  // namespace

bool apply_test(std::string_view name, const Value& operand, Arguments arguments) {
  if (const Builtin* test = find_builtin(tests, name)) return (*test)(operand, std::move(arguments)).truth();
  for (const auto& [sign, word, longer_word] : comparisons) {
    if (name != sign && name != word && name != longer_word) continue;
    arguments.bind(name, std::to_array<std::string_view>({"other"}));
    return apply_operator(sign, operand, arguments["other"]).truth();
  }
  refuse(str("the test `", name, '`'));
}

}  // namespace tegula::jinja
