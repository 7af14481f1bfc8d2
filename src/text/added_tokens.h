#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tegula/tokenizer.h"
#include "text/trie.h"

namespace tegula::llm {

/// A token that is recognised in the text before it is cut into words.
struct AddedToken {
  TokenId id;
  bool single_word;  ///< Only where no letter or digit touches it.
  bool strip_left;   ///< It swallows the spaces before it.
  bool strip_right;
  /// The least trusted author who may write it. From any later one it is plain text.
  Author open_to;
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
  /// Whether any token is closed to some author.
  bool has_markup() const { return has_markup_; }
  /// `authors` has one for each byte, or is empty if any token may stand anywhere.
  std::vector<Segment> split(std::string_view text, std::span<const Author> authors) const;

 private:
  /// The token at the start of `text` and its length, or null.
  std::pair<const AddedToken*, std::size_t> longest_prefix(std::string_view text,
                                                           std::span<const Author> authors) const;

  Trie<AddedToken> tokens_;
  bool has_markup_ = false;
};

}  // namespace tegula::llm
