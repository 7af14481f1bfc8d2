#pragma once

#include <cstdint>
#include <optional>

#include "llm/config.h"

namespace tegula::llm {

/// Over the last axis: a layer norm if it has a bias, and otherwise an RMS norm.
struct Norm {
  double eps = 0;
  std::optional<Tensor> weight, bias;

  Tensor operator()(const Tensor& x) const;
};

/// Of the model's kind, and by default of its hidden size.
Norm load_norm(const Loader& loader, const Config& config, const Name& name, std::optional<std::int64_t> size = {});

}  // namespace tegula::llm
