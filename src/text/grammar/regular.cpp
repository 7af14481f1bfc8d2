#include "text/grammar/regular.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "core/text.h"
#include "core/utf8.h"

namespace tegula::grammar {
namespace {

constexpr char32_t last_character = 0x10FFFF, first_surrogate = 0xD800, last_surrogate = 0xDFFF;

using State = Regular::State;

/// An automaton whose states stand for pairs, and are made as they are reached.
class Product {
 public:
  explicit Product(Budget& budget) : budget_(budget) { result_.link(Regular::start, state_of(0, 0)); }

  /// `expand(state, first, second)` adds the edges of each.
  Regular build(const auto& expand) {
    for (std::size_t i = 0; i < pairs_.size(); ++i) {
      const auto [first, second] = pairs_[i];
      expand(static_cast<State>(i + 2), first, second);
    }
    return std::move(result_);
  }

  void link(State from, Regular::Label label, State first, State second) {
    budget_.spend();
    const State to = state_of(first, second);
    result_.edges[from].push_back({std::move(label), to});
  }
  void accept(State state) { result_.link(state, Regular::end); }

 private:
  State state_of(State first, State second) {
    const auto [entry, is_new] = states_.try_emplace(std::int64_t{first} << 32 | second);
    if (is_new) {
      entry->second = result_.add_state();
      pairs_.emplace_back(first, second);
    }
    return entry->second;
  }

