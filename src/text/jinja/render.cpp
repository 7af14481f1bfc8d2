#include "text/jinja/render.h"

#include <deque>
#include <unordered_map>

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
    for (const auto& [key, member] : dict->entries()) bytes += bytes_in(key) + bytes_in(member);
  }
  return bytes;
}

enum class Flow { onward, break_, continue_ };

/// The variables of the template, an iteration, a block or a macro's call. Their names outlive it.
struct Scope {
  const Scope* outer;
  std::unordered_map<std::string_view, Value> variables;
};

class Renderer {
 public:
  Text run(const std::vector<Statement>& program, const Dict& variables) && {
    const Dict globals = global_functions();
    const Enter top(*this, nullptr);
    scope_->variables["namespace"] = Value(Function{[this](const Arguments& arguments) -> Value {
                                             Budget::spend(2 * Budget::step);
                                             return Namespace{&namespaces_.emplace_back(make_dict(arguments))};
                                           }},
                                           {});
    for (const Dict* dict : {&globals, &variables}) {
      for (const auto& [name, value] : dict->entries()) scope_->variables[name.string()] = value;
    }
    try {
      require_onward(execute(program));
    } catch (const Error& error) {
      fail(error.code(), "line ", line_, ": ", error.what());
    }
    return std::move(output_);
  }

 private:
  /// While it lives, statements run in a new scope.
  class Enter {
   public:
    Enter(Renderer& renderer, const Scope* outer)
        : renderer_(renderer), left_(std::exchange(renderer.scope_, std::make_shared<Scope>(Scope{outer}))) {}
    Enter(const Enter&) = delete;
    Enter& operator=(const Enter&) = delete;
    ~Enter() { renderer_.scope_ = std::move(left_); }

   private:
    const StackLevel level_;
    Renderer& renderer_;
    std::shared_ptr<Scope> left_;
  };

  static void require_onward(Flow flow) {
    if (flow != Flow::onward) fail(ErrorCode::invalid_file, "break or continue is outside a loop");
  }

  Flow execute(const std::vector<Statement>& body) {
    const StackLevel level;
    for (const Statement& statement : body) {
      if (const Flow flow = execute(statement); flow != Flow::onward) return flow;
    }
    return Flow::onward;
  }

  Flow execute(const Statement& statement) {
    using enum Statement::Kind;
    line_ = statement.line;
    switch (statement.kind) {
      case if_: return execute(evaluate(statement.expression).truth() ? statement.body : statement.otherwise);
      case for_: return iterate(statement);
      case macro: define(statement); return Flow::onward;
      case break_: return Flow::break_;
      case continue_: return Flow::continue_;
      default: return print_or_set(statement);
    }
  }

  Flow print_or_set(const Statement& statement) {
    block_ = {};
    if (!statement.body.empty()) {
      const Enter inner(*this, scope_.get());
      if (const Flow flow = capture(statement.body); flow != Flow::onward) return flow;
    }
    const Value value = evaluate(statement.expression);
    if (statement.kind == Statement::Kind::print) {
      output_ += value.text();
    } else if (statement.kind == Statement::Kind::set) {
      bind(statement.names, value);
    } else {
      const Value owner = lookup(statement.names[0]);
      if (!owner.is<Namespace>()) fail(ErrorCode::invalid_file, statement.names[0], " is not a namespace");
      owner.get<Namespace>()->members->set(statement.names[1], value);
    }
    return Flow::onward;
  }

  /// Leaves in `block_` what `body` prints.
  Flow capture(const std::vector<Statement>& body) {
    Text outer = std::exchange(output_, {});
    const Flow flow = execute(body);
    block_ = std::exchange(output_, std::move(outer));
    return flow;
  }

  void bind(const std::vector<std::string>& names, const Value& item) {
    const List values = names.size() == 1 ? List(1, item) : item.items();
    if (values.size() != names.size()) {
      fail(ErrorCode::invalid_file, "cannot unpack ", values.size(), " values into ", names.size(), " names");
    }
    for (std::size_t i = 0; i < names.size(); ++i) {
      Budget::spend(names[i].size());
      scope_->variables[names[i]] = values[i];
    }
  }

  Value items_of(const Statement& loop) {
    List items = evaluate(loop.expression).items();
    if (!loop.loop_filter) return items;
    const Enter inner(*this, scope_.get());
    std::erase_if(items, [&](const Value& item) {
      bind(loop.names, item);
      return !evaluate(*loop.loop_filter).truth();
    });
    return items;
  }

  // Each iteration has a scope of its own, so only a namespace carries a value to the next.
  Flow iterate(const Statement& loop) {
    const Value items = items_of(loop);
    bool reached_end_of_body = false;
    for (std::int64_t index = 0; index < items.length(); ++index) {
      const Enter inner(*this, scope_.get());
      scope_->variables["loop"] = Value::loop(items, index);
      bind(loop.names, items.item(index));
      const Flow flow = execute(loop.body);
      if (flow == Flow::break_) break;
      reached_end_of_body |= flow == Flow::onward;
    }
    const Enter inner(*this, scope_.get());
    return reached_end_of_body ? Flow::onward : execute(loop.otherwise);
  }

