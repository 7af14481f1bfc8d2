#pragma once

#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>

#include "commands.h"

namespace tegula::cli {

struct PerplexityArguments {
  std::string file;                     ///< "-" is standard input.
  std::optional<std::int64_t> context;  ///< The tokens of one window.
  std::optional<std::int64_t> stride;   ///< How far the window moves.
  bool json = false;
};

/// Scores each token of a text but the first once, in a window that slides over it.
void perplexity(const ModelArguments& model, const PerplexityArguments& arguments, const std::stop_token& stop);

}  // namespace tegula::cli
