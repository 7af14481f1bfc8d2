#pragma once

#include <memory>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "formats/json.h"
#include "text/vocabulary.h"

namespace tegula::llm {

/// Cuts a word into tokens: the "model" of tokenizer.json.
class SubwordModel {
 public:
  using Barred = std::unordered_set<TokenId>;

  virtual ~SubwordModel() = default;

  const Vocabulary& vocabulary() const { return vocabulary_; }
  /// Whether it starts from a text's bytes, and not from its characters.
  virtual bool is_byte_level() const { return false; }
  /// Appends the tokens of one word. No part of it is read as one of `barred`.
  virtual void encode(std::string_view word, const Barred& barred, std::vector<TokenId>& ids) const = 0;

 protected:
  /// From an object of tokens and their ids.
  void read_vocabulary(const Json& tokens);
  /// Of a token that `setting` needs.
  TokenId id_for(const Json& setting, const std::string& token) const;
  /// Matching takes as long as the longest token at each place of a text.
  static void require_short(std::string_view token, const Json& setting);

  Vocabulary vocabulary_;
};

std::unique_ptr<SubwordModel> read_subword_model(const Json& settings);

}  // namespace tegula::llm
