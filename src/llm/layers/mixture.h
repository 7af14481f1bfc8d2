// Mixtures of experts: a router picks a few of many gated MLPs for each token, and weighs their results.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "llm/config.h"
#include "llm/layers/linear.h"
#include "llm/layers/step.h"
#include "tegula/ops/sorting.h"

namespace tegula::llm {

/// What transformers calls a mixture, and the modules of an expert that has tensors of its own.
struct ExpertNames {
  std::string module = "mlp.", gate = "gate_proj", up = "up_proj", down = "down_proj";
};

struct MixtureSettings {
  std::int64_t experts = 0, experts_per_token = 0, mlp_size = 0;
  bool normalize = true;  ///< The shares of a token's experts add up to 1.
  ExpertNames names = {};
};

/// Reads the numbers of experts, whose defaults `mixture` holds.
MixtureSettings read_experts(const Settings& settings, MixtureSettings mixture);
/// For the families whose router is a plain softmax.
void refuse_other_routers(const Settings& settings);

struct Experts {
  Matrix gate, up, down;  ///< [experts, out, in]
  /// Joins the results of the gate and of the up projection.
  std::function<Tensor(const Tensor&, const Tensor&)> combine;
  std::optional<Tensor> gate_bias, up_bias, down_bias;  ///< [experts, out]
  Narrowing gate_narrowing, up_narrowing, down_narrowing;

  /// Once the matrices are there.
  void narrow(const Loader& loader);
  /// `chosen` has each token's experts, and their shares in float32: [tokens, experts for each].
  Tensor operator()(const Tensor& x, const TopK& chosen) const;
};

/// Both formats may have a tensor for each expert, or stack them, and a stack may have the gate above the up
/// projection.
Experts load_experts(const Loader& layer, const Config& config, const MixtureSettings& settings);

/// [batch, width, hidden] as [tokens, hidden].
Tensor as_rows(const Tensor& x);
/// The best `scores` [tokens, experts], with shares from their softmax.
TopK choose_by_softmax(const Tensor& scores, const MixtureSettings& settings);

struct Mixture {
  MixtureSettings settings;
  Linear router;
  Experts experts;

  Tensor operator()(const Tensor& x, const Step& step) const;
};

Mixture load_mixture(const Loader& layer, const Config& config, const MixtureSettings& settings);

}  // namespace tegula::llm
