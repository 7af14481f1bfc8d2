#pragma once

#include <cstdint>

#include "text/subword_model.h"
#include "text/trie.h"

namespace tegula::llm {

/// BERT's model, which takes the longest token again and again. A word with a rest that none fits is unknown as a
/// whole.
class WordPiece final : public SubwordModel {
 public:
  explicit WordPiece(const Json& settings);

  void encode(std::string_view word, const Barred& barred, std::vector<TokenId>& ids) const override;

 private:
  Trie<TokenId> starts_, continuations_;
  TokenId unknown_id_;
  std::int64_t max_characters_;
};

}  // namespace tegula::llm
