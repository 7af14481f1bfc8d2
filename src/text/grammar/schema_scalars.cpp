// The strings and the numbers that a schema allows, as regular sets.
#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "core/text.h"
#include "text/grammar/schema.h"

namespace tegula::grammar {
namespace {

using State = Regular::State;

constexpr std::int64_t max_divisor = 1000;

/// Each takes only valid texts, though not all of them.
const std::map<std::string_view, std::string>& formats() {
  static const auto patterns = [] {
    const std::string leap_year = "([0-9]{2}(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)";
    const std::string year = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])";
    const std::string day = "((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)";
    const std::string date = str('(', year, '-', day, '|', leap_year, "-02-29)");
    const std::string minute = "([01][0-9]|2[0-3]):[0-5][0-9]";
    const std::string time = str(minute, R"(:[0-5][0-9](\.[0-9]{1,9})?(Z|[+-])", minute, ')');
    const std::string hours = "T(#H(#M(#S)?)?|#M(#S)?|#S)";
    std::string duration;
    for (const char letter : str("P((#Y(#M(#D)?)?|#M(#D)?|#D)(", hours, ")?|", hours, "|#W)")) {
      duration += letter == '#' ? "[0-9]{1,9}" : std::string(1, letter);
    }
    const std::string label = "[a-zA-Z0-9](-?[a-zA-Z0-9]){0,23}";
    const std::string host = str('(', label, R"(\.){0,4}[a-zA-Z]{1,24})");
    const std::string octet = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])";
    const std::string group = "[0-9a-fA-F]{1,4}";
    const std::string groups = str('(', group, "(:", group, "){0,2})?");
    const std::string in_uri = "([-a-zA-Z0-9._~!$&'()*+,;=:@/?]|%[0-9a-fA-F]{2})*";
    return std::map<std::string_view, std::string>{
        {"date", date},
        {"time", time},
        {"date-time", str(date, 'T', time)},
        {"duration", duration},
        {"hostname", host},
        {"email", str(R"([-a-zA-Z0-9_+]+(\.[-a-zA-Z0-9_+]+)*@)", label, R"(\.)", host)},
        {"ipv4", str(octet, R"((\.)", octet, "){3}")},
        {"ipv6", str(group, "(:", group, "){7}|", groups, "::", groups)},
        {"uuid", "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"},
        {"uri", str("[a-zA-Z][-a-zA-Z0-9+.]*://[-a-zA-Z0-9.]+(:[0-9]{1,5})?([/?]", in_uri, ")?(#", in_uri, ")?")},
    };
  }();
  return patterns;
}

/// Without leading or trailing zeros, but for a whole part of "0".
struct Decimal {
  explicit Decimal(const JsonValue& number) {
    std::string text = number.dump();
    if (text.find_first_of(".eE") != std::string::npos) {
      std::array<char, 400> digits{};
      char* const end = digits.data() + digits.size();
      text.assign(digits.data(), std::to_chars(digits.data(), end, *number.number(), std::chars_format::fixed).ptr);
    }
    is_negative = *number.number() < 0;
    if (text.starts_with('-')) text.erase(0, 1);
    whole = text.substr(0, text.find('.'));
    if (whole.size() < text.size()) fraction = text.substr(whole.size() + 1);
  }

  bool is_negative;
  std::string whole, fraction;
};

/// Which outcomes of a comparison are wanted.
struct Outcomes {
  bool less, equal, greater;
};

/// Adds the edges by which a number's digits lead from `first` to the end, if they compare with `bound`'s as wanted.
void compare_digits(Regular& texts, State first, const Decimal& bound, Outcomes wanted) {
  const auto digits = [](int low, int high) {
    return CharSet({{static_cast<char32_t>(low), static_cast<char32_t>(high)}});
  };
  const auto settled = [&](bool is_wanted) {
    const State state = texts.add_state();
    texts.link(state, CharSet::all(), state);
    if (is_wanted) texts.link(state, Regular::end);
    return state;
  };
  const auto may_stop = [&](State state, bool is_wanted) {
    if (is_wanted) texts.link(state, Regular::end);
  };
  const auto branch = [&](State state, char digit, State below, State same, State above) {
    texts.link(state, digits('0', digit - 1), below);
    texts.link(state, digits(digit, digit), same);
    texts.link(state, digits(digit + 1, '9'), above);
  };
  const State less = settled(wanted.less), greater = settled(wanted.greater);
  const CharSet point = CharSet::of(U".");

  // The whole part decides by its length, and then by the first digit that differs.
  State below = texts.add_state(), same = first, above = texts.add_state();
  for (const char digit : bound.whole) {
    for (const State state : {below, same, above}) {
      texts.link(state, point, less);
      may_stop(state, wanted.less);
    }
    const State next_below = texts.add_state(), next_same = texts.add_state(), next_above = texts.add_state();
    texts.link(std::exchange(below, next_below), digits('0', '9'), next_below);
    texts.link(std::exchange(above, next_above), digits('0', '9'), next_above);
    branch(std::exchange(same, next_same), digit, next_below, next_same, next_above);
  }
  for (const State state : {below, same, above}) texts.link(state, digits('0', '9'), greater);
  texts.link(below, point, less);
  may_stop(below, wanted.less);
  texts.link(above, greater);
  may_stop(same, bound.fraction.empty() ? wanted.equal : wanted.less);

  State state = texts.add_state();
  texts.link(same, point, state);
  for (const char digit : bound.fraction) {
    may_stop(state, wanted.less);
    const State next = texts.add_state();
    branch(std::exchange(state, next), digit, less, next, greater);
  }
  branch(state, '0', less, state, greater);
  may_stop(state, wanted.equal);
}

