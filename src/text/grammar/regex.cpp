// From a regular expression to an automaton.
#include <utf8proc.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <ranges>

#include "core/text.h"
#include "core/utf8.h"
#include "formats/json_value.h"
#include "text/grammar/regular.h"

namespace tegula::grammar {
namespace {

using State = Regular::State;

constexpr int max_nesting = 64;
constexpr std::size_t max_bytes = 256 << 10;

/// The characters of the general categories whose names start with `name`, such as "L" or "Nd".
CharSet category(std::string_view name) {
  static const auto categories = [] {
    std::map<std::string_view, std::vector<CharSet::Range>> found;
    constexpr utf8proc_int32_t limit = 0x110000;
    for (utf8proc_int32_t first = 0, next = 0; first < limit; first = next) {
      const utf8proc_category_t own = utf8proc_category(first);
      while (next < limit && utf8proc_category(next) == own) ++next;
      found[utf8proc_category_string(first)].push_back({static_cast<char32_t>(first), static_cast<char32_t>(next - 1)});
    }
    return found;
  }();
  std::vector<CharSet::Range> ranges;
  for (const auto& [own, members] : categories) {
    if (!name.empty() && own.starts_with(name)) ranges.insert(ranges.end(), members.begin(), members.end());
  }
  return CharSet(std::move(ranges));
}

/// JavaScript's \d and \w are ASCII, and Python's are not. A text must match under both readings.
struct Class {
  Class() = default;
  Class(const CharSet& both) : javascript(both), python(both) {}
  Class(CharSet javascript, CharSet python) : javascript(std::move(javascript)), python(std::move(python)) {}

  Class operator~() const { return {~javascript, ~python}; }
  Class operator|(const Class& other) const { return {javascript | other.javascript, python | other.python}; }
  std::size_t size() const { return javascript.ranges().size() + python.ranges().size(); }

  CharSet javascript, python;
};

std::optional<Class> shorthand(char32_t letter) {
  const CharSet digits({{'0', '9'}});
  switch (letter) {
    case 'd': {
      static const Class decimal(digits, category("Nd"));
      return decimal;
    }
    case 'w': {
      static const Class word(digits | CharSet({{'A', 'Z'}, {'_', '_'}, {'a', 'z'}}),
                              category("L") | category("N") | CharSet::of(U"_"));
      return word;
    }
    case 's': {
      const CharSet spaces =
          CharSet({{'\t', '\r'}, {0x2000, 0x200A}}) | CharSet::of(U" \xA0\x1680\x2028\x2029\x202F\x205F\x3000");
      return Class(spaces | CharSet::of(U"\xFEFF"), spaces | CharSet({{0x1C, 0x1F}, {0x85, 0x85}}));
    }
    case 'D':
    case 'W':
    case 'S': return ~*shorthand(letter - 'A' + 'a');
    default: return std::nullopt;
  }
}

struct Term {
  enum class Kind { characters, sequence, choice, repeat, text_start, text_end };

  Kind kind;
  Regular::Label characters = {};
  std::vector<Term> parts = {};
  Count count = {};
};

class Parser {
 public:
  Parser(std::string_view pattern, Budget& budget) : pattern_(pattern), rest_(pattern), budget_(budget) {}

  Term parse() {
    if (pattern_.size() > max_bytes) refuse("more than 256 KiB");
    if (utf8::valid_prefix(pattern_) != pattern_.size()) reject("it is not UTF-8");
    Term term = choice(0);
    if (!rest_.empty()) reject("a ) has no (");
    return term;
  }

 private:
  std::string name() const { return str("the regular expression ", JsonValue(pattern_).excerpt()); }
  [[noreturn]] void reject(std::string_view fault) const {
    fail(ErrorCode::invalid_argument, name(), " is not valid: ", fault);
  }
  [[noreturn]] void refuse(std::string_view feature) const {
    fail(ErrorCode::unsupported, name(), " has ", feature, ", which cannot be enforced");
  }

