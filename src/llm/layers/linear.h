#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "llm/layers/narrowing.h"
#include "llm/loader.h"

namespace tegula::llm {

/// `x · wᵀ`.
Tensor linear(const Tensor& x, const Matrix& w);
/// The same in float32, never rounded to the dtype of `x`.
Tensor wide_linear(const Tensor& x, const Matrix& w);
/// The rows of `table` at `ids`.
Tensor look_up(const Matrix& table, const Tensor& ids, Dtype dtype);
/// `x * factor`, without rounding the factor to half precision.
Tensor scaled(const Tensor& x, double factor);

struct Linear {
  Matrix weight;
  std::optional<Tensor> bias;
  Narrowing narrowing;

  Tensor operator()(const Tensor& x) const;
};

/// One without a bias, whose `weight` nothing else holds.
Linear make_linear(const Loader& loader, Matrix weight);

/// A module with a ".weight", and perhaps a ".bias".
struct Projection {
  Name name;
  std::int64_t outputs = 0;
  /// Reorders its rows, and those of its bias.
  std::function<Tensor(const Tensor&)> reorder = {};
};

struct LinearOptions {
  bool bias = false;  ///< In GGUF it has a bias if the file does.
  bool transposed = false;
};

Linear load_linear(const Loader& loader, const Projection& projection, std::int64_t inputs,
                   const LinearOptions& options = {});

/// Several projections of one input. One product serves each run of them that is packed alike.
struct Projections {
  std::vector<Linear> products;
  std::vector<std::int64_t> sizes;  ///< Of the results, each of which lies within one product.

  std::vector<Tensor> operator()(const Tensor& x) const;
};

Projections load_projections(const Loader& loader, const std::vector<Projection>& projections, std::int64_t inputs,
                             const LinearOptions& options = {});

}  // namespace tegula::llm
