#include "text/jinja/parser.h"

#include <algorithm>
#include <charconv>
#include <initializer_list>
#include <optional>

#include "core/text.h"
#include "text/jinja/lexer.h"

namespace tegula::jinja {
namespace {

using enum Expression::Kind;
using Words = std::initializer_list<std::string_view>;

constexpr std::size_t max_source_size = std::size_t{1} << 20;
constexpr std::size_t max_name_size = 256;

int height(const Expression& expression) {
  int below = 0;
  for (const Expression& child : expression.children) below = std::max(below, height(child));
  return below + 1;
}

Expression constant(Value value) { return {.value = std::move(value)}; }

template <class... Children>
Expression node(Expression::Kind kind, std::string_view name, Children&&... children) {
  Expression result{kind, std::string(name)};
  (result.children.push_back(std::forward<Children>(children)), ...);
  return result;
}

// Recursive descent, with one function for each of Jinja's levels of precedence.
class Parser {
 public:
  explicit Parser(std::string_view source) : tokens_(tokenize(source)) {}

  std::vector<Statement> run() { return parse_body({}); }

 private:
  // Bounds the parser's recursion, and the length of a chain such as a + b + c, whose tree is as high as it is long.
  class Nesting {
   public:
    explicit Nesting(Parser& parser) : parser_(parser), outer_(parser.depth_) {}
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() { parser_.depth_ = outer_; }

    void deepen() {
      if (++parser_.depth_ > max_depth) parser_.unsupported(str("nesting deeper than ", max_depth, " levels"));
    }

   private:
    Parser& parser_;
    int outer_;
  };

  const Token& peek(std::size_t ahead = 0) const { return tokens_[std::min(position_ + ahead, tokens_.size() - 1)]; }

  bool sees(std::string_view text, std::size_t ahead = 0) const {
    const Token& token = peek(ahead);
    return (token.kind == Token::Kind::word || token.kind == Token::Kind::symbol) && token.text == text;
  }

  bool accept(std::string_view text) {
    if (!sees(text)) return false;
    ++position_;
    return true;
  }

  std::optional<std::string_view> accept_any(Words choices) {
    for (const std::string_view choice : choices) {
      if (accept(choice)) return choice;
    }
    return std::nullopt;
  }

  [[noreturn]] void unsupported(std::string_view what) const { refuse(str("line ", peek().line, ": ", what)); }

  [[noreturn]] void unexpected(std::string_view wanted) const {
    if (peek().kind != Token::Kind::end) unsupported(str('`', peek().text, "` in place of ", wanted));
    fail(ErrorCode::invalid_file, "the template ends without ", wanted);
  }

  void expect(std::string_view text) {
    if (!accept(text)) unexpected(str('`', text, '`'));
  }

  std::string expect_name() {
    if (peek().kind != Token::Kind::word) unexpected("a name");
    if (peek().text.size() > max_name_size) unsupported(str("a name of more than ", max_name_size, " letters"));
    return tokens_[position_++].text;
  }

  void parse_separated(std::string_view closer, const auto& parse_element) {
    while (!accept(closer)) {
      parse_element();
      if (!sees(closer)) expect(",");
    }
  }

  // Stops before the word of a tag that is one of `closers`; without any, at the end of the template.
  std::vector<Statement> parse_body(Words closers) {
    Nesting nesting(*this);
    nesting.deepen();
    std::vector<Statement> body;
    while (peek().kind != Token::Kind::end) {
      const int line = peek().line;
      if (peek().kind == Token::Kind::text) {
        body.push_back({Statement::Kind::print, line, constant(tokens_[position_++].text)});
      } else if (accept("{{")) {
        body.push_back({Statement::Kind::print, line, parse_tuple()});
        expect("}}");
      } else {
        expect("{%");
        if (std::ranges::any_of(closers, [&](std::string_view closer) { return sees(closer); })) return body;
        body.push_back(parse_tag());
        expect("%}");
      }
    }
    if (closers.size() > 0) unexpected(str("{% ", *closers.begin(), " %}"));
    return body;
  }

  std::vector<Statement> parse_block(Words closers) {
    expect("%}");
    return parse_body(closers);
  }

  Statement parse_tag() {
    if (accept("if")) return parse_if();
    if (accept("for")) return parse_for();
    if (accept("set")) return parse_set();
    if (accept("macro")) return parse_macro();
    if (accept("filter")) return parse_printed_block(parse_filter({block}), "endfilter");
    if (accept("generation")) return parse_printed_block({block}, "endgeneration");
    if (accept("break")) return {Statement::Kind::break_, peek().line};
    if (accept("continue")) return {Statement::Kind::continue_, peek().line};
    unsupported(str("the tag {% ", peek().text, " %}"));
  }

