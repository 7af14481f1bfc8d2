#include "text/jinja/from_json.h"

#include <nlohmann/json.hpp>

#include "core/text.h"

namespace tegula::jinja {
namespace {

class Builder final : public nlohmann::json::json_sax_t {
 public:
  Builder(Text::Tag tag, std::string_view source) : tag_(tag), source_(source) {}

  const Value& result() const { return open_.front().front(); }

  bool null() override { return add(None{}); }
  bool boolean(bool truth) override { return add(truth); }
  bool number_integer(std::int64_t number) override { return add(number); }
  bool number_unsigned(std::uint64_t number) override {
    if (!std::in_range<std::int64_t>(number)) refuse_integer(str(number));
    return add(static_cast<std::int64_t>(number));
  }
  bool number_float(double number, const std::string& spelling) override {
    if (spelling.find_first_not_of("-0123456789") == std::string::npos) refuse_integer(spelling);
    return add(number);
  }
  bool string(std::string& text) override { return add(Text(text, tag_)); }
  bool key(std::string& text) override { return string(text); }
  bool binary(binary_t&) override { return false; }

  bool start_array(std::size_t) override {
    require(std::ssize(open_) <= max_depth / 2, source_, " nests deeper than ", max_depth / 2, " levels");
    open_.emplace_back();
    return true;
  }
  bool start_object(std::size_t size) override { return start_array(size); }
  bool end_array() override { return add(close()); }
  bool end_object() override {
    const List keys_and_values = close();
    Dict dict;
    for (std::size_t i = 0; i < keys_and_values.size(); i += 2) dict.set(keys_and_values[i], keys_and_values[i + 1]);
    return add(std::move(dict));
  }

  bool parse_error(std::size_t position, const std::string&, const nlohmann::json::exception&) override {
    fail(ErrorCode::invalid_argument, source_, " is not valid JSON in UTF-8, at byte ", position - 1);
  }

 private:
  [[noreturn]] void refuse_integer(std::string_view digits) const {
    fail(ErrorCode::unsupported, source_, " has the integer ", digits.substr(0, 40), ", which int64 cannot hold");
  }

  bool add(Value value) {
    Budget::spend(Budget::step);
    open_.back().push_back(std::move(value));
    return true;
  }

  List close() {
    List elements = std::move(open_.back());
    open_.pop_back();
    return elements;
  }

  Text::Tag tag_;
  std::string_view source_;
  std::vector<List> open_ = std::vector<List>(1);
};

}  // namespace

Value from_json(std::string_view text, Text::Tag tag, std::string_view source) {
  Builder builder(tag, source);
  nlohmann::json::sax_parse(text, &builder);
  return builder.result();
}

}  // namespace tegula::jinja
