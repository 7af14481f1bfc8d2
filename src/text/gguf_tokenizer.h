// A GGUF file's tokenizer, put as Hugging Face's files would have it.
#pragma once

#include <vector>

#include "formats/json.h"
#include "tegula/tokenizer.h"

namespace tegula::llm {

struct TokenizerFiles {
  Json tokenizer;  ///< tokenizer.json
  Json config;     ///< tokenizer_config.json
};
TokenizerFiles translate_gguf_tokenizer(const Json& metadata);

/// The tokens that end a text or a turn. Most files name only one, so the others are known by their spelling.
std::vector<TokenId> gguf_end_tokens(const Json& metadata);

}  // namespace tegula::llm
