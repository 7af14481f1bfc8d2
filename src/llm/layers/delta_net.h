// Gated DeltaNet: linear attention, whose state is one matrix for each head, however long the text.
#pragma once

#include <cstdint>

#include "llm/layers/convolution.h"
#include "llm/layers/linear.h"
#include "llm/layers/norm.h"

namespace tegula::llm {

struct DeltaNetSettings {
  std::int64_t key_heads = 0, key_size = 0, heads = 0, value_size = 0, taps = 0;
};

struct DeltaNet {
  DeltaNetSettings settings;
  /// The queries, keys and values; the gate of the result; how strongly a token writes; how much it forgets.
  Projections inputs;
  ShortConvolution convolution;
  Tensor decay;  ///< float32 [2, heads]: the rates, and the biases.
  Norm norm;
  Linear output;
  int slot = 0;
  /// Heads take the keys' heads in turn, as GGUF has them, and not in runs.
  bool heads_in_turn = false;

  Tensor operator()(const Tensor& x, Step& step) const;
};

DeltaNet load_delta_net(const Loader& layer, const Config& config, const DeltaNetSettings& settings);

}  // namespace tegula::llm
