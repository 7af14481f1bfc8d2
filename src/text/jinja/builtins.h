// The operators, filters, tests, methods and functions of templates. One that is missing is refused only when it is
// reached, since templates have branches that most conversations never take.
#pragma once

#include <span>
#include <string_view>

#include "text/jinja/value.h"

namespace tegula::jinja {

Value apply_operator(std::string_view name, const Value& left, const Value& right);
Value apply_filter(std::string_view name, const Value& operand, Arguments arguments);
bool apply_test(std::string_view name, const Value& operand, Arguments arguments);

/// `object.name` prefers a method to an item, and `object[key]` an item to a method.
Value get_attribute(const Value& object, const Value& name);
Value get_item(const Value& object, const Value& key);

Dict global_functions();
/// `dict(...)`, whose arguments `namespace(...)` takes too.
Dict make_dict(const Arguments& arguments);

/// A row of a table of filters, tests, methods or functions.
struct Builtin {
  std::string_view name;
  std::string_view parameters;  ///< Their names, with spaces between. A last "*" takes whatever else is given.
  Value (*function)(const Value& self, const Arguments& arguments);

  Value operator()(const Value& self, Arguments arguments) const;
};
/// Null if there is none.
const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);

}  // namespace tegula::jinja
