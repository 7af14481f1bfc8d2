#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/json.h"

namespace tegula::llm {

/// SentencePiece's precompiled normaliser: a double-array trie of characters, and what replaces each. It is applied as
/// Hugging Face's tokenizers do, to one grapheme at a time.
class CharacterMap {
 public:
  /// From base64, or from a list of bytes.
  explicit CharacterMap(const Json& setting);

  std::string operator()(std::string_view text) const;

 private:
  /// Of the shortest key with which `text` starts.
  std::optional<std::string_view> replacement(std::string_view text) const;
  void append_grapheme(std::string_view grapheme, std::string& result) const;

  std::vector<std::uint32_t> units_;
  std::string replacements_;  // Each ends in a zero.
  std::string source_;
};

}  // namespace tegula::llm
