#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tegula/tokenizer.h"

namespace tegula::grammar {
class Automaton;
}

namespace tegula::llm {

/// A vocabulary, arranged to find the tokens that an automaton allows. Nearly all tokens are plain: whole characters
/// that a JSON string holds as they are. Those are grouped by length, and where any plain text that long may follow, a
/// group is allowed without a look at its tokens.
class TokenTries {
 public:
  static std::shared_ptr<const TokenTries> of(const Tokenizer& tokenizer) { return tokenizer.tries(); }
  explicit TokenTries(const Tokenizer& tokenizer);

  /// As grammars read it. Empty for a token that none allows.
  const std::string& spelling(TokenId token) const;
  /// A bit for each token.
  std::vector<std::uint32_t> allowed(grammar::Automaton& automaton, std::int32_t state) const;

 private:
  /// A trie's nodes lie in depth-first order.
  struct Node {
    std::uint8_t byte;
    std::uint16_t depth;      ///< The number of bytes before this one.
    std::uint32_t after = 0;  ///< The first node that is not below it.
    TokenId token = -1;
  };
  struct Group {
    std::vector<Node> trie;
    std::vector<std::uint32_t> mask;
  };
  /// The most characters of a token in each group. One more group has all other tokens.
  static constexpr std::array<int, 4> plain_lengths{4, 8, 16, 32};
  static constexpr std::size_t max_token_bytes = 1024;

  Group make_group(std::vector<TokenId> tokens) const;

  std::vector<std::string> spellings_;
  std::vector<Group> groups_;
};

}  // namespace tegula::llm
