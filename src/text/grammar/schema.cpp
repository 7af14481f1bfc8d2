#include "text/grammar/schema.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "core/text.h"

namespace tegula::grammar {
namespace {

constexpr std::size_t max_schemas_of_a_value = 256;

std::optional<std::string> pointer_to(const JsonValue& wanted, const JsonValue& from) {
  if (&from == &wanted) return "";
  if (const JsonValue::Object* members = from.object()) {
    for (const auto& [key, value] : *members) {
      if (const auto rest = pointer_to(wanted, value)) return str('/', key, *rest);
    }
  } else if (const JsonValue::Array* elements = from.array()) {
    for (const JsonValue& value : *elements) {
      if (const auto rest = pointer_to(wanted, value)) return str('/', &value - elements->data(), *rest);
    }
  }
  return std::nullopt;
}

/// A step of a JSON pointer that stands in a URI.
std::string unescape_step(std::string_view step) {
  std::string key;
  for (std::size_t i = 0; i < step.size(); ++i) {
    const std::string_view next = step.substr(i, 3);
    unsigned char byte = 0;
    if (next.starts_with("~0") || next.starts_with("~1")) {
      key += step[++i] == '0' ? '~' : '/';
    } else if (next.size() == 3 && next[0] == '%' &&
               std::from_chars(&next[1], next.data() + 3, byte, 16).ptr == next.data() + 3) {
      key += static_cast<char>(byte);
      i += 2;
    } else {
      key += step[i];
    }
  }
  return key;
}

const JsonValue* child(const JsonValue& parent, const std::string& key) {
  const JsonValue::Array* elements = parent.array();
  if (elements == nullptr) return parent.find(key);
  std::size_t index = 0;
  const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), index);
  return error == std::errc() && end == key.data() + key.size() && index < elements->size() ? &(*elements)[index]
                                                                                            : nullptr;
}

bool is_annotation(std::string_view keyword) {
  return keyword == "description" || keyword == "title" || keyword == "default" || keyword == "examples";
}

/// It grows with the size of the schema's own keywords, without the schemas inside them.
std::size_t cost_of(const JsonValue& schema) {
  constexpr std::size_t bytes_of_a_unit = 8;
  if (schema.object() == nullptr) return 1;
  std::size_t bytes = 0;
  for (const auto& [keyword, value] : *schema.object()) {
    if (is_annotation(keyword)) continue;
    const bool may_hold_schemas = value.object() != nullptr || value.array() != nullptr;
    if (!may_hold_schemas || keyword == "const" || keyword == "enum" || keyword == "type" || keyword == "required") {
      bytes += value.dump().size();
    } else if (keyword == "properties" && value.object() != nullptr) {
      for (const auto& member : *value.object()) bytes += member.first.size();
    }
  }
  return 1 + schema.object()->size() + bytes / bytes_of_a_unit;
}

