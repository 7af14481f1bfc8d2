#include "text/jinja/builtins.h"

#include <algorithm>
#include <array>
#include <ctime>

#include "core/text.h"
#include "core/utf8.h"

namespace tegula::jinja {
namespace {

/// Unlike `Value::text`, this takes nothing but a string.
Text as_text(const Value& value) {
  const std::string& bytes = value.string();
  return value.get<Text>()->part(bytes);
}

Value add(const Value& left, const Value& right) {
  if (left.is<Text>()) return left.text() + as_text(right);
  List joined = left.items();
  for (const Value& element : right.items()) joined.push_back(element);
  return joined;
}

Value arithmetic(std::string_view name, std::int64_t a, std::int64_t b) {
  if (name == "<") return a < b;
  if (name == "<=") return a <= b;
  if (name == ">") return a > b;
  if (name == ">=") return a >= b;
  if ((name == "//" || name == "%") && b > 0) {
    const bool rounded_up = a % b < 0;
    return name == "%" ? a % b + (rounded_up ? b : 0) : a / b - (rounded_up ? 1 : 0);
  }
  std::int64_t result = 0;
  if ((name == "+" && !__builtin_add_overflow(a, b, &result)) ||
      (name == "-" && !__builtin_sub_overflow(a, b, &result)) ||
      (name == "*" && !__builtin_mul_overflow(a, b, &result))) {
    return result;
  }
  refuse(str('`', a, ' ', name, ' ', b, '`'));
}

Value strip(std::string_view method, const Text& whole, const Value& characters) {
  std::string_view text = whole.bytes();
  const auto unwanted = [&](char32_t code) {
    return characters.is<None>() ? is_space(code) : find(characters.string(), utf8::encode(code)) != std::string::npos;
  };
  Budget::spend(text.size());
  if (method != "rstrip") text = utf8::trim_front(text, unwanted);
  if (method != "lstrip") text = utf8::trim_back(text, unwanted);
  return whole.part(text);
}

List split(const Text& whole, std::string_view separator) {
  std::string_view text = whole.bytes();
  if (separator.empty()) refuse("an empty separator");
  List parts;
  for (std::size_t end = find(text, separator); end != std::string_view::npos; end = find(text, separator)) {
    parts.emplace_back(whole.part(text.substr(0, end)));
    text.remove_prefix(end + separator.size());
  }
  parts.emplace_back(whole.part(text));
  return parts;
}

Value join_items(const List& parts, const Text& separator) {
  Text text;
  for (const Value& part : parts) {
    if (&part != parts.data()) text += separator;
    text += part.text();
    Budget::spend(Budget::step + separator.bytes().size());
  }
  return text;
}

std::int64_t length(const Value& value) {
  if (const auto* list = value.get<List>()) return std::ssize(*list);
  if (const auto* dict = value.get<Dict>()) return std::ssize(*dict);
  return std::ssize(value.items());
}

Value range(const List& arguments) {
  if (arguments.empty() || arguments.size() > 3) fail(ErrorCode::invalid_file, "range takes one to three arguments");
  const std::int64_t stop = arguments[arguments.size() == 1 ? 0 : 1].integer();
  const std::int64_t step = arguments.size() == 3 ? arguments[2].integer() : 1;
  if (step == 0) fail(ErrorCode::invalid_file, "the step of a range is zero");
  List numbers;
  for (std::int64_t i = arguments.size() == 1 ? 0 : arguments[0].integer(); step > 0 ? i < stop : i > stop;) {
    Budget::spend(Budget::step);
    numbers.emplace_back(i);
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return numbers;
}

const std::string& only_string(std::string_view function, const List& arguments) {
  if (arguments.size() != 1) fail(ErrorCode::invalid_file, function, " takes one argument");
  return arguments[0].string();
}

Value raise_exception(const List& arguments) {
  fail(ErrorCode::invalid_argument,
       "the template refuses this conversation: ", only_string("raise_exception", arguments));
}

Value strftime_now(const List& arguments) {
  const std::string& format = only_string("strftime_now", arguments);
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 1024> text{};
  const std::size_t size = std::strftime(text.data(), text.size(), format.c_str(), &local);
  return Text({text.data(), size}, size == 0 ? Text::Tag{} : std::ranges::max(arguments[0].get<Text>()->tags()));
}

[[noreturn]] void refuse_call(std::string_view kind, std::string_view name, const List& arguments) {
  const std::size_t count = arguments.size() - 1;
  refuse(str("the ", kind, " `", name, "` on ", arguments[0].kind(),
             count > 0 ? str(" with ", count, " argument(s)") : ""));
}

}  // namespace

Value apply_operator(std::string_view name, const Value& left, const Value& right) {
  if (name == "==") return left == right;
  if (name == "!=") return left != right;
  if (name == "in") return right.contains(left);
  if (name == "~") return left.text() + right.text();
  if (name == "+" && (left.is<Text>() || (left.is<List>() && right.is<List>()))) return add(left, right);
  if (left.is<Text>() || left.is<List>()) refuse(str("the operator `", name, "` on ", left.kind()));
  return arithmetic(name, left.integer(), right.integer());
}

Value apply_filter(std::string_view name, const List& arguments) {
  const Value& operand = arguments[0];
  if (arguments.size() == 1) {
    if (name == "trim") return strip("strip", operand.text(), None{});
    if (name == "length" || name == "count") return length(operand);
    if (name == "string") return operand.text();
    if (name == "list") return operand.items();
    if (name == "first" || name == "last") return Value(operand.items()).item(std::int64_t{name == "first" ? 0 : -1});
    if (name == "join") return join_items(operand.items(), {});
  } else if (arguments.size() == 2) {
    if (name == "default") return operand.is<Undefined>() ? arguments[1] : operand;
    if (name == "join") return join_items(operand.items(), arguments[1].text());
  }
  refuse_call("filter", name, arguments);
}

bool apply_test(std::string_view name, const List& arguments) {
  const Value& operand = arguments[0];
  if (arguments.size() == 1) {
    if (name == "defined") return !operand.is<Undefined>();
    if (name == "undefined") return operand.is<Undefined>();
    if (name == "none") return operand.is<None>();
    if (name == "true" || name == "false") return operand.is<bool>() && operand.truth() == (name == "true");
    if (name == "string") return operand.is<Text>();
    if (name == "mapping") return operand.is<Dict>();
    if (name == "iterable") {
      return operand.is<Text>() || operand.is<List>() || operand.is<Dict>() || operand.is<Undefined>();
    }
  }
  refuse_call("test", name, arguments);
}

Value call_method(std::string_view name, const List& arguments) {
  const Value& object = arguments[0];
  const std::size_t count = arguments.size() - 1;
  const auto argument = [&](std::size_t index) { return index <= count ? arguments[index] : Value(None{}); };
  if (const auto* text = object.get<Text>()) {
    if ((name == "strip" || name == "lstrip" || name == "rstrip") && count <= 1) return strip(name, *text, argument(1));
    if (name == "startswith" && count == 1) return text->bytes().starts_with(arguments[1].string());
    if (name == "endswith" && count == 1) return text->bytes().ends_with(arguments[1].string());
    if (name == "split" && count == 1) return split(*text, arguments[1].string());
    if (name == "replace" && count == 2) return join_items(split(*text, arguments[1].string()), as_text(arguments[2]));
  } else if (object.is<Dict>() && name == "get" && (count == 1 || count == 2)) {
    return object.contains(arguments[1]) ? object.item(arguments[1]) : argument(2);
  }
  refuse_call("method", name, arguments);
}

Dict global_functions() {
  return {{"range", Function{range}},
          {"raise_exception", Function{raise_exception}},
          {"strftime_now", Function{strftime_now}}};
}

}  // namespace tegula::jinja