  // A macro sees the variables around its definition as they are when it is called.
  void define(const Statement& macro) {
    const auto call = [this, &macro, home = std::weak_ptr(scope_)](Arguments arguments) {
      if (home.expired()) refuse(str("calling `", macro.names[0], "` after the block that defines it"));
      const Enter inner(*this, home.lock().get());
      return call_macro(macro, std::move(arguments));
    };
    bind(macro.names, Value(Function{call}, {}));
  }

  Value call_macro(const Statement& macro, Arguments arguments) {
    std::vector<std::string_view> names;
    names.reserve(macro.expression.children.size());
    for (const Expression& parameter : macro.expression.children) names.push_back(parameter.name);
    arguments.bind(macro.names[0], names);
    for (const Expression& parameter : macro.expression.children) {
      Budget::spend(Budget::step + parameter.name.size());
      const Value* given = arguments.find(parameter.name);
      scope_->variables[parameter.name] = given != nullptr ? *given : evaluate(parameter.children[0]);
    }
    const int callers_line = line_;
    require_onward(capture(macro.body));
    line_ = callers_line;
    return std::move(block_);
  }

  Value lookup(std::string_view name) const {
    for (const Scope* scope = scope_.get(); scope != nullptr; scope = scope->outer) {
      Budget::spend(name.size() + 8);
      if (const auto entry = scope->variables.find(name); entry != scope->variables.end()) return entry->second;
    }
    return {};
  }

  Value evaluate(const Expression& expression) {
    using enum Expression::Kind;
    const StackLevel level;
    switch (expression.kind) {
      case literal: return expression.value;
      case variable: return lookup(expression.name);
      case block: return std::move(block_);
      case list:
      case tuple:
      case dict: return evaluate_collection(expression);
      default: return evaluate_on(evaluate(expression.children[0]), expression);
    }
  }

  /// For the kinds that start by evaluating their first child.
  Value evaluate_on(const Value& first, const Expression& expression) {
    using enum Expression::Kind;
    const auto child = [&](std::size_t index) { return evaluate(expression.children[index]); };
    switch (expression.kind) {
      case attribute: return get_attribute(first, expression.value);
      case item: return get_item(first, child(1));
      case slice: return first.slice(child(1), child(2), child(3));
      case call:
      case filter:
      case test: return invoke(first, expression);
      case negation: return !first.truth();
      case conditional: return child(first.truth() ? 1 : 2);
      case comparison: return compare(first, std::span(expression.children).subspan(1));
      case binary:
        if (expression.name != "and" && expression.name != "or")
          return apply_operator(expression.name, first, child(1));
        return first.truth() == (expression.name == "or") ? first : child(1);
      default: return first;
    }
  }

  Value evaluate_collection(const Expression& collection) {
    List values;
    for (const Expression& child : collection.children) values.push_back(evaluate(child));
    if (collection.kind != Expression::Kind::dict) {
      return {std::move(values), collection.kind == Expression::Kind::tuple ? Subtype::tuple : Subtype::plain};
    }
    Dict dict;
    for (std::size_t i = 0; i < values.size(); i += 2) dict.set(values[i], values[i + 1]);
    return dict;
  }

  bool compare(Value left, std::span<const Expression> chain) {
    for (const Expression& link : chain) {
      Value right = evaluate(link.children[0]);
      if (!apply_operator(link.name, left, right).truth()) return false;
      left = std::move(right);
    }
    return true;
  }

  Value invoke(const Value& first, const Expression& invocation) {
    using enum Expression::Kind;
    if (invocation.kind == call && !first.is<Function>()) {
      const Expression& callee = invocation.children[0];
      if (!first.is<Undefined>() || callee.name.empty()) mismatch("a function", first);
      refuse(str(callee.kind == attribute ? "the method `" : "the function `", callee.name, '`'));
    }
    Arguments arguments;
    for (const Expression& argument : std::span(invocation.children).subspan(1)) {
      if (argument.kind == keyword) {
        arguments.named.emplace_back(argument.name, evaluate(argument.children[0]));
      } else {
        arguments.positional.push_back(evaluate(argument));
      }
    }
    if (invocation.kind == filter) return apply_filter(invocation.name, first, std::move(arguments));
    if (invocation.kind == test) return apply_test(invocation.name, first, std::move(arguments));
    return first.get<Function>()->call(std::move(arguments));
  }

  std::shared_ptr<Scope> scope_;
  std::deque<Dict> namespaces_;
  Text output_;
  Text block_;
  int line_ = 1;
};

}  // namespace

Text render(std::string_view source, const Dict& variables) {
  const std::vector<Statement> program = parse(source);
  const Budget budget(least_budget + budget_for_each_byte * bytes_in(variables));
  return Renderer().run(program, variables);
}

}  // namespace tegula::jinja
