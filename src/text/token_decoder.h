#pragma once

#include <string>
#include <string_view>

#include "formats/json.h"

namespace tegula::llm {

/// What tokens stand for: the "decoder" of tokenizer.json, which is ByteLevel or SentencePiece's sequence.
class TokenDecoder {
 public:
  explicit TokenDecoder(const Json& settings);

  std::string bytes_of(std::string_view token) const;
  /// Whether encoding puts a space before a text, which decoding takes away.
  bool strips_first_space() const { return strips_first_space_; }

 private:
  std::string space_;  // How tokens spell one, or nothing if they are byte-level.
  bool strips_first_space_ = false;
};

}  // namespace tegula::llm