/// It is right for numbers without exponents, other than a negative zero.
Regular compared_with(const Decimal& bound, Outcomes wanted) {
  Regular texts;
  const State negative = texts.add_state();
  texts.link(Regular::start, CharSet::of(U"-"), negative);
  const auto all_or_none = [&](State first, bool is_wanted) {
    compare_digits(texts, first, bound, {is_wanted, is_wanted, is_wanted});
  };
  if (bound.is_negative) {
    all_or_none(Regular::start, wanted.greater);
    compare_digits(texts, negative, bound, {wanted.greater, wanted.equal, wanted.less});
  } else {
    compare_digits(texts, Regular::start, bound, wanted);
    all_or_none(negative, wanted.less);
  }
  return texts;
}

Regular multiples_of(std::int64_t divisor) {
  Regular texts;
  std::vector<State> remainders(divisor);
  std::ranges::generate(remainders, [&] { return texts.add_state(); });
  texts.link(Regular::start, remainders[0]);
  texts.link(Regular::start, CharSet::of(U"-"), remainders[0]);
  texts.link(remainders[0], Regular::end);
  for (char32_t digit = '0'; digit <= '9'; ++digit) {
    const auto label = std::make_shared<const CharSet>(CharSet::of({&digit, 1}));
    for (std::int64_t left = 0; left < divisor; ++left) {
      texts.edges[remainders[left]].push_back({label, remainders[(left * 10 + digit - '0') % divisor]});
    }
  }
  return texts;
}

}  // namespace

std::optional<Regular> Schema::patterned_strings(const Conjunction& all) {
  std::optional<Regular> strings;
  for (const std::string_view keyword : {"pattern", "format"}) {
    for (const JsonValue* value : all.each(keyword)) {
      if (value->string() == nullptr) reject(*value, "a string");
      const auto format = formats().find(*value->string());
      if (keyword == "format" && format == formats().end()) refuse(*value, "give a pattern in its place");
      Regular own = keyword == "format" ? parse_regex(format->second, Match::whole, budget_)
                                        : parse_regex(*value->string(), Match::anywhere, budget_);
      strings = strings ? intersect(*strings, own, budget_) : std::move(own);
    }
  }
  return strings;
}

Regular Schema::numbers(const Conjunction& all) {
  std::vector<Regular> limits;
  for (const JsonValue* schema : all.schemas) {
    for (const bool is_upper : {false, true}) {
      const JsonValue* exclusive = schema->find(is_upper ? "exclusiveMaximum" : "exclusiveMinimum");
      const auto limit = [&](const JsonValue* bound, bool may_equal) {
        if (bound == nullptr) return;
        if (!bound->number()) reject(*bound, "a number");
        limits.push_back(compared_with(Decimal(*bound), {is_upper, may_equal, !is_upper}));
        budget_.spend(limits.back().edges.size());
      };
      // Until draft 6, a flag made the other bound exclusive.
      const bool* flag = exclusive == nullptr ? nullptr : exclusive->boolean();
      limit(schema->find(is_upper ? "maximum" : "minimum"), flag == nullptr || !*flag);
      if (flag == nullptr) limit(exclusive, false);
    }
  }
  for (const JsonValue* value : all.each("multipleOf")) {
    if (value->number().value_or(0) <= 0) reject(*value, "a positive number");
    if (!value->integer() || *value->integer() > max_divisor)
      refuse(*value, str("only integers up to ", max_divisor, " can"));
    budget_.spend(10 * *value->integer());
    limits.push_back(multiples_of(*value->integer()));
  }

  const auto whole = [&](std::string_view pattern) { return parse_regex(pattern, Match::whole, budget_); };
  const bool has_fractions = (all.types & type::fraction) != 0;
  if (limits.empty() && has_fractions) return whole(R"(-?(0|[1-9][0-9]{0,18})(\.[0-9]{1,20})?([eE][+-]?[0-9]{1,2})?)");
  std::string pattern = "0|-?[1-9][0-9]{0,18}";
  if (has_fractions) {
    // Up to 15 significant digits, so that rounding to a double cannot take a number onto a bound.
    pattern += R"(|0\.0{1,30}|-?0\.0{0,30}[1-9][0-9]{0,14})";
    for (int before = 1; before < 15; ++before)
      pattern += str("|-?[1-9][0-9]{", before - 1, R"(}\.[0-9]{1,)", 15 - before, '}');
  }
  Regular result = whole(pattern);
  for (const Regular& limit : limits) result = intersect(result, limit, budget_);
  return result;
}

}  // namespace tegula::grammar