  bool skip(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  char32_t take() {
    if (rest_.empty()) reject("it ends too soon");
    const utf8::Character next = utf8::front(rest_);
    rest_.remove_prefix(next.size);
    return next.code;
  }

  std::string_view take_through(char closing) {
    const std::size_t end = rest_.find(closing);
    if (end == std::string_view::npos) reject(str("a ", closing, " is missing"));
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  Term choice(int depth) {
    if (depth > max_nesting) refuse(str("more than ", max_nesting, " levels of groups"));
    Term alternatives{Term::Kind::choice};
    do {
      Term sequence{Term::Kind::sequence};
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') sequence.parts.push_back(repeated(atom(depth)));
      alternatives.parts.push_back(std::move(sequence));
    } while (skip("|"));
    return alternatives;
  }

  Term repeated(Term term) {
    const std::optional<Count> count = quantifier();
    if (!count) return term;
    if (skip("+")) refuse("a possessive quantifier");
    skip("?");  // A lazy one matches the same texts.
    Term repeat{.kind = Term::Kind::repeat, .count = *count};
    repeat.parts.push_back(std::move(term));
    return repeat;
  }

  std::optional<Count> quantifier() {
    if (skip("*")) return Count{};
    if (skip("+")) return Count{.least = 1};
    if (skip("?")) return Count{.most = 1};
    const std::string_view before = rest_;
    if (!skip("{")) return std::nullopt;
    const std::optional<std::int64_t> least = number();
    const bool is_range = skip(",");
    const std::optional<std::int64_t> most = is_range ? number() : least;
    if ((!least && !is_range) || !skip("}")) {
      rest_ = before;  // Then the brace stands for itself.
      return std::nullopt;
    }
    if (!least) reject("a count needs its least value, as in {0,5}");
    if (most && most < least) reject("a count is out of order");
    return Count{*least, most};
  }

  std::optional<std::int64_t> number() {
    std::uint32_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error == std::errc::result_out_of_range) reject("a count is too large");
    rest_.remove_prefix(end - rest_.data());
    return error == std::errc() ? std::optional<std::int64_t>(value) : std::nullopt;
  }

  Term atom(int depth) {
    if (quantifier()) reject("a quantifier has nothing to repeat");
    if (skip("^") || skip("\\A")) return {Term::Kind::text_start};
    if (skip("$") || skip("\\Z") || skip("\\z")) return {Term::Kind::text_end};
    if (skip("\\b") || skip("\\B")) refuse("a word boundary");
    if (skip("(")) return group(depth);
    const Class own = skip("[") ? bracket() : skip(".") ? Class(~CharSet::of(U"\n\r\x2028\x2029")) : member().first;
    budget_.spend(own.size());
    return {Term::Kind::characters, std::make_shared<const CharSet>(own.javascript & own.python)};
  }

  Term group(int depth) {
    if (skip("?=") || skip("?!") || skip("?<=") || skip("?<!")) refuse("a look-around");
    if (skip("?<") || skip("?P<")) {
      take_through('>');
    } else if (!skip("?:") && skip("?")) {
      refuse(str("a group that starts with (?", utf8::encode(take())));
    }
    Term inner = choice(depth + 1);
    if (!skip(")")) reject("a ( has no )");
    return inner;
  }

  Class bracket() {
    const bool is_negated = skip("^");
    if (rest_.starts_with(']')) reject("a ] at the start of a class needs a backslash");
    Class named;
    std::vector<CharSet::Range> ranges;
    while (!skip("]")) {
      if (rest_.starts_with("[:")) refuse("a POSIX class");
      const auto [own, first] = member();
      if (!first) {
        named = named | own;
        budget_.spend(named.size());
        continue;
      }
      const std::optional<char32_t> last = !rest_.starts_with("-]") && skip("-") ? member().second : first;
      if (last < first) reject("a range is out of order");
      ranges.push_back({*first, *last});
    }
    const Class all = named | CharSet(std::move(ranges));
    return is_negated ? ~all : all;
  }

  /// A character or an escape, with its code if it stands for just one.
  std::pair<Class, std::optional<char32_t>> member() {
    char32_t code = take();
    if (code == '\\') {
      code = take();
      if (const std::optional<Class> named = shorthand(code)) return {*named, std::nullopt};
      if (code == 'p' || code == 'P') return {code == 'p' ? property() : ~property(), std::nullopt};
      code = escaped(code);
    }
    return {CharSet::of({&code, 1}), code};
  }

  Class property() {
    if (!skip("{")) reject("\\p needs a category in braces");
    const std::string_view name = take_through('}');
    const CharSet members = category(name);
    if (members.ranges().empty()) refuse(str("the property ", JsonValue(name).excerpt()));
    return members;
  }

  char32_t escaped(char32_t letter) {
    constexpr std::u32string_view letters = U"bfnrtv", controls = U"\b\f\n\r\t\v";
    if (const std::size_t at = letters.find(letter); at != std::u32string_view::npos) return controls[at];
    if (letter == '0' && (rest_.empty() || rest_[0] < '0' || rest_[0] > '9')) return 0;
    if (letter == 'x') return hexadecimal(2);
    if (letter == 'u') return unicode_escape();
    if (letter == 'k' || (letter >= '1' && letter <= '9')) refuse("a backreference");
    if (CharSet({{'0', '9'}, {'A', 'Z'}, {'a', 'z'}}).contains(letter)) refuse(str("\\", utf8::encode(letter)));
    return letter;
  }

  char32_t unicode_escape() {
    if (skip("{")) {
      const char32_t code = hexadecimal(rest_.find('}'));
      skip("}");
      return code;
    }
    const char32_t high = hexadecimal(4);
    if (high >> 10 != 0xD800 >> 10 || !skip("\\u")) return high;
    const char32_t low = hexadecimal(4);
    if (low >> 10 != 0xDC00 >> 10) reject("half of a surrogate pair is missing");
    return 0x10000 + ((high & 0x3FF) << 10 | (low & 0x3FF));
  }

  char32_t hexadecimal(std::size_t digits) {
    std::uint32_t code = 0;
    const std::string_view text = rest_.substr(0, digits);
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), code, 16);
    if (error != std::errc() || std::cmp_not_equal(end - text.data(), digits) || code > 0x10FFFF) {
      reject("an escape does not give a character's code");
    }
    rest_.remove_prefix(digits);
    return code;
  }

