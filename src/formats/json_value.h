#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace tegula {

/// JSON that is passed on or written, where `Json` is for looking up a file's settings. It keeps the order of members,
/// nulls, and the digits of numbers.
class JsonValue {
 public:
  using Array = std::vector<JsonValue>;
  using Object = std::vector<std::pair<std::string, JsonValue>>;
  struct Number {
    std::string digits;
  };

  static constexpr int max_nesting = 64;
  static constexpr std::size_t max_values = 1 << 20;

  /// Text that is not JSON, repeats a key or is past the limits is an `invalid_argument`, in which `source` stands for
  /// it.
  static JsonValue parse(std::string_view text, std::string_view source);
  /// Nothing in place of an error.
  static std::optional<JsonValue> try_parse(std::string_view text);

  JsonValue() = default;
  JsonValue(std::nullptr_t) {}
  JsonValue(std::same_as<bool> auto truth) : value_(truth) {}
  template <std::integral Integer>
    requires(!std::same_as<Integer, bool>)
  JsonValue(Integer number) : value_(Number{std::to_string(number)}) {}
  /// With the fewest digits that tell it from its neighbours. JSON has only null for what is not finite.
  JsonValue(float number);
  JsonValue(Number number) : value_(std::move(number)) {}
  JsonValue(const char* text) : value_(std::string(text)) {}
  JsonValue(std::string_view text) : value_(std::string(text)) {}
  JsonValue(std::string text) : value_(std::move(text)) {}
  JsonValue(Array elements) : value_(std::move(elements)) {}
  JsonValue(Object members) : value_(std::move(members)) {}

  bool is_null() const { return value_.index() == 0; }
  /// Each of these gives nothing for a value of another kind.
  const bool* boolean() const { return std::get_if<bool>(&value_); }
  std::optional<double> number() const;
  /// Also takes a whole number that is written with a fraction, such as 8.0.
  std::optional<std::int64_t> integer() const;
  const std::string* string() const { return std::get_if<std::string>(&value_); }
  const Array* array() const { return std::get_if<Array>(&value_); }
  const Object* object() const { return std::get_if<Object>(&value_); }
  /// A member, in time that grows with their number.
  const JsonValue* find(std::string_view key) const;

  /// Without spaces. Bytes that are not UTF-8 become U+FFFD.
  std::string dump() const;
  /// The same, cut short if it is long.
  std::string excerpt() const;

  /// Numbers are compared by value, and members in any order.
  bool operator==(const JsonValue& other) const;

 private:
  void write(std::string& text) const;

  std::variant<std::monostate, bool, Number, std::string, Array, Object> value_;
};

}  // namespace tegula
