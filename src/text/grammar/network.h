// A grammar over bytes, as a recursive transition network.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tegula/grammar.h"
#include "text/grammar/regular.h"

namespace tegula::grammar {

using NodeId = std::int32_t;

struct ByteRange {
  std::uint8_t first = 0, last = 0;
};

struct Node {
  enum class Kind : std::uint8_t {
    dead,
    done,  ///< Returns from the rule that was called last, or ends the text.
    byte,  ///< Reads one of `bytes`.
    fork,  ///< Goes on at `other` too.
    call,  ///< First runs the rule that starts at `other`.
  };

  Kind kind;
  ByteRange bytes = {};
  NodeId next = 0, other = 0;
};

/// No rule calls itself before it has read a byte, and from every node that is not dead the text can still end.
struct Network {
  static constexpr NodeId dead = 0, done = 1;

  std::vector<Node> nodes{{Node::Kind::dead}, {Node::Kind::done}};
  NodeId start = dead;
};

/// In grammars a special token is spelled between two bytes that UTF-8 never uses, so that no text can pass for it.
inline constexpr char special_mark = '\xFF', special_end = '\xFE';
std::string spell_special(std::string_view token);

/// The UTF-8 of `characters`: each list has a range for each byte.
std::vector<std::vector<ByteRange>> utf8_ranges(const CharSet& characters);

enum class Escapes { none, json };

/// Builds from the end to the start: each function gives the node from which its piece leads to `next`. A rule is a
/// piece that leads to `Network::done`.
class NetworkBuilder {
 public:
  NodeId literal(std::string_view bytes, NodeId next);
  NodeId choice(std::span<const NodeId> alternatives);
  NodeId either(NodeId a, NodeId b);
  NodeId call(NodeId rule, NodeId next);
  /// `rule` must read at least one byte.
  NodeId repeat(NodeId rule, const Count& count, NodeId next);
  NodeId character(const CharSet& characters, Escapes escapes, NodeId next);
  NodeId regular(const Regular& texts, Escapes escapes, NodeId next);
  NodeId grammar(const llm::Grammar& inner, NodeId next);

  /// For what refers to itself. It is dead until it is defined.
  NodeId declare() { return add({Node::Kind::fork}); }
  void define(NodeId declared, NodeId start) { network_.nodes[declared].next = start; }

  Budget& budget() { return budget_; }
  /// Throws, with `source` in the message, if no text leads from `start` to the end.
  llm::Grammar finish(NodeId start, std::string_view source) &&;

 private:
  NodeId add(const Node& node);
  NodeId exactly(NodeId rule, std::int64_t count, NodeId next);
  NodeId at_most(NodeId rule, std::int64_t count, NodeId next);
  NodeId utf8(const CharSet& characters);
  NodeId byte_trie(std::span<const std::vector<ByteRange>> sorted, std::size_t depth);
  NodeId json_escape(const CharSet& characters);
  void remove_dead_ends();

  Network network_;
  Budget budget_;
  std::map<std::pair<CharSet, Escapes>, NodeId> character_rules_;
};

}  // namespace tegula::grammar

namespace tegula::llm {

struct GrammarAccess {
  static Grammar wrap(grammar::Network network);
  static const grammar::Network& network(const Grammar& grammar);
};

}  // namespace tegula::llm
