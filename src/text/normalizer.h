#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/json.h"

namespace tegula::llm {

/// Puts text into Unicode normal forms, or marks its spaces: the "normalizer" of tokenizer.json.
class Normalizer {
 public:
  explicit Normalizer(const std::optional<Json>& settings);

  std::string apply(std::string_view text) const;

 private:
  std::vector<std::function<std::string(std::string_view)>> steps_;
  std::string source_;
};

}  // namespace tegula::llm
