#include "formats/json_value.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "core/utf8.h"

namespace tegula {
namespace {

using Member = JsonValue::Object::value_type;

std::vector<const Member*> by_key(const JsonValue::Object& members) {
  std::vector<const Member*> sorted;
  sorted.reserve(members.size());
  for (const Member& member : members) sorted.push_back(&member);
  std::ranges::sort(sorted, {}, &Member::first);
  return sorted;
}

/// Takes the events of nlohmann's parser, whose own ordered objects need time that grows with the square of their size.
class Builder {
 public:
  bool null() { return add({}); }
  bool boolean(bool truth) { return add(truth); }
  bool number_integer(std::int64_t number) { return add(number); }
  bool number_unsigned(std::uint64_t number) { return add(number); }
  bool number_float(double, std::string digits) {
    std::ranges::replace(digits, ',', '.');  // The parser has put in the locale's decimal point.
    return add(JsonValue::Number{std::move(digits)});
  }
  bool string(std::string& text) { return add(std::move(text)); }
  static bool binary(nlohmann::json::binary_t&) { return false; }

  bool start_array(std::size_t) { return open(); }
  bool start_object(std::size_t) { return open(); }
  bool key(std::string& name) {
    open_.back().members.emplace_back(std::move(name), nullptr);
    return true;
  }
  bool end_array() { return close(std::move(open_.back().elements)); }
  bool end_object() {
    const std::vector<const Member*> sorted = by_key(open_.back().members);
    const auto twice = std::ranges::adjacent_find(sorted, {}, &Member::first);
    if (twice != sorted.end()) return refuse(str("has the key ", JsonValue((*twice)->first).excerpt(), " twice"));
    return close(std::move(open_.back().members));
  }

  // Without the message's identifier, and without the bytes that it quotes, which may not be text.
  bool parse_error(std::size_t, const std::string&, const std::exception& error) {
    constexpr std::size_t longest = 200;
    std::string_view message = error.what();
    message.remove_prefix(message.find("] ") + 2);
    return refuse(str("is not valid JSON: ", message.substr(0, std::min(longest, message.find("; last read")))));
  }

  JsonValue root;
  std::string fault;

 private:
  struct Container {
    JsonValue::Array elements;
    JsonValue::Object members;
  };

  bool refuse(std::string reason) {
    fault = std::move(reason);
    return false;
  }

  bool open() {
    open_.emplace_back();
    return open_.size() <= JsonValue::max_nesting ||
           refuse(str("nests deeper than ", JsonValue::max_nesting, " levels"));
  }

  bool close(JsonValue value) {
    open_.pop_back();
    return add(std::move(value));
  }

  bool add(JsonValue value) {
    if (open_.empty()) {
      root = std::move(value);
    } else if (Container& parent = open_.back(); parent.members.empty()) {
      parent.elements.push_back(std::move(value));
    } else {
      parent.members.back().second = std::move(value);
    }
    return ++count_ <= JsonValue::max_values || refuse(str("has more than ", JsonValue::max_values, " values"));
  }

  std::vector<Container> open_;
  std::size_t count_ = 0;
};

void write_string(std::string_view rest, std::string& text) {
  constexpr std::string_view escaped = "\"\\\b\f\n\r\t", letters = "\"\\bfnrt", digits = "0123456789abcdef";
  text += '"';
  while (!rest.empty()) {
    const utf8::Character next = utf8::front(rest);
    if (next.state != utf8::Character::State::whole) {
      text += utf8::replacement_character;
    } else if (const std::size_t at = escaped.find(rest.front()); at != std::string_view::npos) {
      text += {'\\', letters[at]};
    } else if (next.code < ' ') {
      text += {'\\', 'u', '0', '0', digits[next.code / 16], digits[next.code % 16]};
    } else {
      text += rest.substr(0, next.size);
    }
    rest.remove_prefix(next.size);
  }
  text += '"';
}

}  // namespace

JsonValue JsonValue::parse(std::string_view text, std::string_view source) {
  require(text.find('\0') == std::string_view::npos, source, " is not valid JSON: it has a zero byte");
  Builder builder;
  if (!nlohmann::json::sax_parse(text, &builder)) fail(ErrorCode::invalid_argument, source, ' ', builder.fault);
  return std::move(builder.root);
}

std::optional<JsonValue> JsonValue::try_parse(std::string_view text) try {
  return parse(text, "");
} catch (const Error&) {
  return std::nullopt;
}

JsonValue::JsonValue(float number) {
  if (!std::isfinite(number)) return;
  std::array<char, 32> digits{};
  value_ = Number{{digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr}};
}

std::optional<double> JsonValue::number() const {
  const Number* own = std::get_if<Number>(&value_);
  if (own == nullptr) return std::nullopt;
  double value = 0;  // What is too small stays 0, and the parser has refused what is too large.
  std::from_chars(own->digits.data(), own->digits.data() + own->digits.size(), value);
  return value;
}

std::optional<std::int64_t> JsonValue::integer() const {
  const Number* own = std::get_if<Number>(&value_);
  if (own == nullptr) return std::nullopt;
  const char* const end = own->digits.data() + own->digits.size();
  std::int64_t exact = 0;
  if (const auto read = std::from_chars(own->digits.data(), end, exact); read.ptr == end) {
    return read.ec == std::errc() ? std::optional(exact) : std::nullopt;
  }
  const double value = *number();
  if (std::trunc(value) != value || std::abs(value) >= 0x1p63) return std::nullopt;
  return static_cast<std::int64_t>(value);
}

const JsonValue* JsonValue::find(std::string_view key) const {
  const Object* members = object();
  if (members == nullptr) return nullptr;
  const auto found = std::ranges::find(*members, key, &Member::first);
  return found == members->end() ? nullptr : &found->second;
}

void JsonValue::write(std::string& text) const {
  if (const Array* elements = array()) {
    text += '[';
    for (const JsonValue& element : *elements) {
      if (&element != elements->data()) text += ',';
      element.write(text);
    }
    text += ']';
  } else if (const Object* members = object()) {
    text += '{';
    for (const Member& member : *members) {
      if (&member != members->data()) text += ',';
      write_string(member.first, text);
      member.second.write(text += ':');
    }
    text += '}';
  } else if (const std::string* own = string()) {
    write_string(*own, text);
  } else if (const Number* numeral = std::get_if<Number>(&value_)) {
    text += numeral->digits;
  } else {
    text += is_null() ? "null" : *boolean() ? "true" : "false";
  }
}

std::string JsonValue::dump() const {
  std::string text;
  write(text);
  return text;
}

std::string JsonValue::excerpt() const {
  constexpr std::size_t longest = 80;
  std::string text = dump();
  if (text.size() <= longest) return text;
  return text.substr(0, utf8::valid_prefix(std::string_view(text).substr(0, longest))) + "...";
}

bool JsonValue::operator==(const JsonValue& other) const {
  if (value_.index() != other.value_.index()) return false;
  if (object() != nullptr) {
    return std::ranges::equal(by_key(*object()), by_key(*other.object()), [](auto* x, auto* y) { return *x == *y; });
  }
  if (array() != nullptr) return *array() == *other.array();
  if (string() != nullptr) return *string() == *other.string();
  if (boolean() != nullptr) return *boolean() == *other.boolean();
  return number() == other.number() && integer() == other.integer();
}

}  // namespace tegula
