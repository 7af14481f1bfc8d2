#include "text/grammar/schema_grammar.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "core/text.h"
#include "text/grammar/schema.h"

namespace tegula::grammar {
namespace {

constexpr NodeId dead = Network::dead, done = Network::done;

/// How one value is written: `tags` is the outermost object of `parameter_tags`, and `bare` one of its members.
enum class Style { json, gemma, tags, bare };

class SchemaCompiler {
 public:
  SchemaCompiler(NetworkBuilder& builder, const JsonValue& root, const Notation& notation)
      : out_(builder), budget_(builder.budget()), root_(root), schema_(root, budget_), notation_(notation) {
    const Regular spaces = parse_regex(R"(( |\n[ \t]{0,40})?)", Match::whole, budget_);
    space_ = out_.regular(spaces, Escapes::none, done);
  }

  NodeId compile() {
    using Kind = Notation::Kind;
    const Style style = notation_.kind == Kind::json    ? Style::json
                        : notation_.kind == Kind::gemma ? Style::gemma
                                                        : Style::tags;
    const NodeId start = value({&root_}, style, notation_.objects_only ? type::object : type::any);
    // From a list, since references may lead deeper than the stack does.
    while (!pending_.empty()) {
      const auto& [key, declared] = *pending_.back();
      pending_.pop_back();
      out_.define(declared, value(key.first, key.second, type::any));
    }
    return start;
  }

 private:
  using Rules = std::map<std::pair<Values, Style>, NodeId>;

  struct Member {
    std::string name;
    bool is_required = false;
  };

  /// The rule for a value under all of `schemas`.
  NodeId rule(Values schemas, Style style) {
    budget_.spend(schemas.size());
    for (const JsonValue*& schema : schemas) schema = schema_.target(schema);
    const auto [entry, is_new] = rules_.try_emplace({std::move(schemas), style});
    if (is_new) {
      entry->second = out_.declare();
      pending_.push_back(&*entry);
    }
    return entry->second;
  }

  NodeId value(const Values& schemas, Style style, Types wanted) {
    std::vector<NodeId> forms;
    for (Conjunction& all : schema_.alternatives(schemas)) {
      all.types &= wanted;
      if (all.types == 0) continue;
      schema_.refuse_any(all, {"not", "$dynamicRef", "$recursiveRef"});
      if (!all.each("then").empty() || !all.each("else").empty()) schema_.refuse_any(all, {"if"});
      if (all.literals) {
        add_literals(all, style, forms);
        continue;
      }
      const auto allows = [&](Types types) { return (all.types & types) != 0; };
      const Style inner = style == Style::bare ? Style::json : style;
      if (allows(type::null)) forms.push_back(out_.literal("null", done));
      if (allows(type::boolean)) forms.insert(forms.end(), {out_.literal("true", done), out_.literal("false", done)});
      if (allows(type::number)) forms.push_back(out_.regular(schema_.numbers(all), Escapes::none, done));
      if (allows(type::string)) forms.push_back(string(all, style));
      if (allows(type::array)) forms.push_back(array(all, inner));
      if (allows(type::object)) forms.push_back(object(all, inner));
    }
    return out_.choice(forms);
  }

  void add_literals(const Conjunction& all, Style style, std::vector<NodeId>& forms) {
    if ((all.types & type::array) != 0) {
      schema_.refuse_any(
          all, {"items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains", "unevaluatedItems"});
    }
    if ((all.types & type::object) != 0) {
      schema_.refuse_any(
          all, {"properties", "required", "additionalProperties", "propertyNames", "minProperties", "maxProperties"});
      refuse_object_keywords(all);
    }
    const auto is_bounded = [&](auto keyword) { return !all.each(keyword).empty(); };
    const std::array bounds{"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"};
    std::optional<Regular> strings, numbers;
    if ((all.types & type::string) != 0) strings = limited_strings(all);
    if ((all.types & type::number) != 0 && std::ranges::any_of(bounds, is_bounded)) numbers = schema_.numbers(all);

    for (const JsonValue* literal : *all.literals) {
      const std::string* text = literal->string();
      const std::string digits = literal->integer() ? str(*literal->integer()) : literal->dump();
      if ((type_of(*literal) & all.types) == 0 || (strings && text != nullptr && !strings->matches(*text, budget_)) ||
          (numbers && literal->number() && !numbers->matches(digits, budget_))) {
        continue;
      }
      forms.push_back(out_.literal(spell(*literal, style), done));
    }
  }

