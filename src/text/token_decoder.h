#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "formats/json.h"

namespace tegula::llm {

/// What tokens stand for: the "decoder" of tokenizer.json.
class TokenDecoder {
 public:
  explicit TokenDecoder(const std::optional<Json>& settings);

  /// The first token of a text loses the space that encoding put before it.
  std::string bytes_of(std::string_view token, bool is_first) const;

 private:
  enum class Kind { byte_level, byte_fallback, metaspace, wordpiece };

  void read_byte_fallback(const Json& settings);
  std::string bytes_of_wordpiece(std::string_view token, bool is_first) const;

  Kind kind_ = Kind::wordpiece;
  std::string mark_;  // How tokens spell a space, or with WordPiece the lack of one.
  bool strips_first_space_ = false;
  bool cleans_up_ = false;
};

}  // namespace tegula::llm
