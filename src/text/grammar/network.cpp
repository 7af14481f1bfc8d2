#include "text/grammar/network.h"

#include <algorithm>
#include <ranges>

#include "core/text.h"
#include "core/utf8.h"

namespace tegula::grammar {
namespace {

using Kind = Node::Kind;

/// Longer repetitions count in blocks of this many, so that their size grows with the logarithm of the count.
constexpr std::int64_t block_size = 64;

/// Splits the range until each of its bytes can vary by itself.
void add_utf8_ranges(char32_t first, char32_t last, std::vector<std::vector<ByteRange>>& result) {
  const auto split_after = [&](char32_t middle) {
    add_utf8_ranges(first, middle, result);
    add_utf8_ranges(middle + 1, last, result);
  };
  for (const char32_t longest : {0x7F, 0x7FF, 0xFFFF}) {
    if (first <= longest && longest < last) return split_after(longest);
  }
  const std::string low = utf8::encode(first), high = utf8::encode(last);
  for (std::size_t trailing = 1; trailing < low.size(); ++trailing) {
    const char32_t bits = (char32_t{1} << (6 * trailing)) - 1;
    if ((first | bits) == (last | bits)) break;
    if ((first & bits) != 0) return split_after(first | bits);
    if ((last & bits) != bits) return split_after((last & ~bits) - 1);
  }
  std::vector<ByteRange>& ranges = result.emplace_back();
  for (std::size_t i = 0; i < low.size(); ++i) {
    ranges.push_back({static_cast<std::uint8_t>(low[i]), static_cast<std::uint8_t>(high[i])});
  }
}

}  // namespace

std::string spell_special(std::string_view token) { return str(special_mark, token, special_end); }

std::vector<std::vector<ByteRange>> utf8_ranges(const CharSet& characters) {
  std::vector<std::vector<ByteRange>> result;
  for (const auto& [first, last] : characters.ranges()) add_utf8_ranges(first, last, result);
  return result;
}

NodeId NetworkBuilder::add(const Node& node) {
  budget_.spend();
  network_.nodes.push_back(node);
  return static_cast<NodeId>(network_.nodes.size() - 1);
}

NodeId NetworkBuilder::literal(std::string_view bytes, NodeId next) {
  for (const std::uint8_t byte : std::views::reverse(bytes)) next = add({Kind::byte, {byte, byte}, next});
  return next;
}

NodeId NetworkBuilder::either(NodeId a, NodeId b) {
  return a == Network::dead ? b : b == Network::dead ? a : add({.kind = Kind::fork, .next = a, .other = b});
}

NodeId NetworkBuilder::choice(std::span<const NodeId> alternatives) {
  NodeId any = Network::dead;
  for (const NodeId alternative : alternatives) any = either(any, alternative);
  return any;
}

NodeId NetworkBuilder::call(NodeId rule, NodeId next) {
  return next == Network::done ? rule : add({.kind = Kind::call, .next = next, .other = rule});
}

NodeId NetworkBuilder::exactly(NodeId rule, std::int64_t count, NodeId next) {
  if (count > block_size) {
    const NodeId block = exactly(rule, block_size, Network::done);
    return exactly(block, count / block_size, exactly(rule, count % block_size, next));
  }
  for (; count > 0; --count) next = call(rule, next);
  return next;
}

NodeId NetworkBuilder::at_most(NodeId rule, std::int64_t count, NodeId next) {
  if (count > block_size) {
    const NodeId block = exactly(rule, block_size, Network::done);
    const NodeId with_fewer_blocks = at_most(block, count / block_size - 1, at_most(rule, block_size - 1, next));
    return either(with_fewer_blocks, exactly(block, count / block_size, at_most(rule, count % block_size, next)));
  }
  NodeId start = next;
  for (; count > 0; --count) start = either(call(rule, start), next);
  return start;
}

NodeId NetworkBuilder::repeat(NodeId rule, const Count& count, NodeId next) {
  if (count.most) {
    if (*count.most < count.least) return Network::dead;
    return exactly(rule, count.least, at_most(rule, *count.most - count.least, next));
  }
  const NodeId loop = declare();
  define(loop, either(call(rule, loop), next));
  return exactly(rule, count.least, loop);
}

NodeId NetworkBuilder::utf8(const CharSet& characters) { return byte_trie(utf8_ranges(characters), 0); }

// A class such as \p{L} has hundreds of ranges, and a state would hold them all if they did not share their first
// bytes.
NodeId NetworkBuilder::byte_trie(std::span<const std::vector<ByteRange>> sorted, std::size_t depth) {
  NodeId any = Network::dead;
  while (!sorted.empty()) {
    if (sorted[0].size() == depth) return Network::done;
    const ByteRange bytes = sorted[0][depth];
    const auto others = std::ranges::find_if(sorted, [&](const auto& own) { return own[depth].first != bytes.first; });
    any = either(any, add({Kind::byte, bytes, byte_trie({sorted.begin(), others}, depth + 1)}));
    sorted = {others, sorted.end()};
  }
  return any;
}

// Where only some characters may stand, \u spells just those that have no other spelling.
NodeId NetworkBuilder::json_escape(const CharSet& characters) {
  constexpr std::string_view escaped = "\"\\/\b\f\n\r\t", letters = "\"\\/bfnrt", digits = "0123456789abcdef";
  std::vector<NodeId> endings;
  for (std::size_t i = 0; i < escaped.size(); ++i) {
    if (characters.contains(escaped[i])) endings.push_back(literal(letters.substr(i, 1), Network::done));
  }
  if (characters == CharSet::all()) {
    constexpr std::string_view any_code = R"(u(([0-9a-cefA-CEF][0-9a-fA-F]|[dD][0-7])|)"
                                          R"([dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F])[0-9a-fA-F]{2})";
    endings.push_back(regular(parse_regex(any_code, Match::whole, budget_), Escapes::none, Network::done));
  } else {
    for (char32_t code = 0; code < ' '; ++code) {
      if (!characters.contains(code)) continue;
      endings.push_back(literal(str("u00", digits[code / 16], digits[code % 16]), Network::done));
    }
  }
  return endings.empty() ? Network::dead : literal("\\", choice(endings));
}

NodeId NetworkBuilder::character(const CharSet& characters, Escapes escapes, NodeId next) {
  static const CharSet must_escape({{0, 0x1F}, {'"', '"'}, {'\\', '\\'}});
  const auto& ranges = characters.ranges();
  if (ranges.size() == 1 && ranges[0].first == ranges[0].last && !must_escape.contains(ranges[0].first)) {
    return literal(utf8::encode(ranges[0].first), next);
  }
  budget_.spend(ranges.size() / 16);
  const auto [rule, is_new] = character_rules_.try_emplace({characters, escapes});
  if (is_new) {
    rule->second =
        escapes == Escapes::none ? utf8(characters) : either(utf8(characters & ~must_escape), json_escape(characters));
  }
  return call(rule->second, next);
}

NodeId NetworkBuilder::regular(const Regular& texts, Escapes escapes, NodeId next) {
  std::vector<NodeId> nodes(texts.edges.size());
  std::ranges::generate(nodes, [&] { return declare(); });
  for (std::size_t state = 0; state < nodes.size(); ++state) {
    NodeId any = state == Regular::end ? next : Network::dead;
    for (const auto& [characters, to] : texts.edges[state]) {
      any = either(any, characters ? character(*characters, escapes, nodes[to]) : nodes[to]);
    }
    define(nodes[state], any);
  }
  return nodes[Regular::start];
}

NodeId NetworkBuilder::grammar(const llm::Grammar& inner, NodeId next) {
  const Network& other = llm::GrammarAccess::network(inner);
  const auto offset = static_cast<NodeId>(network_.nodes.size());
  const auto moved = [&](NodeId id) { return id <= Network::done ? id : id + offset; };
  for (const Node& node : other.nodes) {
    network_.nodes.push_back({node.kind, node.bytes, moved(node.next), moved(node.other)});
  }
  return call(moved(other.start), next);
}

void NetworkBuilder::remove_dead_ends() {
  std::vector<Node>& nodes = network_.nodes;
  // Lists of the edges into each node, linked through one array. Node i's two edges are 2i and 2i + 1.
  constexpr std::int32_t none = -1;
  std::vector<std::int32_t> first_edge(nodes.size(), none), next_edge(2 * nodes.size());
  for (std::int32_t edge = 0; edge < std::ssize(next_edge); ++edge) {
    const Node& node = nodes[edge / 2];
    next_edge[edge] = std::exchange(first_edge[edge % 2 == 0 ? node.next : node.other], edge);
  }

  std::vector<bool> can_end(nodes.size());
  can_end[Network::done] = true;
  for (std::vector<NodeId> pending{Network::done}; !pending.empty();) {
    const NodeId target = pending.back();
    pending.pop_back();
    for (std::int32_t edge = first_edge[target]; edge != none; edge = next_edge[edge]) {
      const NodeId id = edge / 2;
      const Node& node = nodes[id];
      if (can_end[id] || (node.kind == Kind::call && !(can_end[node.next] && can_end[node.other]))) continue;
      can_end[id] = true;
      pending.push_back(id);
    }
  }
  for (std::size_t id = 0; id < nodes.size(); ++id) {
    if (!can_end[id]) nodes[id] = {Kind::dead};
  }
}

llm::Grammar NetworkBuilder::finish(NodeId start, std::string_view source) && {
  remove_dead_ends();
  require(network_.nodes[start].kind != Kind::dead, "no text can be generated that matches ", source);
  network_.start = start;
  return llm::GrammarAccess::wrap(std::move(network_));
}

}  // namespace tegula::grammar