/// A schema with `properties` and no `type` allows any string too, but is meant for objects.
void infer_type(Conjunction& all) {
  if (all.states_type || all.literals) return;
  const auto implies = [&](Types types, std::initializer_list<std::string_view> keywords) {
    return std::ranges::any_of(keywords, [&](auto keyword) { return !all.each(keyword).empty(); }) ? types : 0;
  };
  const Types meant = implies(type::object, {"properties", "required", "additionalProperties"}) |
                      implies(type::array, {"items", "prefixItems", "minItems", "maxItems"}) |
                      implies(type::string, {"pattern", "minLength", "maxLength"}) |
                      implies(type::number, {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"});
  if (meant != 0) all.types &= meant;
}

}  // namespace

Types type_of(const JsonValue& value) {
  if (const auto number = value.number()) return std::trunc(*number) == *number ? type::integer : type::fraction;
  return value.is_null()              ? type::null
         : value.boolean() != nullptr ? type::boolean
         : value.string() != nullptr  ? type::string
         : value.array() != nullptr   ? type::array
                                      : type::object;
}

Values Conjunction::each(std::string_view keyword) const {
  Values values;
  for (const JsonValue* schema : schemas) {
    if (const JsonValue* value = schema->find(keyword)) values.push_back(value);
  }
  return values;
}

Values Conjunction::member(std::string_view name) const {
  Values found;
  for (const JsonValue* schema : schemas) {
    const JsonValue* properties = schema->find("properties");
    const JsonValue* own = properties == nullptr ? nullptr : properties->find(name);
    if (own == nullptr && schema->find("patternProperties") == nullptr) own = schema->find("additionalProperties");
    if (own != nullptr) found.push_back(own);
  }
  return found;
}

std::string Schema::place_of(const JsonValue& value) const {
  return str("the schema's #", pointer_to(value, root_).value_or(""));
}

void Schema::reject(const JsonValue& value, std::string_view wanted) const {
  fail(ErrorCode::invalid_argument, place_of(value), " must be ", wanted, ", but is ", value.excerpt());
}

void Schema::refuse(const JsonValue& value, std::string_view advice) const {
  fail(ErrorCode::unsupported, place_of(value), ", which is ", value.excerpt(), ", cannot be enforced",
       advice.empty() ? "" : ": ", advice);
}

void Schema::refuse_any(const Conjunction& all, std::initializer_list<std::string_view> keywords) const {
  for (const std::string_view keyword : keywords) {
    for (const JsonValue* value : all.each(keyword)) refuse(*value);
  }
}

const JsonValue& Schema::resolve(const JsonValue& reference) const {
  if (reference.string() == nullptr) reject(reference, "a string");
  std::string_view rest = *reference.string();
  if (rest != "#" && !rest.starts_with("#/")) refuse(reference, "it must point into this schema, as #/$defs/name does");
  const JsonValue* found = &root_;
  for (rest.remove_prefix(1); !rest.empty();) {
    const std::string_view step = rest.substr(1, rest.find('/', 1) - 1);
    if (found->object() != nullptr) budget_.spend(found->object()->size() / 64);
    found = child(*found, unescape_step(step));
    if (found == nullptr) reject(reference, "the place of a schema");
    rest.remove_prefix(step.size() + 1);
  }
  return *found;
}

Values Schema::subschemas(const JsonValue& schema, std::string_view keyword) const {
  const JsonValue* value = schema.find(keyword);
  if (value == nullptr) return {};
  if (keyword == "$ref") return {&resolve(*value)};
  if (value->array() == nullptr || value->array()->empty()) reject(*value, "a list of schemas");
  Values found;
  for (const JsonValue& element : *value->array()) found.push_back(&element);
  return found;
}

// A schema may refer to itself for a member or an element, but not for the same value.
void Schema::check(const JsonValue& schema, int depth) {
  const auto [entry, is_new] = costs_.try_emplace(&schema, 0);
  if (entry->second > 0) return;
  if (!is_new) reject(schema, "more than a reference to itself");
  if (depth > JsonValue::max_nesting) refuse(schema, "too many references lead to it");
  if (schema.object() == nullptr && schema.boolean() == nullptr) reject(schema, "an object, true or false");

  has_reference_ = has_reference_ || schema.find("$ref") != nullptr;
  if (&schema != &root_ && schema.find("$id") != nullptr) inner_id_ = schema.find("$id");
  if (has_reference_ && inner_id_ != nullptr) refuse(*inner_id_, "it would change where $ref points");
  for (const std::string_view keyword : {"$ref", "allOf", "anyOf", "oneOf"}) {
    for (const JsonValue* inner : subschemas(schema, keyword)) check(*inner, depth + 1);
  }
  entry->second = cost_of(schema);
  budget_.spend(entry->second);
}

const JsonValue* Schema::target(const JsonValue* schema) {
  check(*schema, 0);
  const JsonValue* reference = schema->find("$ref");
  if (reference == nullptr) return schema;
  budget_.spend(costs_[schema]);
  const auto says_nothing = [](const auto& member) { return member.first == "$ref" || is_annotation(member.first); };
  return std::ranges::all_of(*schema->object(), says_nothing) ? target(&resolve(*reference)) : schema;
}

void Schema::read_types(Conjunction& all, const JsonValue& names) const {
  static constexpr auto known = std::to_array<std::pair<std::string_view, Types>>({{"null", type::null},
                                                                                   {"boolean", type::boolean},
                                                                                   {"integer", type::integer},
                                                                                   {"number", type::number},
                                                                                   {"string", type::string},
                                                                                   {"array", type::array},
                                                                                   {"object", type::object}});
  Types types = 0;
  for (const JsonValue& name : names.array() != nullptr ? std::span(*names.array()) : std::span(&names, 1)) {
    const auto* found = std::ranges::find_if(known, [&](const auto& own) { return name == own.first; });
    if (found == known.end()) reject(name, "null, boolean, integer, number, string, array or object");
    types |= found->second;
  }
  all.types &= types;
  all.states_type = true;
}

void Schema::keep_literals(Conjunction& all, const Values& kept) {
  budget_.spend(kept.size());
  if (!all.literals) {
    all.literals = kept;
    return;
  }
  std::size_t bytes = 0;
  for (const JsonValue* other : kept) bytes += other->dump().size();
  std::erase_if(*all.literals, [&](const JsonValue* own) {
    budget_.spend(kept.size() + (bytes + kept.size() * own->dump().size()) / 16);
    return std::ranges::none_of(kept, [&](const JsonValue* other) { return *own == *other; });
  });
}

void Schema::add(Conjunction& all, const JsonValue& schema) {
  check(schema, 0);
  budget_.spend(costs_[&schema]);
  if (schema == false) all.types = 0;
  if (schema.object() == nullptr || std::ranges::count(all.schemas, &schema) > 0) return;
  if (all.schemas.size() == max_schemas_of_a_value) refuse(schema, "too many schemas apply to one value");
  all.schemas.push_back(&schema);

  if (const JsonValue* names = schema.find("type")) read_types(all, *names);
  if (const JsonValue* only = schema.find("const")) keep_literals(all, {only});
  if (const JsonValue* list = schema.find("enum")) {
    if (list->array() == nullptr) reject(*list, "a list");
    Values listed;
    for (const JsonValue& value : *list->array()) listed.push_back(&value);
    keep_literals(all, listed);
  }
  if (all.literals) {
    std::erase_if(*all.literals, [&](const JsonValue* value) { return (type_of(*value) & all.types) == 0; });
    all.types = 0;
    for (const JsonValue* value : *all.literals) all.types |= type_of(*value);
  }
  for (const std::string_view keyword : {"$ref", "allOf"}) {
    for (const JsonValue* inner : subschemas(schema, keyword)) add(all, *inner);
  }
}

Conjunction Schema::combine(const Values& schemas) {
  Conjunction all;
  for (const JsonValue* schema : schemas) add(all, *schema);
  return all;
}

std::vector<Conjunction> Schema::alternatives(const Values& schemas) {
  std::vector<Conjunction> result;
  split(combine(schemas), result);
  return result;
}

void Schema::split(Conjunction all, std::vector<Conjunction>& result) {
  if (all.types == 0) return;
  for (const std::string_view keyword : {"anyOf", "oneOf"}) {
    for (const JsonValue* list : all.each(keyword)) {
      if (std::ranges::count(all.decided, list) > 0) continue;
      all.decided.push_back(list);
      const auto with = [&](const JsonValue& chosen) {
        for (const JsonValue* schema : all.schemas) budget_.spend(costs_[schema]);
        budget_.spend(all.literals ? all.literals->size() : 0);
        Conjunction narrowed = all;
        add(narrowed, chosen);
        return narrowed;
      };
      for (const JsonValue& chosen : *list->array()) {
        Conjunction narrowed = with(chosen);
        if (keyword == "oneOf") {
          infer_type(narrowed);
          for (const JsonValue& other : *list->array()) {
            if (&other == &chosen || are_disjoint(narrowed, with(other), 0)) continue;
            refuse(*list, "a value may match two of them; use anyOf, or tell them apart by a required const");
          }
        }
        split(std::move(narrowed), result);
      }
      return;
    }
  }
  infer_type(all);
  result.push_back(std::move(all));
}

// It may miss that they are.
bool Schema::are_disjoint(const Conjunction& a, const Conjunction& b, int depth) {
  constexpr int deepest = 3;
  const Types common = a.types & b.types;
  if (common == 0) return true;
  if (a.literals && b.literals) {
    Conjunction both{.literals = a.literals};
    keep_literals(both, *b.literals);
    return both.literals->empty();
  }
  if (common != type::object || depth == deepest) return false;
  for (const Conjunction* one : {&a, &b}) {
    for (const std::string& name : required(*one)) {
      for (const JsonValue* properties : one->each("properties")) {
        budget_.spend(properties->object() == nullptr ? 0 : properties->object()->size() / 16);
      }
      if (are_disjoint(combine(a.member(name)), combine(b.member(name)), depth + 1)) return true;
    }
  }
  return false;
}

Count Schema::count(const Conjunction& all, std::string_view least, std::string_view most) const {
  const auto read = [&](const JsonValue& value) {
    constexpr double unreachable = 1 << 30;
    if (type_of(value) != type::integer || *value.number() < 0) reject(value, "a whole number that is not negative");
    return static_cast<std::int64_t>(std::min(*value.number(), unreachable));
  };
  Count count;
  for (const JsonValue* value : all.each(least)) count.least = std::max(count.least, read(*value));
  for (const JsonValue* value : all.each(most)) count.most = std::min(count.most.value_or(read(*value)), read(*value));
  return count;
}

std::vector<std::string> Schema::required(const Conjunction& all) const {
  std::vector<std::string> names;
  for (const JsonValue* list : all.each("required")) {
    if (list->array() == nullptr) reject(*list, "a list of names");
    for (const JsonValue& name : *list->array()) {
      if (name.string() == nullptr) reject(name, "a string");
      budget_.spend(1 + name.string()->size() / 64);
      names.push_back(*name.string());
    }
  }
  return names;
}

}  // namespace tegula::grammar