  std::string spell(const JsonValue& value, Style style) const {
    if (style == Style::json || (style == Style::bare && value.string() == nullptr)) return value.dump();
    if (const std::string* text = value.string()) return str(quote(style), *text, quote(style));
    std::vector<std::string> parts;
    if (const JsonValue::Array* elements = value.array()) {
      for (const JsonValue& element : *elements) parts.push_back(spell(element, style));
      return str('[', join(parts, ","), ']');
    }
    if (value.object() == nullptr) return value.dump();
    for (const auto& [key, member] : *value.object()) {
      parts.push_back(style == Style::gemma ? str(key, ':', spell(member, style))
                                            : str(Notation::parameter_start, key, ">\n", spell(member, Style::bare),
                                                  Notation::parameter_end, '\n'));
    }
    return style == Style::gemma ? str('{', join(parts, ","), '}') : join(parts, "");
  }

  std::string_view quote(Style style) const { return style == Style::bare ? std::string_view() : notation_.quote; }

  /// Nothing if any string will do.
  std::optional<Regular> limited_strings(const Conjunction& all) {
    std::optional<Regular> strings = schema_.patterned_strings(all);
    const Count length = schema_.count(all, "minLength", "maxLength");
    if (length.least == 0 && !length.most) return strings;
    return (strings ? *strings : Regular::any_text()).with_length(length, budget_);
  }

  NodeId string(const Conjunction& all, Style style) {
    const Escapes escapes = style == Style::json ? Escapes::json : Escapes::none;
    const NodeId closing = out_.literal(quote(style), done);
    // Without escapes, a string must not hold what ends it. A special token cannot be in it anyway.
    const std::string_view end = style == Style::bare ? Notation::parameter_end : quote(style);
    const bool could_end_early = style != Style::json && !end.starts_with(special_mark);

    if (!could_end_early && all.each("pattern").empty() && all.each("format").empty()) {
      const NodeId character = out_.character(CharSet::all(), escapes, done);
      return out_.literal(quote(style), out_.repeat(character, schema_.count(all, "minLength", "maxLength"), closing));
    }
    std::optional<Regular> strings = limited_strings(all);
    if (could_end_early) {
      // Gemma's quote is <|"|>, whose first character comes only once, like the line end before a closing tag.
      strings = strings ? intersect(*strings, Regular::without(end), budget_) : Regular::without(end);
    }
    return out_.literal(quote(style), out_.regular(*strings, escapes, closing));
  }

  NodeId space(Style style, NodeId next) { return style == Style::json ? out_.call(space_, next) : next; }
  NodeId comma(Style style, NodeId next) { return style == Style::tags ? next : out_.literal(",", space(style, next)); }

