// The operators, filters, tests, methods and functions of templates. One that is missing is refused only when it is
// reached, since templates have branches for tool calls that a plain conversation never takes.
#pragma once

#include <string_view>

#include "text/jinja/value.h"

namespace tegula::jinja {

Value apply_operator(std::string_view name, const Value& left, const Value& right);

/// The first argument is the operand or the object.
Value apply_filter(std::string_view name, const List& arguments);
bool apply_test(std::string_view name, const List& arguments);
Value call_method(std::string_view name, const List& arguments);

Dict global_functions();

}  // namespace tegula::jinja