  Budget& budget_;
  Regular result_;
  std::unordered_map<std::int64_t, State> states_;
  std::vector<std::pair<State, State>> pairs_;
};

/// A trie of `texts`, which accepts either them or all others.
Regular from_texts(std::span<const std::string> texts, bool accepts_them, Budget& budget) {
  struct Branch {
    std::map<char32_t, State> children;
    bool is_text = false;
  };
  Regular result;
  std::map<State, Branch> trie{{Regular::start, {}}};
  for (std::string_view rest : texts) {
    budget.spend(rest.size() + 1);
    State state = Regular::start;
    for (; !rest.empty(); rest.remove_prefix(utf8::front(rest).size)) {
      const auto [child, is_new] = trie[state].children.try_emplace(utf8::front(rest).code);
      if (is_new) child->second = result.add_state();
      state = child->second;
    }
    trie[state].is_text = true;
  }

  const State elsewhere = result.add_state();
  result.link(elsewhere, CharSet::all(), elsewhere);
  result.link(elsewhere, Regular::end);
  for (const auto& [state, branch] : trie) {
    std::u32string taken;
    for (const auto& [code, child] : branch.children) {
      result.link(state, CharSet::of({&code, 1}), child);
      taken += code;
    }
    if (!accepts_them) result.link(state, ~CharSet::of(taken), elsewhere);
    if (branch.is_text == accepts_them) result.link(state, Regular::end);
  }
  return result;
}

}  // namespace

void Budget::spend(std::size_t units) {
  constexpr std::size_t limit = 1'000'000;
  spent_ += units;
  if (spent_ > limit) fail(ErrorCode::unsupported, "the grammar is too large: it needs more than ", limit, " states");
}

CharSet::CharSet(std::vector<Range> ranges) {
  std::ranges::sort(ranges);
  const auto add = [&](char32_t first, char32_t last) {
    if (first > last) return;
    if (ranges_.empty() || first > ranges_.back().last + 1) ranges_.push_back({first, last});
    ranges_.back().last = std::max(ranges_.back().last, last);
  };
  for (const auto& [first, last] : ranges) add(first, std::min<char32_t>(last, first_surrogate - 1));
  for (const auto& [first, last] : ranges) add(std::max<char32_t>(first, last_surrogate + 1), last);
}

CharSet CharSet::all() { return ~CharSet(); }

CharSet CharSet::of(std::u32string_view characters) {
  std::vector<Range> ranges;
  for (const char32_t code : characters) ranges.push_back({code, code});
  return CharSet(std::move(ranges));
}

CharSet CharSet::operator~() const {
  std::vector<Range> gaps;
  char32_t next = 0;
  for (const auto& [first, last] : ranges_) {
    if (first > next) gaps.push_back({next, first - 1});
    next = last + 1;
  }
  gaps.push_back({next, last_character});
  return CharSet(std::move(gaps));
}

CharSet operator|(const CharSet& a, const CharSet& b) {
  std::vector<CharSet::Range> ranges = a.ranges_;
  ranges.insert(ranges.end(), b.ranges_.begin(), b.ranges_.end());
  return CharSet(std::move(ranges));
}

bool CharSet::contains(char32_t code) const {
  const auto range = std::ranges::lower_bound(ranges_, code, {}, &Range::last);
  return range != ranges_.end() && range->first <= code;
}

Regular Regular::any_text() { return without(""); }

Regular Regular::one_of(std::span<const std::string> texts, Budget& budget) { return from_texts(texts, true, budget); }

Regular Regular::none_of(std::span<const std::string> texts, Budget& budget) {
  return from_texts(texts, false, budget);
}

Regular Regular::without(std::string_view marker) {
  Regular result;
  const std::u32string codes(marker.begin(), marker.end());
  // State i has just read i characters of the marker.
  std::vector<State> states{start};
  while (states.size() < codes.size()) states.push_back(result.add_state());
  for (std::size_t i = 0; i < states.size(); ++i) {
    const CharSet first = CharSet::of(codes.substr(0, 1)), next = CharSet::of(codes.substr(i, 1));
    result.link(states[i], end);
    result.link(states[i], ~(first | next), start);
    if (i > 0) result.link(states[i], first, states[1]);
    if (i + 1 < states.size()) result.link(states[i], next, states[i + 1]);
  }
  return result;
}

State Regular::add_state() {
  edges.emplace_back();
  return static_cast<State>(edges.size() - 1);
}

void Regular::link(State from, CharSet characters, State to) {
  edges[from].push_back({std::make_shared<const CharSet>(std::move(characters)), to});
}

bool Regular::matches(std::string_view text, Budget& budget) const {
  const std::string only(text);
  const Regular both = intersect(*this, one_of({&only, 1}, budget), budget);
  return std::ranges::any_of(both.edges, [](const auto& own) { return std::ranges::count(own, end, &Edge::to) > 0; });
}

Regular Regular::with_length(const Count& length, Budget& budget) const {
  Product product(budget);
  return product.build([&](State state, State own, State count) {
    if (own == end && count >= length.least) product.accept(state);
    for (const Edge& edge : edges[own]) {
      const bool counts = edge.characters && (length.most || count < length.least);
      if (!counts || count != length.most) product.link(state, edge.characters, edge.to, count + (counts ? 1 : 0));
    }
  });
}

Regular intersect(const Regular& a, const Regular& b, Budget& budget) {
  std::map<std::pair<const CharSet*, const CharSet*>, Regular::Label> shared;
  const auto both = [&](const CharSet& x, const CharSet& y) {
    budget.spend();
    Regular::Label& label = shared[{&x, &y}];
    if (!label) {
      budget.spend(x.ranges().size() + y.ranges().size());
      label = std::make_shared<const CharSet>(x & y);
    }
    return label;
  };
  Product product(budget);
  return product.build([&](State state, State in_a, State in_b) {
    if (in_a == Regular::end && in_b == Regular::end) product.accept(state);
    for (const Regular::Edge& y : b.edges[in_b]) {
      if (!y.characters) product.link(state, nullptr, in_a, y.to);
    }
    for (const Regular::Edge& x : a.edges[in_a]) {
      if (!x.characters) {
        product.link(state, nullptr, x.to, in_b);
        continue;
      }
      for (const Regular::Edge& y : b.edges[in_b]) {
        if (!y.characters) continue;
        const Regular::Label label = both(*x.characters, *y.characters);
        if (!label->ranges().empty()) product.link(state, label, x.to, y.to);
      }
    }
  });
}

}  // namespace tegula::grammar