  std::string_view pattern_, rest_;
  Budget& budget_;
};

class Builder {
 public:
  explicit Builder(Budget& budget) : budget_(budget) {}

  Regular build(const Term& term) {
    const State first = add(term, Regular::end);
    result_.link(Regular::start, first);
    // An anchor holds where nothing is read between it and its end of the text.
    const std::vector<bool> at_start = reached_without_reading(Regular::start, starts_, /*backwards=*/false);
    const std::vector<bool> at_end = reached_without_reading(Regular::end, ends_, /*backwards=*/true);
    for (const auto& [from, to] : starts_) {
      if (at_start[from]) result_.link(Regular::start, to);
    }
    for (const auto& [from, to] : ends_) {
      if (at_end[to]) result_.link(from, Regular::end);
    }
    return std::move(result_);
  }

 private:
  using Anchors = std::vector<std::pair<State, State>>;

  /// The state from which `term` leads to `next`.
  State add(const Term& term, State next) {
    budget_.spend();
    if (term.kind == Term::Kind::sequence) {
      for (const Term& part : std::views::reverse(term.parts)) next = add(part, next);
      return next;
    }
    if (term.kind == Term::Kind::repeat) return add_repeat(term.parts[0], term.count, next);
    if (term.parts.size() == 1) return add(term.parts[0], next);
    const State state = result_.add_state();
    if (term.characters) result_.edges[state].push_back({term.characters, next});
    if (term.kind == Term::Kind::text_start) starts_.emplace_back(state, next);
    if (term.kind == Term::Kind::text_end) ends_.emplace_back(state, next);
    for (const Term& part : term.parts) result_.link(state, add(part, next));
    return state;
  }

  State add_repeat(const Term& term, const Count& count, State next) {
    State state = next;
    for (std::int64_t optional = count.most ? *count.most - count.least : 1; optional > 0; --optional) {
      const State fork = result_.add_state();
      result_.link(fork, add(term, count.most ? state : fork));
      result_.link(fork, next);
      state = fork;
    }
    for (std::int64_t i = 0; i < count.least; ++i) state = add(term, state);
    return state;
  }

  std::vector<bool> reached_without_reading(State origin, const Anchors& anchors, bool backwards) const {
    if (anchors.empty()) return {};
    std::vector<std::vector<State>> neighbours(result_.edges.size());
    const auto link = [&](State from, State to) { neighbours[backwards ? to : from].push_back(backwards ? from : to); };
    for (const auto& [from, to] : anchors) link(from, to);
    for (State from = 0; from < std::ssize(neighbours); ++from) {
      for (const Regular::Edge& edge : result_.edges[from]) {
        if (!edge.characters) link(from, edge.to);
      }
    }
    std::vector<bool> reached(neighbours.size());
    for (std::vector<State> pending{origin}; !pending.empty();) {
      const State state = pending.back();
      pending.pop_back();
      if (!reached[state]) pending.insert(pending.end(), neighbours[state].begin(), neighbours[state].end());
      reached[state] = true;
    }
    return reached;
  }

  Budget& budget_;
  Regular result_;
  Anchors starts_, ends_;
};

}  // namespace

Regular parse_regex(std::string_view pattern, Match match, Budget& budget) {
  budget.spend(pattern.size());
  Term term = Parser(pattern, budget).parse();
  if (match == Match::anywhere) {
    const Term any{Term::Kind::characters, std::make_shared<const CharSet>(CharSet::all())};
    const Term anything{.kind = Term::Kind::repeat, .parts = {any}};
    term = {.kind = Term::Kind::sequence, .parts = {anything, term, anything}};
  }
  return Builder(budget).build(term);
}

}  // namespace tegula::grammar