  NodeId array(const Conjunction& all, Style style) {
    const Count length = schema_.count(all, "minItems", "maxItems");
    schema_.refuse_any(all, {"contains", "unevaluatedItems"});
    for (const JsonValue* unique : all.each("uniqueItems")) {
      if (*unique != false && length.most.value_or(2) > 1) schema_.refuse(*unique);
    }

    // Until 2020 the first elements' schemas were a list in "items", and the others' was "additionalItems".
    std::vector<std::pair<const JsonValue::Array*, const JsonValue*>> firsts_and_others;
    std::int64_t listed = 1;
    for (const JsonValue* own : all.schemas) {
      const JsonValue *firsts = own->find("prefixItems"), *others = own->find("items");
      if (others != nullptr && others->array() != nullptr) firsts = std::exchange(others, own->find("additionalItems"));
      if (firsts != nullptr && firsts->array() == nullptr) schema_.reject(*firsts, "a list of schemas");
      firsts_and_others.emplace_back(firsts == nullptr ? nullptr : firsts->array(), others);
      if (firsts != nullptr) listed = std::max(listed, std::ssize(*firsts->array()));
    }
    const auto element = [&](std::int64_t index) {
      Values schemas;
      for (const auto& [firsts, others] : firsts_and_others) {
        const JsonValue* own = firsts != nullptr && index < std::ssize(*firsts) ? &(*firsts)[index] : others;
        if (own != nullptr) schemas.push_back(own);
      }
      return rule(std::move(schemas), style);
    };

    listed = std::min(listed, length.most.value_or(listed));
    const NodeId bracket = out_.literal("]", done), closing = space(style, bracket);
    NodeId rest = length.least > listed ? dead : closing;
    if (length.most != listed) {
      const Count more{std::max<std::int64_t>(length.least - listed, 0),
                       length.most ? std::optional(*length.most - listed) : std::nullopt};
      rest = out_.repeat(comma(style, element(listed)), more, closing);
    }
    for (std::int64_t index = listed - 1; index > 0; --index) {
      rest = out_.either(comma(style, out_.call(element(index), rest)), index >= length.least ? closing : dead);
    }
    const NodeId filled = listed == 0 ? dead : space(style, out_.call(element(0), rest));
    return out_.literal("[", out_.either(filled, length.least == 0 ? bracket : dead));
  }

  void refuse_object_keywords(const Conjunction& all) const {
    schema_.refuse_any(
        all, {"patternProperties", "unevaluatedProperties", "dependentRequired", "dependentSchemas", "dependencies"});
  }

  std::vector<Member> members_of(const Conjunction& all) {
    std::vector<Member> members;
    std::map<std::string, std::size_t> places;
    const auto named = [&](const std::string& name) -> Member& {
      const auto [place, is_new] = places.try_emplace(name, members.size());
      if (is_new) members.push_back({name});
      return members[place->second];
    };
    for (const JsonValue* properties : all.each("properties")) {
      if (properties->object() == nullptr) schema_.reject(*properties, "an object");
      for (const auto& [name, ignored] : *properties->object()) named(name);
    }
    for (const std::string& name : schema_.required(all)) named(name).is_required = true;
    budget_.spend(members.size() * members.size() * all.schemas.size() / 256);
    return members;
  }

  /// What `propertyNames` allows, or nothing if that is any name.
  std::optional<Regular> allowed_names(const Conjunction& all) {
    const Conjunction names = schema_.combine(all.each("propertyNames"));
    schema_.refuse_any(names, {"anyOf", "oneOf", "not", "if", "$dynamicRef", "$recursiveRef"});
    if ((names.types & type::string) == 0) return Regular();
    std::optional<Regular> limited = limited_strings(names);
    if (!names.literals) return limited;
    std::vector<std::string> texts;
    for (const JsonValue* name : *names.literals) {
      if (name->string() != nullptr) texts.push_back(*name->string());
    }
    const Regular listed = Regular::one_of(texts, budget_);
    return limited ? intersect(*limited, listed, budget_) : listed;
  }

  /// A member, given how to add its key.
  NodeId member(const auto& add_key, Values schemas, Style style, NodeId next) {
    if (style == Style::tags) {
      const NodeId content =
          out_.call(rule(std::move(schemas), Style::bare), out_.literal(str(Notation::parameter_end, '\n'), next));
      return out_.literal(Notation::parameter_start, add_key(out_.literal(">\n", content)));
    }
    const NodeId content = out_.call(rule(std::move(schemas), style), next);
    if (style == Style::gemma) return add_key(out_.literal(":", content));
    return out_.literal("\"", add_key(out_.literal("\":", out_.either(content, out_.literal(" ", content)))));
  }

