// What a JSON schema asks of a value.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/json_value.h"
#include "text/grammar/regular.h"

namespace tegula::grammar {

/// A bit for each kind of value. A number is an integer or a fraction.
using Types = unsigned;
namespace type {
inline constexpr Types null = 1, boolean = 2, integer = 4, fraction = 8, string = 16, array = 32, object = 64;
inline constexpr Types number = integer | fraction, any = 127;
}  // namespace type

Types type_of(const JsonValue& value);

/// Parts of one document.
using Values = std::vector<const JsonValue*>;

/// Schemas that all apply to one value.
struct Conjunction {
  /// The keyword's value in each schema that has it.
  Values each(std::string_view keyword) const;
  /// The schemas for the member of that name.
  Values member(std::string_view name) const;

  Values schemas;  ///< With all that `$ref` and `allOf` bring in.
  Values decided;  ///< The lists of `anyOf` and `oneOf` from which one is among the schemas.
  Types types = type::any;
  bool states_type = false;
  std::optional<Values> literals;  ///< What `const` and `enum` leave.
};

/// A document, which must outlive this. Errors give the place of the keyword.
class Schema {
 public:
  Schema(const JsonValue& root, Budget& budget) : root_(root), budget_(budget) {}

  /// What `schema` refers to, if it says nothing else, so that all references to one schema share its rule.
  const JsonValue* target(const JsonValue* schema);
  Conjunction combine(const Values& schemas);
  /// One for each way to choose from every `anyOf` and `oneOf`. Where no type is stated, it is the one that the
  /// keywords are about.
  std::vector<Conjunction> alternatives(const Values& schemas);

  /// The tightest of the bounds in two keywords, such as `minItems` and `maxItems`.
  Count count(const Conjunction& all, std::string_view least, std::string_view most) const;
  std::vector<std::string> required(const Conjunction& all) const;
  /// The strings that `pattern` and `format` leave, or nothing if there is neither.
  std::optional<Regular> patterned_strings(const Conjunction& all);
  /// The numbers that it allows, as JSON spells them.
  Regular numbers(const Conjunction& all);

  [[noreturn]] void reject(const JsonValue& value, std::string_view wanted) const;
  [[noreturn]] void refuse(const JsonValue& value, std::string_view advice = "") const;
  void refuse_any(const Conjunction& all, std::initializer_list<std::string_view> keywords) const;

 private:
  std::string place_of(const JsonValue& value) const;
  const JsonValue& resolve(const JsonValue& reference) const;
  Values subschemas(const JsonValue& schema, std::string_view keyword) const;
  void check(const JsonValue& schema, int depth);
  void add(Conjunction& all, const JsonValue& schema);
  void read_types(Conjunction& all, const JsonValue& names) const;
  void keep_literals(Conjunction& all, const Values& kept);
  void split(Conjunction all, std::vector<Conjunction>& result);
  bool are_disjoint(const Conjunction& a, const Conjunction& b, int depth);

  const JsonValue& root_;
  Budget& budget_;
  /// What reading each checked schema once costs the budget. It is 0 while its check is under way.
  std::map<const JsonValue*, std::size_t> costs_;
  const JsonValue* inner_id_ = nullptr;
  bool has_reference_ = false;
};

}  // namespace tegula::grammar