  Statement parse_if() {
    Statement branch{Statement::Kind::if_, peek().line, parse_or()};
    branch.body = parse_block({"endif", "elif", "else"});
    if (accept("elif")) {
      Nesting nesting(*this);
      nesting.deepen();
      branch.otherwise.push_back(parse_if());
      return branch;
    }
    if (accept("else")) branch.otherwise = parse_block({"endif"});
    expect("endif");
    return branch;
  }

  std::vector<std::string> parse_targets() {
    const bool is_bracketed = accept("(");
    std::vector<std::string> names{expect_name()};
    while (accept(",")) names.push_back(expect_name());
    if (is_bracketed) expect(")");
    return names;
  }

  Statement parse_for() {
    Statement loop{.kind = Statement::Kind::for_, .line = peek().line, .names = parse_targets()};
    expect("in");
    loop.expression = parse_tuple(&Parser::parse_or);
    if (accept("if")) loop.loop_filter = parse_expression();
    loop.body = parse_block({"endfor", "else"});
    if (accept("else")) loop.otherwise = parse_block({"endfor"});
    expect("endfor");
    return loop;
  }

  Statement parse_set() {
    Statement assignment{.kind = Statement::Kind::set, .line = peek().line, .names = parse_targets()};
    if (assignment.names.size() == 1 && accept(".")) {
      assignment.kind = Statement::Kind::set_member;
      assignment.names.push_back(expect_name());
    }
    if (accept("=")) {
      assignment.expression = parse_tuple();
      return assignment;
    }
    assignment.expression = parse_filters({block});
    assignment.body = parse_block({"endset"});
    expect("endset");
    return assignment;
  }

  Statement parse_printed_block(Expression first_filter, std::string_view closer) {
    Statement print{Statement::Kind::print, peek().line, parse_filters(std::move(first_filter))};
    print.body = parse_block({closer});
    expect(closer);
    return print;
  }

  Statement parse_macro() {
    Statement macro{Statement::Kind::macro, peek().line, {list}, {expect_name()}};
    expect("(");
    parse_separated(")", [&] {
      const std::string name = expect_name();
      macro.expression.children.push_back(node(keyword, name, accept("=") ? parse_expression() : constant({})));
    });
    macro.body = parse_block({"endmacro"});
    expect("endmacro");
    return macro;
  }

  /// One element, or several with commas between.
  Expression parse_tuple(Expression (Parser::*parse_element)() = &Parser::parse_expression) {
    Expression first = (this->*parse_element)();
    if (!sees(",")) return first;
    Expression elements = node(tuple, "", std::move(first));
    while (accept(",") && !sees(")") && !sees("%}") && !sees("}}"))
      elements.children.push_back((this->*parse_element)());
    return elements;
  }

  Expression parse_expression() {
    Nesting nesting(*this);
    nesting.deepen();
    Expression value = parse_or();
    // A chain that starts with a chain in brackets is as high as both together.
    if (height(value) > max_depth) unsupported(str("nesting deeper than ", max_depth, " levels"));
    if (!accept("if")) return value;
    Expression condition = parse_or();
    return node(conditional, "", std::move(condition), std::move(value),
                accept("else") ? parse_expression() : constant({}));
  }

  Expression parse_chain(Words operators, Expression (Parser::*parse_operand)()) {
    Nesting nesting(*this);
    Expression left = (this->*parse_operand)();
    while (const auto name = accept_any(operators)) {
      nesting.deepen();
      left = node(binary, *name, std::move(left), (this->*parse_operand)());
    }
    return left;
  }

  Expression parse_or() { return parse_chain({"or"}, &Parser::parse_and); }
  Expression parse_and() { return parse_chain({"and"}, &Parser::parse_not); }

  Expression parse_not() {
    if (!accept("not")) return parse_comparison();
    Nesting nesting(*this);
    nesting.deepen();
    return node(negation, "", parse_not());
  }

  std::optional<std::string_view> accept_comparison() {
    if (sees("in", 1) && accept("not") && accept("in")) return "not in";
    return accept_any({"==", "!=", "<", "<=", ">", ">=", "in"});
  }

  Expression parse_comparison() {
    Expression chain = node(comparison, "", parse_sum());
    while (const auto name = accept_comparison()) chain.children.push_back(node(keyword, *name, parse_sum()));
    return std::move(chain.children.size() == 1 ? chain.children[0] : chain);
  }

