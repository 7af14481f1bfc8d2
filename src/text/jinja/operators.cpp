#include <cmath>
#include <optional>

#include "core/text.h"
#include "text/jinja/builtins.h"
#include "text/jinja/string_operations.h"

namespace tegula::jinja {
namespace {

/// Nothing if it overflows.
std::optional<std::int64_t> on_integers(std::string_view name, std::int64_t a, std::int64_t b) {
  std::int64_t result = 1;
  bool overflows = false;
  if (name == "//" || name == "%") {
    if (b == -1) return name == "%" ? 0 : on_integers("-", 0, a);
    const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    return name == "%" ? a % b + (rounded_up ? b : 0) : a / b - (rounded_up ? 1 : 0);
  }
  if (name == "**") {
    for (std::int64_t i = 0; i < b && !overflows; ++i) {
      Budget::spend(Budget::step);
      overflows = __builtin_mul_overflow(result, a, &result);
    }
  } else {
    overflows = name == "+"   ? __builtin_add_overflow(a, b, &result)
                : name == "-" ? __builtin_sub_overflow(a, b, &result)
                              : __builtin_mul_overflow(a, b, &result);
  }
  return overflows ? std::nullopt : std::optional(result);
}

double on_floats(std::string_view name, double a, double b) {
  if (name == "+") return a + b;
  if (name == "-") return a - b;
  if (name == "*") return a * b;
  if (name == "/") return a / b;
  if (name == "**") return std::pow(a, b);
  const double truncated = std::fmod(a, b);
  const double remainder = truncated == 0 ? std::copysign(0.0, b) : truncated + ((a < 0) != (b < 0) ? b : 0);
  return name == "%" ? remainder : std::round((a - remainder) / b);
}

Value arithmetic(std::string_view name, const Value& left, const Value& right) {
  const double a = left.number(), b = right.number();
  if (b == 0 && (name == "/" || name == "//" || name == "%")) fail(ErrorCode::invalid_file, "a division by zero");
  if (!left.is_integer() || !right.is_integer() || name == "/" || (name == "**" && b < 0)) return on_floats(name, a, b);
  if (const auto result = on_integers(name, left.integer(), right.integer())) return *result;
  refuse(str('`', left.integer(), ' ', name, ' ', right.integer(), '`'));
}

Value concatenate(const Value& left, const Value& right) {
  if (left.is<List>()) {
    if (!right.is<List>()) mismatch("a list", right);
    List joined = left.items();
    for (Value& element : right.items()) joined.push_back(std::move(element));
    return {std::move(joined), left.subtype()};
  }
  if (left.subtype() != Subtype::markup && right.subtype() != Subtype::markup) return left.as_text() + right.as_text();
  if (!right.is<Text>()) mismatch("a string", right);
  return {escape(left).as_text() + escape(right).as_text(), Subtype::markup};
}

Value multiply(const Value& sequence, std::int64_t times) {
  if (sequence.is<Text>()) return {repeat(sequence.as_text(), times), sequence.subtype()};
  List repeated;
  for (std::int64_t i = 0; i < times && sequence.length() > 0; ++i) {
    for (Value& element : sequence.items()) repeated.push_back(std::move(element));
  }
  return {std::move(repeated), sequence.subtype()};
}

bool is_sequence(const Value& value) { return value.is<Text>() || value.is<List>(); }

}  // namespace

Value apply_operator(std::string_view name, const Value& left, const Value& right) {
  if (name == "==") return left == right;
  if (name == "!=") return left != right;
  if (name == "<") return std::is_lt(left.compare(right));
  if (name == "<=") return std::is_lteq(left.compare(right));
  if (name == ">") return std::is_gt(left.compare(right));
  if (name == ">=") return std::is_gteq(left.compare(right));
  if (name == "in") return right.contains(left);
  if (name == "not in") return !right.contains(left);
  if (name == "~") return left.text() + right.text();
  if (name == "+" && is_sequence(left)) return concatenate(left, right);
  if (name == "*" && is_sequence(left)) return multiply(left, right.integer());
  if (name == "*" && is_sequence(right)) return multiply(right, left.integer());
  if (name == "%" && left.is<Text>()) {
    return format_percent(left.as_text(), right.subtype() == Subtype::tuple ? right.items() : List(1, right));
  }
  return arithmetic(name, left, right);
}

}  // namespace tegula::jinja
