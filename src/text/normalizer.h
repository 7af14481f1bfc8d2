#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/json.h"

namespace tegula::llm {

/// Rewrites text before it is cut into words: the "normalizer" of tokenizer.json.
class Normalizer {
 public:
  explicit Normalizer(const std::optional<Json>& settings);

  std::string apply(std::string_view text) const;

 private:
  void add_step(const Json& settings);
  void add_berts_steps(const Json& settings);

  std::vector<std::function<std::string(std::string_view)>> steps_;
  std::string source_;
};

}  // namespace tegula::llm
