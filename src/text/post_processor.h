#pragma once

#include <optional>
#include <vector>

#include "formats/json.h"
#include "tegula/tokenizer.h"

namespace tegula::llm {

/// The special tokens that go around a text.
struct Frame {
  std::vector<TokenId> before;
  std::vector<TokenId> after;
};

/// Reads the "post_processor" of tokenizer.json.
Frame read_post_processor(const std::optional<Json>& settings);

}  // namespace tegula::llm
