#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "formats/json.h"
#include "tegula/tokenizer.h"

namespace tegula::llm {

/// Byte-level tokens are spelled with one printable character for each byte, such as "Ġ" for a space.
std::string spell_bytes(std::string_view bytes);
/// The reverse. A token with a character outside that alphabet stands for itself.
std::string bytes_of_token(std::string_view token);

/// SentencePiece's tokens are plain text, but for one for each byte, such as "<0x0A>".
std::string fallback_token(char byte);
std::optional<char> fallback_byte(std::string_view token);

TokenId read_token_id(const Json& id);

/// Tokens and their ids, both ways.
class Vocabulary {
 public:
  void add(const std::string& token, TokenId id);
  /// Changes only what `token_of` gives.
  void respell(TokenId id, const std::string& token) { tokens_[id] = token; }

  std::optional<TokenId> id_of(const std::string& token) const;
  /// Null if `id` has no token.
  const std::string* token_of(TokenId id) const;
  std::int64_t count() const { return std::max(std::ssize(ids_), std::ssize(tokens_)); }
  /// One more than the largest id.
  std::int64_t id_limit() const { return id_limit_; }

 private:
  std::unordered_map<std::string, TokenId> ids_;
  std::unordered_map<TokenId, std::string> tokens_;
  std::int64_t id_limit_ = 0;
};

}  // namespace tegula::llm
