#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tegula {

/// A value in a parsed JSON document, which it keeps alive. Copies are cheap. Whatever is not as the caller asks is an
/// `invalid_file` error that names the file and the key.
class Json {
 public:
  static Json read(const std::string& path);
  /// `source` stands for the document in errors.
  static Json parse(std::string_view text, std::string source);
  /// `text`, which is UTF-8, as JSON spells a string.
  static std::string quote(std::string_view text);

  bool is_null() const;
  bool is_bool() const;
  bool is_number() const;
  bool is_string() const;
  bool is_array() const;
  bool is_object() const;

  bool as_bool() const;
  /// Also takes a whole number that is written with a fraction, such as 8.0.
  std::int64_t as_int() const;
  double as_double() const;
  const std::string& as_string() const;
  std::vector<std::int64_t> as_ints() const;
  std::vector<Json> elements() const;
  /// In the order of their keys, which last as long as the document.
  std::vector<std::pair<std::string_view, Json>> members() const;

  /// An object's member. One that is null counts as absent, here and below.
  std::optional<Json> find(std::string_view key) const;
  Json at(std::string_view key) const;
  bool bool_or(std::string_view key, bool fallback) const;
  std::int64_t int_or(std::string_view key, std::int64_t fallback) const;
  double double_or(std::string_view key, double fallback) const;
  std::string string_or(std::string_view key, std::string_view fallback) const;

  /// The place of this value, as in "config.json: rope_scaling.factor". It searches the document, so keep it for
  /// errors.
  std::string where() const;
  /// The value as JSON text, cut short if it is long.
  std::string excerpt() const;

 private:
  struct Document;
  Json(std::shared_ptr<const Document> document, const void* node) : document_(std::move(document)), node_(node) {}
  void expect(bool condition, const char* kind) const;

  std::shared_ptr<const Document> document_;
  const void* node_;
};

}  // namespace tegula
