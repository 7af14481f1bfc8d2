#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/value.h"

namespace tegula::jinja {

/// Each kind lists its children. The `name` of a node is its variable, operator, attribute, filter or test.
struct Expression {
  enum class Kind {
    literal,
    variable,
    list,         ///< elements...
    dict,         ///< key, value, ...
    keyword,      ///< value: an argument written as name=value
    item,         ///< object, key
    slice,        ///< object, start, stop, step
    call,         ///< arguments...
    method,       ///< object, arguments...
    filter,       ///< operand, arguments...
    test,         ///< operand, arguments...
    negation,     ///< operand
    binary,       ///< left, right
    conditional,  ///< condition, value if true, value if false
  };

  Kind kind = Kind::literal;
  std::string name;
  std::vector<Expression> children;
  Value value;  ///< Of a literal.
};

struct Statement {
  enum class Kind { print, set, if_, for_, break_, continue_ };

  Kind kind;
  int line;
  Expression expression;
  std::vector<std::string> names;  ///< What a loop binds; or a variable to set, or a namespace and its member.
  std::vector<Statement> body;
  std::vector<Statement> otherwise;
};

std::vector<Statement> parse(std::string_view source);

}  // namespace tegula::jinja