  Expression parse_sum() { return parse_chain({"+", "-"}, &Parser::parse_concatenation); }
  Expression parse_concatenation() { return parse_chain({"~"}, &Parser::parse_product); }
  Expression parse_product() { return parse_chain({"*", "/", "//", "%"}, &Parser::parse_power); }
  Expression parse_power() { return parse_chain({"**"}, &Parser::parse_signed); }

  Expression parse_signed() {
    const auto sign = accept_any({"-", "+"});
    return parse_filters(sign ? node(binary, "*", constant(sign == "-" ? -1 : 1), parse_postfix()) : parse_postfix());
  }

  Expression parse_filters(Expression operand) {
    Nesting nesting(*this);
    while (const auto suffix = accept_any({"|", "is"})) {
      nesting.deepen();
      operand = suffix == "|" ? parse_filter(std::move(operand)) : parse_test(std::move(operand));
    }
    return operand;
  }

  Expression parse_filter(Expression operand) {
    Expression invocation = node(filter, expect_name(), std::move(operand));
    if (accept("(")) parse_arguments(invocation);
    return invocation;
  }

  // A test's one argument needs no brackets.
  Expression parse_test(Expression operand) {
    const bool negated = accept("not");
    Expression invocation = node(test, expect_name(), std::move(operand));
    const bool ends = peek().kind == Token::Kind::symbol ? !sees("[") && !sees("{")
                                                         : sees("and") || sees("or") || sees("if") || sees("else");
    if (accept("(")) {
      parse_arguments(invocation);
    } else if (!ends) {
      invocation.children.push_back(parse_postfix());
    }
    return negated ? node(negation, "", std::move(invocation)) : std::move(invocation);
  }

  Expression parse_postfix() {
    Nesting nesting(*this);
    Expression object = parse_primary();
    while (const auto suffix = accept_any({".", "[", "("})) {
      nesting.deepen();
      if (suffix == "(") {
        object = node(call, "", std::move(object));
        parse_arguments(object);
      } else {
        object = suffix == "." ? parse_attribute(std::move(object)) : parse_subscript(std::move(object));
      }
    }
    return object;
  }

  Expression parse_attribute(Expression object) {
    if (peek().kind == Token::Kind::number) return node(item, "", std::move(object), parse_number());
    Expression member = node(attribute, expect_name(), std::move(object));
    member.value = member.name;
    return member;
  }

  Expression parse_subscript(Expression object) {
    const auto parse_bound = [&] { return sees(":") || sees("]") ? constant(None{}) : parse_expression(); };
    Expression subscript = node(item, "", std::move(object), parse_bound());
    if (accept(":")) {
      subscript.kind = slice;
      subscript.children.push_back(parse_bound());
      subscript.children.push_back(accept(":") ? parse_bound() : constant(None{}));
    }
    expect("]");
    return subscript;
  }

  void parse_arguments(Expression& invocation) {
    parse_separated(")", [&] {
      if (!sees("=", 1)) return invocation.children.push_back(parse_expression());
      const std::string name = expect_name();
      expect("=");
      invocation.children.push_back(node(keyword, name, parse_expression()));
    });
  }

  Expression parse_primary() {
    if (peek().kind == Token::Kind::string) return parse_strings();
    if (peek().kind == Token::Kind::number) return parse_number();
    if (accept_any({"true", "True"})) return constant(true);
    if (accept_any({"false", "False"})) return constant(false);
    if (accept_any({"none", "None"})) return constant(None{});

    Expression primary;
    if (accept("(")) {
      primary = sees(")") ? Expression{tuple} : parse_tuple();
      expect(")");
    } else if (accept("[")) {
      primary.kind = list;
      parse_separated("]", [&] { primary.children.push_back(parse_expression()); });
    } else if (accept("{")) {
      primary.kind = dict;
      parse_separated("}", [&] {
        primary.children.push_back(parse_expression());
        expect(":");
        primary.children.push_back(parse_expression());
      });
    } else {
      primary = {variable, expect_name()};
    }
    return primary;
  }

  Expression parse_strings() {
    std::string text;
    while (peek().kind == Token::Kind::string) text += tokens_[position_++].text;
    return constant(text);
  }

  Expression parse_number() {
    const std::string& digits = peek().text;
    const auto read = [&](auto number) {
      const auto [stop, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
      if (error != std::errc() || stop != digits.data() + digits.size()) unsupported(str("the number ", digits));
      ++position_;
      return constant(number);
    };
    return digits.find_first_of(".eE") == std::string::npos ? read(std::int64_t{}) : read(double{});
  }

  std::vector<Token> tokens_;
  std::size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace

std::vector<Statement> parse(std::string_view source) {
  if (source.size() > max_source_size) refuse(str("a template of more than ", max_source_size, " bytes"));
  return Parser(source).run();
}

}  // namespace tegula::jinja
