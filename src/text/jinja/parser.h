#pragma once

#include <optional>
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
    block,        ///< The text that the body of the statement has printed.
    list,         ///< elements...
    tuple,        ///< elements...
    dict,         ///< key, value, ...
    keyword,      ///< value: an argument written as name=value, or the operator and the right side of a comparison
    attribute,    ///< object
    item,         ///< object, key
    slice,        ///< object, start, stop, step
    call,         ///< function, arguments...
    filter,       ///< operand, arguments...
    test,         ///< operand, arguments...
    negation,     ///< operand
    binary,       ///< left, right
    comparison,   ///< first operand, keywords...
    conditional,  ///< condition, value if true, value if false
  };

  Kind kind = Kind::literal;
  std::string name;
  std::vector<Expression> children;
  Value value;  ///< Of a literal; or the name of an attribute.
};

struct Statement {
  enum class Kind { print, set, set_member, if_, for_, macro, break_, continue_ };

  Kind kind;
  int line;
  Expression expression;           ///< Of a macro: a list of its parameters, as keywords with their defaults.
  std::vector<std::string> names;  ///< What is bound; or a namespace and its member.
  std::vector<Statement> body;
  std::vector<Statement> otherwise;
  std::optional<Expression> loop_filter;
};

std::vector<Statement> parse(std::string_view source);

}  // namespace tegula::jinja
