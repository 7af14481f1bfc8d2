#pragma once

#include <array>
#include <string_view>

namespace tegula::llm {

/// How a byte-level tokenizer cuts text into words. A GGUF file gives only a name for it, as "tokenizer.ggml.pre".
struct WordRule {
  std::string_view names;                    ///< With spaces between.
  std::array<std::string_view, 6> patterns;  ///< Each cuts the pieces that those before it have left.
  bool composes = false;                     ///< The text is put in NFC.
  bool whole_words = false;                  ///< A word that is a token needs no merges.
  bool adds_bos = false;                     ///< Unless the file says otherwise.
};

/// Null if the name is not known.
const WordRule* find_word_rule(std::string_view name);

}  // namespace tegula::llm
