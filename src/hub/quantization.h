#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tegula::hub {

/// Those of a repository's files that can stand for a model: GGUF files, and of those in parts the first.
std::vector<std::string> gguf_models(std::span<const std::string> files);

/// Those of `files` whose path has `quantization`, such as "Q4_K_M", as a whole word in any case.
std::vector<std::string> with_quantization(std::span<const std::string> files, std::string_view quantization);

}  // namespace tegula::hub