  /// The rule for a member that the schema does not name, or `dead` if it is not meant to have any.
  NodeId other_member(const Conjunction& all, const std::vector<Member>& members, const std::optional<Regular>& allowed,
                      Style style) {
    const Values schemas = all.each("additionalProperties");
    if (schemas.empty() && !all.each("properties").empty()) return dead;
    if (std::ranges::any_of(schemas, [](const JsonValue* schema) { return *schema == false; })) return dead;
    std::vector<std::string> taken;
    taken.reserve(members.size());
    for (const Member& own : members) taken.push_back(own.name);
    Regular names = Regular::none_of(taken, budget_);
    if (allowed) names = intersect(names, *allowed, budget_);
    if (style != Style::json) names = intersect(names, parse_regex(R"([-\w.]+)", Match::whole, budget_), budget_);
    const Escapes escapes = style == Style::json ? Escapes::json : Escapes::none;
    return member([&](NodeId next) { return out_.regular(names, escapes, next); }, schemas, style, done);
  }

  NodeId object(const Conjunction& all, Style style) {
    refuse_object_keywords(all);
    const std::vector<Member> members = members_of(all);
    const Count size = schema_.count(all, "minProperties", "maxProperties");
    // Members that the schema does not name may repeat a key, so they cannot be counted on.
    if (size.least > std::max<std::int64_t>(1, std::ranges::count(members, true, &Member::is_required))) {
      schema_.refuse_any(all, {"minProperties"});
    }
    if (size.most && *size.most < std::ssize(members)) schema_.refuse_any(all, {"maxProperties"});

    const std::optional<Regular> allowed = allowed_names(all);
    const NodeId brace = style == Style::tags ? done : out_.literal("}", done);
    // What may follow once there is a member, and what may while there is none.
    NodeId later = space(style, brace), first = dead;
    if (const NodeId other = size.most == std::ssize(members) ? dead : other_member(all, members, allowed, style);
        other != dead) {
      const auto others = [&](std::int64_t taken) {
        const Count count{.most = size.most ? std::optional(*size.most - std::ssize(members) - taken) : std::nullopt};
        return out_.repeat(comma(style, other), count, later);
      };
      first = out_.call(other, others(1));
      later = others(0);
    }
    bool may_be_empty = size.least == 0;
    for (const Member& own : std::views::reverse(members)) {
      const std::string quoted = JsonValue(own.name).dump();
      const std::string key = style == Style::json ? quoted.substr(1, quoted.size() - 2) : own.name;
      const auto add_key = [&](NodeId next) { return out_.literal(key, next); };
      const bool is_allowed = !allowed || allowed->matches(own.name, budget_);
      const NodeId present = is_allowed ? member(add_key, all.member(own.name), style, later) : dead;
      first = out_.either(present, own.is_required ? dead : first);
      later = out_.either(comma(style, present), own.is_required ? dead : later);
      may_be_empty = may_be_empty && !own.is_required;
    }
    const NodeId inside = out_.either(space(style, first), may_be_empty ? brace : dead);
    return style == Style::tags ? inside : out_.literal("{", inside);
  }

  NetworkBuilder& out_;
  Budget& budget_;
  const JsonValue& root_;
  Schema schema_;
  const Notation& notation_;
  NodeId space_;
  Rules rules_;
  std::vector<const Rules::value_type*> pending_;
};

}  // namespace

JsonValue parse_schema(std::string_view text) {
  constexpr std::size_t max_bytes = 256 << 10;
  require(text.size() <= max_bytes, "the schema has ", text.size(), " bytes, but the limit is ", max_bytes);
  return JsonValue::parse(text, "the schema");
}

NodeId add_schema(NetworkBuilder& builder, const JsonValue& schema, const Notation& notation, NodeId next) {
  return builder.call(SchemaCompiler(builder, schema, notation).compile(), next);
}

}  // namespace tegula::grammar
