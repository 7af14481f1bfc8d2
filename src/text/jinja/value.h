#pragma once

#include <compare>
#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "text/jinja/text.h"

namespace tegula::jinja {

class Value;
class Dict;
struct Function;
using List = std::vector<Value>;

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
/// The variable `loop`.
struct Loop {
  std::shared_ptr<const List> items;
  std::int64_t index;
  bool operator==(const Loop&) const = default;
};

/// Python has further types that hold a text or a list, and differ from `str` and `list` in a few respects.
enum class Subtype : std::uint8_t {
  plain,
  markup,  ///< What `safe` gives. It escapes, as HTML, a plain string that is added to it.
  tuple,
  view,       ///< A range, or the keys or the items of a mapping.
  generator,  ///< What `map` and `select` give. It is true even when empty.
};

/// A value of a template, which behaves as Python's would. Copies are cheap.
class Value {
 public:
  Value() = default;
  Value(None none) : data_(none) {}
  Value(std::same_as<bool> auto truth) : data_(truth) {}
  Value(std::signed_integral auto number) : data_(std::int64_t{number}) {}
  Value(std::same_as<double> auto number) : data_(number) {}
  Value(Text text, Subtype subtype = Subtype::plain);
  Value(const std::string& text) : Value(Text(text)) {}
  Value(const char* text) : Value(Text(text)) {}
  Value(List list, Subtype subtype = Subtype::plain);
  Value(Dict dict);
  Value(Namespace space) : data_(space) {}
  /// `captured` is the value, if any, that the function keeps alive.
  Value(Function function, const Value& captured);
  static Value loop(const Value& list, std::int64_t index);

  /// Null unless the value is a `T`.
  template <class T>
  const T* get() const {
    if constexpr (std::same_as<T, Text> || std::same_as<T, List> || std::same_as<T, Dict> ||
                  std::same_as<T, Function>) {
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
  bool is_integer() const { return is<std::int64_t>() || is<bool>(); }
  bool is_number() const { return is_integer() || is<double>(); }
  Subtype subtype() const { return subtype_; }

  /// Each of these takes only its own kind.
  std::int64_t integer() const;
  double number() const;
  const Text& as_text() const;
  const Dict& as_dict() const;
  /// To compare or search. What is to be printed comes from `text` or `as_text`, which keep the tags.
  const std::string& string() const;

  bool truth() const;
  /// As `{{ value }}` prints it.
  Text text() const;
  /// The elements of a list, the characters of a string, or the keys of a mapping.
  List items() const;
  std::int64_t length() const;
  /// `value[key]`, which is undefined where there is no such item.
  Value item(const Value& key) const;
  Value slice(const Value& start, const Value& stop, const Value& step) const;
  bool contains(const Value& part) const;
  bool operator==(const Value& other) const;
  std::partial_ordering compare(const Value& other) const;

  /// For errors: "a string".
  std::string_view kind() const;

 private:
  void nest(const Value& part);

  std::variant<Undefined, None, bool, std::int64_t, double, std::shared_ptr<const Text>, std::shared_ptr<const List>,
               std::shared_ptr<const Dict>, Namespace, std::shared_ptr<const Function>, Loop>
      data_;
  int depth_ = 0;
  Subtype subtype_ = Subtype::plain;
};

/// Keeps its keys in the order in which they came.
class Dict {
 public:
  using Entry = std::pair<Value, Value>;

  Dict() = default;
  Dict(std::initializer_list<Entry> entries);

  void set(const Value& key, Value value);
  /// Null if there is no such key.
  const Value* find(const Value& key) const;
  const std::vector<Entry>& entries() const { return entries_; }
  /// Each entry as a tuple.
  List pairs() const;

 private:
  std::vector<Entry> entries_;
  std::map<std::string, std::size_t> positions_;
};

struct Arguments {
  /// Gives the positional arguments the names of the parameters. Only if the last of those is "*" may any be left over.
  void bind(std::string_view function, std::span<const std::string_view> parameters);

  /// Null if it was not given.
  const Value* find(std::string_view name) const;
  const Value& operator[](std::string_view name) const;
  Value get(std::string_view name, Value fallback) const;

  List positional;
  std::vector<std::pair<std::string_view, Value>> named;
};

/// A macro, a global function, or a method with its object.
struct Function {
  std::function<Value(Arguments)> call;
};

[[noreturn]] void mismatch(std::string_view wanted, const Value& found);

}  // namespace tegula::jinja
