// Rotary position embeddings, and the ways to stretch them over a longer context.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "llm/config.h"
#include "llm/layers/step.h"

namespace tegula::llm {

struct Rope {
  /// The angles for one position. If they are fewer than the pairs of a head, the rest of it does not turn.
  Tensor frequencies;
  /// With longrope, a text that outgrows the original context has other angles, from its first token on.
  std::optional<Tensor> long_frequencies;
  double scale = 1;          ///< Of what turns.
  bool interleaved = false;  ///< A pair is two neighbours, and not half a head apart.

  /// `heads` is [batch, heads, width, size].
  Tensor operator()(const Tensor& heads, const Step& step) const;
};

struct RopeDefaults {
  double theta = 10000;
  /// The part of a head that turns. A family without a default for it refuses the setting.
  std::optional<double> fraction;
  /// For a family with an `original_max_position_embeddings` of its own, which overrides that of RoPE.
  std::optional<std::int64_t> original_context;
  /// The `rope_parameters` of a config.json that has none.
  std::string_view parameters = "{}";
  /// Families whose layers differ have settings for "full_attention" and for "sliding_attention".
  std::string_view layer_type;
  /// For GGUF: YaRN's `truncate`, and whether its multiplier is stored as DeepSeek's converter has it.
  bool yarn_truncates = true, yarn_of_deepseek = false;
};

/// For heads of `config.head_size`.
Rope load_rope(const Loader& loader, const Config& config, const RopeDefaults& defaults = {});

/// The `rope_scaling` or the `rope_parameters` of config.json.
Json rope_parameters(const Settings& settings, const RopeDefaults& defaults);
/// By how much YaRN sharpens attention in a context `factor` times as long.
double yarn_magnitude(double factor, double multiplier = 1);

}  // namespace tegula::llm
