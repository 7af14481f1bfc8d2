#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tegula/tokenizer.h"

namespace tegula::llm {

/// A token that is recognised in the text before it is cut into words.
struct AddedToken {
  TokenId id;
  bool single_word;  ///< Only where no letter or digit touches it.
  bool strip_left;   ///< It swallows the spaces before it.
  bool strip_right;
};

/// Finds added tokens in text: the leftmost first, and of those the longest.
class AddedTokenMatcher {
 public:
  /// Plain text, and the token that follows it.
  struct Segment {
    std::string_view text;
    std::optional<TokenId> token;
  };

  void add(std::string_view content, const AddedToken& token);
  std::vector<Segment> split(std::string_view text) const;

 private:
  /// The token at the start of `text` and its length, or null.
  std::pair<const AddedToken*, std::size_t> longest_prefix(std::string_view text) const;

  // A trie over bytes, whose root is node 0.
  std::unordered_map<std::size_t, std::size_t> edges_;
  std::unordered_map<std::size_t, AddedToken> token_at_node_;
};

}  // namespace tegula::llm
