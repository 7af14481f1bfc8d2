#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "formats/json.h"
#include "text/vocabulary.h"

namespace tegula::llm {

/// Byte-pair encoding: the "model" of tokenizer.json.
class Bpe {
 public:
  explicit Bpe(const Json& settings);

  const Vocabulary& vocabulary() const { return vocabulary_; }

  /// Whether it starts from a text's bytes. Otherwise it starts from characters, as SentencePiece does, and spells out
  /// only those that it lacks.
  bool is_byte_level() const { return !byte_fallback_; }

  /// Appends the tokens of one word, in O(n log n). No merge makes one of `barred`.
  void encode(std::string_view word, const std::unordered_set<TokenId>& barred, std::vector<TokenId>& ids) const;

 private:
  struct Merge {
    std::size_t rank;
    TokenId result;
  };

  void read_merge(const Json& merge, std::size_t rank);
  const Merge* find_merge(TokenId left, TokenId right) const;
  std::vector<TokenId> single_bytes(std::string_view word) const;
  std::vector<TokenId> single_characters(std::string_view word) const;

  Vocabulary vocabulary_;
  std::unordered_map<std::uint64_t, Merge> merges_;
  std::array<std::optional<TokenId>, 256> byte_ids_;
  std::optional<TokenId> unknown_id_;
  bool fuse_unknown_;
  bool ignore_merges_;
  bool byte_fallback_;
};

}  // namespace tegula::llm
