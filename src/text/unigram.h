#pragma once

#include <optional>

#include "text/subword_model.h"
#include "text/trie.h"

namespace tegula::llm {

/// SentencePiece's own model, which takes the tokens whose scores have the best sum.
class Unigram final : public SubwordModel {
 public:
  explicit Unigram(const Json& settings);

  void encode(std::string_view word, const Barred& barred, std::vector<TokenId>& ids) const override;

 private:
  struct Piece {
    TokenId id;
    double score;
  };

  void encode_unknown(std::string_view characters, std::vector<TokenId>& ids) const;

  Trie<Piece> pieces_;
  std::optional<TokenId> unknown_id_;
  double unknown_score_;
  bool byte_fallback_;
};

}  // namespace tegula::llm
