#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/jinja/text.h"

namespace tegula::jinja {

class Value;
using List = std::vector<Value>;
using Dict = std::map<std::string, Value, std::less<>>;

struct Undefined {
  bool operator==(const Undefined&) const = default;
};
struct None {
  bool operator==(const None&) const = default;
};
/// The one mutable kind of value. The renderer owns its members, so that a cycle leaks nothing.
struct Namespace {
  Dict* members;
  bool operator==(const Namespace&) const = default;
};
struct Function {
  Value (*call)(const List& arguments);
  bool operator==(const Function&) const = default;
};

/// A value of a template, which behaves as Python's would. Copies are cheap.
class Value {
 public:
  Value() = default;
  Value(None none) : data_(none) {}
  Value(std::same_as<bool> auto truth) : data_(truth) {}
  Value(std::int64_t number) : data_(number) {}
  Value(Text text);
  Value(std::string text) : Value(Text(std::move(text))) {}
  Value(List list);
  Value(Dict dict);
  Value(Namespace space) : data_(space) {}
  Value(Function function) : data_(function) {}

  /// Null unless the value is a `T`.
  template <class T>
  const T* get() const {
    if constexpr (std::same_as<T, Text> || std::same_as<T, List> || std::same_as<T, Dict>) {
      const auto* shared = std::get_if<std::shared_ptr<const T>>(&data_);
      return shared == nullptr ? nullptr : shared->get();
    } else {
      return std::get_if<T>(&data_);
    }
  }
  template <class T>
  bool is() const {
    return get<T>() != nullptr;
  }

  std::int64_t integer() const;
  /// To compare or search. What is to be printed comes from `text`, which keeps the tags.
  const std::string& string() const;
  bool truth() const;
  /// As `{{ value }}` prints it.
  Text text() const;
  /// The elements of a list, or the characters of a string.
  List items() const;
  /// `value[key]`, which is undefined where there is no such item.
  Value item(const Value& key) const;
  Value slice(const Value& start, const Value& stop, const Value& step) const;
  bool contains(const Value& part) const;
  bool operator==(const Value& other) const;

  /// For errors: "a string".
  std::string_view kind() const;

 private:
  void nest(const Value& part);

  std::variant<Undefined, None, bool, std::int64_t, std::shared_ptr<const Text>, std::shared_ptr<const List>,
               std::shared_ptr<const Dict>, Namespace, Function>
      data_;
  int depth_ = 0;
};

/// Of expressions, statements and values, which are all walked by recursion.
inline constexpr int max_depth = 200;

/// While it lives, bounds the time and the memory of the template that this thread runs. Both count in bytes.
class Budget {
 public:
  /// What a value or an operation costs, beside its text.
  static constexpr std::size_t step = 64;

  explicit Budget(std::size_t bytes);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

  static void spend(std::size_t bytes);
};

/// As `std::string_view::find`, but in linear time.
std::size_t find(std::string_view text, std::string_view part);

/// Refuses a part of Jinja that is not implemented.
[[noreturn]] void refuse(std::string_view what);

/// Python's `str.isspace`.
bool is_space(char32_t code);

}  // namespace tegula::jinja
