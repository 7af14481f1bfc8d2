#include "text/jinja/render.h"

#include <deque>
#include <ranges>

#include "core/text.h"
#include "text/jinja/builtins.h"
#include "text/jinja/parser.h"

namespace tegula::jinja {
namespace {

constexpr std::size_t least_budget = std::size_t{1} << 26;
constexpr std::size_t budget_for_each_byte = 1024;

std::size_t bytes_in(const Value& value) {
  std::size_t bytes = Budget::step + (value.is<Text>() ? value.string().size() : 0);
  if (const auto* list = value.get<List>()) {
    for (const Value& element : *list) bytes += bytes_in(element);
  } else if (const auto* dict = value.get<Dict>()) {
    for (const auto& [key, member] : *dict) bytes += bytes_in(member);
  }
  return bytes;
}

enum class Flow { onward, break_, continue_ };

Dict loop_state(const List& items, std::int64_t index) {
  const std::int64_t length = std::ssize(items);
  return {{"index0", index},
          {"index", index + 1},
          {"revindex0", length - index - 1},
          {"revindex", length - index},
          {"first", index == 0},
          {"last", index == length - 1},
          {"length", length},
          {"previtem", index > 0 ? items[index - 1] : Value()},
          {"nextitem", index + 1 < length ? items[index + 1] : Value()}};
}

void bind(const std::vector<std::string>& names, const Value& item, Dict& scope) {
  const List values = names.size() == 1 ? List(1, item) : item.items();
  if (values.size() != names.size()) {
    fail(ErrorCode::invalid_file, "cannot unpack ", values.size(), " values into ", names.size(), " names");
  }
  for (std::size_t i = 0; i < names.size(); ++i) scope[names[i]] = values[i];
}

class Renderer {
 public:
  explicit Renderer(Dict variables) : scopes_{global_functions(), std::move(variables)} {}

  Text run(const std::vector<Statement>& program) && {
    try {
      if (execute(program) != Flow::onward) fail(ErrorCode::invalid_file, "break or continue is outside a loop");
    } catch (const Error& error) {
      fail(error.code(), "line ", line_, ": ", error.what());
    }
    return std::move(output_);
  }

 private:
  Flow execute(const std::vector<Statement>& body) {
    for (const Statement& statement : body) {
      if (const Flow flow = execute(statement); flow != Flow::onward) return flow;
    }
    return Flow::onward;
  }

  Flow execute(const Statement& statement) {
    using enum Statement::Kind;
    line_ = statement.line;
    const Value value = evaluate(statement.expression);
    switch (statement.kind) {
      case print: output_ += value.text(); break;
      case set: assign(statement.names, value); break;
      case for_: iterate(statement, value.items()); break;
      case if_: return execute(value.truth() ? statement.body : statement.otherwise);
      case break_: return Flow::break_;
      case continue_: return Flow::continue_;
    }
    return Flow::onward;
  }

  void assign(const std::vector<std::string>& names, const Value& value) {
    if (names.size() == 1) {
      scopes_.back()[names[0]] = value;
      return;
    }
    const Value owner = lookup(names[0]);
    if (!owner.is<Namespace>()) fail(ErrorCode::invalid_file, names[0], " is not a namespace");
    (*owner.get<Namespace>()->members)[names[1]] = value;
  }

  // Each iteration has a scope of its own, so only a namespace carries a value to the next.
  void iterate(const Statement& loop, const List& items) {
    Flow flow = Flow::onward;
    for (std::int64_t index = 0; index < std::ssize(items) && flow != Flow::break_; ++index) {
      scopes_.push_back({{"loop", loop_state(items, index)}});
      bind(loop.names, items[index], scopes_.back());
      flow = execute(loop.body);
      scopes_.pop_back();
    }
  }

  Value lookup(const std::string& name) const {
    for (const Dict& scope : std::views::reverse(scopes_)) {
      if (const auto entry = scope.find(name); entry != scope.end()) return entry->second;
    }
    return {};
  }

  Value evaluate(const Expression& expression) {
    using enum Expression::Kind;
    Budget::spend(Budget::step + expression.name.size());
    const auto child = [&](std::size_t index) { return evaluate(expression.children[index]); };
    switch (expression.kind) {
      case literal: return expression.value;
      case variable: return lookup(expression.name);
      case list: return evaluate_children(expression);
      case dict: return make_dict(evaluate_children(expression));
      case item: return child(0).item(child(1));
      case slice: return child(0).slice(child(1), child(2), child(3));
      case call: return call_function(expression);
      case method: return call_method(expression.name, evaluate_children(expression));
      case filter: return apply_filter(expression.name, evaluate_children(expression));
      case test: return apply_test(expression.name, evaluate_children(expression));
      case negation: return !child(0).truth();
      case binary: return evaluate_binary(expression);
      case conditional: return child(child(0).truth() ? 1 : 2);
      case keyword: break;
    }
    fail(ErrorCode::internal, "a keyword argument is outside a call");
  }

  List evaluate_children(const Expression& parent) {
    List values;
    for (const Expression& child : parent.children) {
      if (child.kind == Expression::Kind::keyword)
        refuse(str("the argument `", child.name, "` of `", parent.name, '`'));
      values.push_back(evaluate(child));
    }
    return values;
  }

  Value evaluate_binary(const Expression& expression) {
    Value left = evaluate(expression.children[0]);
    if (expression.name == "and" || expression.name == "or") {
      if (left.truth() == (expression.name == "or")) return left;
      return evaluate(expression.children[1]);
    }
    return apply_operator(expression.name, left, evaluate(expression.children[1]));
  }

  static Dict make_dict(const List& keys_and_values) {
    Dict dict;
    for (std::size_t i = 0; i < keys_and_values.size(); i += 2)
      dict[keys_and_values[i].string()] = keys_and_values[i + 1];
    return dict;
  }

  Value call_function(const Expression& call) {
    if (call.name == "namespace") return make_namespace(call.children);
    const Value callee = lookup(call.name);
    if (!callee.is<Function>()) refuse(str("the function `", call.name, '`'));
    return callee.get<Function>()->call(evaluate_children(call));
  }

  Namespace make_namespace(const std::vector<Expression>& arguments) {
    Dict members;
    for (const Expression& argument : arguments) {
      if (argument.kind != Expression::Kind::keyword) refuse("a positional argument of `namespace`");
      members[argument.name] = evaluate(argument.children[0]);
    }
    return {&namespaces_.emplace_back(std::move(members))};
  }

  std::vector<Dict> scopes_;
  std::deque<Dict> namespaces_;
  Text output_;
  int line_ = 1;
};

}  // namespace

Text render(std::string_view source, Dict variables) {
  const std::vector<Statement> program = parse(source);
  const Budget budget(least_budget + budget_for_each_byte * bytes_in(variables));
  return Renderer(std::move(variables)).run(program);
}

}  // namespace tegula::jinja
