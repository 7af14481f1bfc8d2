#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/subword_model.h"

namespace tegula::llm {

/// Byte-pair encoding. With byte fallback it starts from characters, as SentencePiece does, and spells out only those
/// that it lacks.
class Bpe final : public SubwordModel {
 public:
  explicit Bpe(const Json& settings);

  bool is_byte_level() const override { return !byte_fallback_; }
  /// In O(n log n).
  void encode(std::string_view word, const Barred& barred, std::vector<TokenId>& ids) const override;

 private:
  struct Merge {
    std::size_t rank;
    TokenId result;
  };

  void read_merge(const Json& merge, std::size_t rank);
  const Merge* find_merge(TokenId left, TokenId right) const;
  std::vector<TokenId> single_bytes(std::string_view word) const;
  std::vector<TokenId> single_characters(std::string_view word) const;

  std::unordered_map<std::uint64_t, Merge> merges_;
  std::array<std::optional<TokenId>, 256> byte_ids_;
  std::optional<TokenId> unknown_id_;
  bool fuse_unknown_;
  bool ignore_merges_;
  bool byte_fallback_;
};

}  // namespace tegula::llm
