// Regular sets of texts, over characters. Unlike grammars they can be intersected.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tegula::grammar {

/// Bounds the time and the memory that compiling one grammar takes.
class Budget {
 public:
  /// Throws once it is used up. A unit is about one state.
  void spend(std::size_t units = 1);

 private:
  std::size_t spent_ = 0;
};

/// A set of Unicode's characters. It never holds a surrogate.
class CharSet {
 public:
  struct Range {
    char32_t first, last;
    friend auto operator<=>(const Range&, const Range&) = default;
  };

  CharSet() = default;
  /// In any order, and they may overlap.
  explicit CharSet(std::vector<Range> ranges);
  static CharSet all();
  static CharSet of(std::u32string_view characters);

  CharSet operator~() const;
  friend CharSet operator|(const CharSet& a, const CharSet& b);
  friend CharSet operator&(const CharSet& a, const CharSet& b) { return ~(~a | ~b); }
  friend auto operator<=>(const CharSet&, const CharSet&) = default;

  bool contains(char32_t code) const;
  /// Sorted and apart.
  const std::vector<Range>& ranges() const { return ranges_; }

 private:
  std::vector<Range> ranges_;
};

/// How many times something comes.
struct Count {
  std::int64_t least = 0;
  std::optional<std::int64_t> most;
};

/// A finite automaton, which need not be deterministic.
struct Regular {
  using State = std::int32_t;
  using Label = std::shared_ptr<const CharSet>;
  struct Edge {
    Label characters;  ///< Null if it reads nothing.
    State to;
  };
  static constexpr State start = 0, end = 1;

  static Regular any_text();
  static Regular one_of(std::span<const std::string> texts, Budget& budget);
  static Regular none_of(std::span<const std::string> texts, Budget& budget);
  /// The texts in which `marker`, which is ASCII and whose first character comes only once in it, does not occur.
  static Regular without(std::string_view marker);

  State add_state();
  void link(State from, State to) { edges[from].push_back({nullptr, to}); }
  void link(State from, CharSet characters, State to);

  bool matches(std::string_view text, Budget& budget) const;
  Regular with_length(const Count& length, Budget& budget) const;

  std::vector<std::vector<Edge>> edges{2};
};

Regular intersect(const Regular& a, const Regular& b, Budget& budget);

enum class Match { whole, anywhere };
/// The syntax is JavaScript's, without backreferences, look-arounds and word boundaries.
Regular parse_regex(std::string_view pattern, Match match, Budget& budget);

}  // namespace tegula::grammar
