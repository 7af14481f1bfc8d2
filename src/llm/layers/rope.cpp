#include "llm/layers/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "core/text.h"
#include "llm/layers/linear.h"
#include "tegula/ops.h"

namespace tegula::llm {
namespace {

constexpr double full_turn = 2 * std::numbers::pi;
constexpr std::int64_t max_pairs = 1024;

/// A `Rope` on the host.
struct Angles {
  /// Unscaled, for `size` elements of each head. `json` takes the blame.
  Angles(double given_theta, std::int64_t size, const Json& json) : theta(given_theta) {
    if (size % 2 != 0 || size < 2 || size > 2 * max_pairs) {
      fail(ErrorCode::invalid_file, json.where(), ": RoPE needs an even head_dim from 2 to ", 2 * max_pairs, ", not ",
           size);
    }
    for (std::int64_t i = 0; i < size; i += 2) {
      frequencies.push_back(std::pow(theta, -static_cast<double>(i) / static_cast<double>(size)));
    }
  }

  void slow_down(double factor) {
    for (double& frequency : frequencies) frequency /= factor;
  }

  std::vector<double> divided_by(std::vector<double> divisors) const {
    for (std::size_t i = 0; i < divisors.size(); ++i) divisors[i] = frequencies[i] / divisors[i];
    return divisors;
  }

  double theta;
  std::vector<double> frequencies, long_frequencies;
  std::optional<std::int64_t> short_context;
  double scale = 1;
};

/// Llama 3.1 slows the waves that are long beside the context that it was first trained on, and keeps the short ones.
void scale_as_llama3(Angles& angles, const Json& rope, double original) {
  const double factor = as_positive(rope.at("factor"));
  const double low = as_positive(rope.at("low_freq_factor")), high = as_positive(rope.at("high_freq_factor"));
  for (double& frequency : angles.frequencies) {
    const double turns = original * frequency / full_turn;
    const double kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
    frequency = std::lerp(frequency / factor, frequency, kept);
  }
}

/// The same idea, with a ramp from the pair that makes `fast` turns in the `original` context to that which makes
/// `slow`.
struct Yarn {
  double factor, original, fast, slow;
  bool truncate;

  void apply(Angles& angles) const {
    const auto pairs = static_cast<double>(angles.frequencies.size());
    const auto pair_at = [&](double turns) {
      return pairs * std::log(original / (turns * full_turn)) / std::log(angles.theta);
    };
    const double low = std::max(truncate ? std::floor(pair_at(fast)) : pair_at(fast), 0.0);
    const double high = std::min(truncate ? std::ceil(pair_at(slow)) : pair_at(slow), 2 * pairs - 1);
    for (double pair = 0; double& frequency : angles.frequencies) {
      const double slowed = std::clamp((pair++ - low) / (high == low ? 0.001 : high - low), 0.0, 1.0);
      frequency = std::lerp(frequency, frequency / factor, slowed);
    }
  }
};

void scale_as_yarn(Angles& angles, const Json& rope, double factor, double original) {
  Yarn{factor, original, positive_or(rope.find("beta_fast"), 32), positive_or(rope.find("beta_slow"), 1),
       rope.bool_or("truncate", true)}
      .apply(angles);
  const double own = rope.double_or("mscale", 0), overall = rope.double_or("mscale_all_dim", 0);
  const double usual =
      own != 0 && overall != 0 ? yarn_magnitude(factor, own) / yarn_magnitude(factor, overall) : yarn_magnitude(factor);
  angles.scale = positive_or(rope.find("attention_factor"), usual);
}

void scale_as_longrope(Angles& angles, const Json& rope, double factor, std::int64_t original) {
  const auto divided = [&](const char* key) {
    std::vector<double> divisors;
    for (const Json& entry : rope.at(key).elements()) divisors.push_back(as_positive(entry));
    if (divisors.size() != angles.frequencies.size()) {
      fail(ErrorCode::invalid_file, rope.at(key).where(), " has ", divisors.size(), " entries for ",
           angles.frequencies.size(), " pairs");
    }
    return angles.divided_by(std::move(divisors));
  };
  angles.long_frequencies = divided("long_factor");
  angles.frequencies = divided("short_factor");
  angles.short_context = original;
  const double usual = factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(static_cast<double>(original)));
  angles.scale = positive_or(rope.find("attention_factor"), usual);
}

double read_theta(const Settings& settings, const Json& rope, const RopeDefaults& defaults) {
  const Name outer{defaults.layer_type == "sliding_attention" ? "rope_local_base_freq" : "rope_theta", ""};
  return positive_or(rope.find("rope_theta"), settings.positive(outer, defaults.theta));
}

Angles read_from_json(const Settings& settings, const Config& config, const RopeDefaults& defaults) {
  const Json &json = settings.text(), rope = rope_parameters(settings, defaults);
  const std::optional<Json> setting = find_any(rope, {"rope_type", "type"});
  const std::string type = setting ? setting->as_string() : "default";
  if (!setting) refuse_unless_neutral(rope, {{"factor", 1}}, "it needs a rope_type");
  refuse_unless_neutral(rope, {{"full_attention"}, {"sliding_attention"}});

  double fraction = defaults.fraction.value_or(1);
  for (const Json& place : {json, rope}) {
    refuse_unless_neutral(place, {{"rope_interleaved", 0}});
    const std::optional<Json> given = place.find("partial_rotary_factor");
    fraction = positive_or(given, fraction);
    if (given && (fraction > 1 || (fraction < 1 && !defaults.fraction && type != "proportional"))) {
      refuse_setting(*given);
    }
  }
  const auto turning = static_cast<std::int64_t>(static_cast<double>(config.head_size) * fraction);
  Angles angles(read_theta(settings, rope, defaults), type == "proportional" ? config.head_size : turning, json);

  const Name original_key{"original_max_position_embeddings", ""};
  const std::int64_t original = settings.size(
      original_key,
      defaults.original_context.value_or(size_or(rope.find(original_key.transformers), config.context_length)));
  const double stretch = static_cast<double>(config.context_length) / static_cast<double>(original);
  if (type == "linear") {
    angles.slow_down(as_positive(rope.at("factor")));
  } else if (type == "llama3") {
    scale_as_llama3(angles, rope, static_cast<double>(original));
  } else if (type == "longrope" || type == "su" || (type == "yarn" && rope.find("long_factor"))) {
    scale_as_longrope(angles, rope, positive_or(rope.find("factor"), stretch), original);
  } else if (type == "yarn") {
    scale_as_yarn(angles, rope, positive_or(rope.find("factor"), stretch), static_cast<double>(original));
  } else if (type == "proportional") {
    std::fill(angles.frequencies.begin() + turning / 2, angles.frequencies.end(), 0);
    angles.slow_down(positive_or(rope.find("factor"), 1));
  } else if (type != "default") {
    refuse_setting(setting.value_or(rope),
                   "the RoPE types are default, linear, llama3, yarn, longrope and proportional");
  }
  return angles;
}

Angles read_from_gguf(const Loader& loader, const Config& config, const RopeDefaults& defaults) {
  const Settings& settings = loader.settings();
  const bool sliding = defaults.layer_type == "sliding_attention";
  const std::string suffix = sliding ? "_swa" : "";
  const Name count{"", "rope.dimension_count" + suffix};
  if (!defaults.fraction) settings.expect(count, static_cast<double>(config.head_size), "RoPE turns whole heads");
  Angles angles(settings.positive({"", "rope.freq_base" + suffix}, 10000),
                settings.size(count, config.head_size, config.head_size), settings.file());
  if (sliding) return angles;

  const auto scaling = [](const char* key) { return Name{"", str("rope.scaling.", key)}; };
  const std::optional<Json> setting = settings.find(scaling("type"));
  const std::string type = setting ? setting->as_string() : "linear";
  const double factor = settings.positive(scaling("factor"), settings.positive({"", "rope.scale_linear"}, 1));
  const auto original = [&] { return settings.size(scaling("original_context_length"), config.context_length); };
  if (type == "linear") {
    angles.slow_down(factor);
  } else if (type == "yarn") {
    settings.expect(scaling("yarn_ext_factor"), 1);
    Yarn{factor, static_cast<double>(original()), settings.positive(scaling("yarn_beta_fast"), 32),
         settings.positive(scaling("yarn_beta_slow"), 1),
         settings.flag(scaling("yarn_truncate"), defaults.yarn_truncates)}
        .apply(angles);
    // The file keeps only `mscale_all_dim`. DeepSeek's `mscale` equals that, and any other is taken to be 1.
    const double overall = settings.positive_or_none(scaling("yarn_log_multiplier")).value_or(0);
    const double usual =
        defaults.yarn_of_deepseek && overall != 0 ? 1 : yarn_magnitude(factor) / yarn_magnitude(factor, overall);
    angles.scale = settings.positive(scaling("yarn_attn_factor"), usual);
  } else if (type != "none" && type != "longrope") {
    refuse_setting(settings.at(scaling("type")), "the RoPE types are none, linear, yarn and longrope");
  }
  angles.scale *= settings.positive(scaling("attn_factor"), 1);

  // Every other scaling comes as tensors, with a divisor for each frequency.
  const auto divided = [&](const char* name) {
    return angles.divided_by(loader.positive_numbers({"", name}, std::ssize(angles.frequencies)));
  };
  if (loader.has({"", "rope_freqs.weight"})) angles.frequencies = divided("rope_freqs.weight");
  if (type == "longrope" || loader.has({"", "rope_factors_long.weight"})) {
    angles.long_frequencies = divided("rope_factors_long.weight");
    angles.frequencies = divided("rope_factors_short.weight");
    angles.short_context = original();
  }
  return angles;
}

}  // namespace

Tensor Rope::operator()(const Tensor& heads, const Step& step) const {
  const std::int64_t size = 2 * frequencies.size();
  const Tensor& angles = step.batch().is_long && long_frequencies ? *long_frequencies : frequencies;
  Tensor turned = scaled(
      rope(slice(heads, -1, {.stop = size}), expand_dims(step.positions(), 1), angles, {.interleaved = interleaved}),
      scale);
  return size == heads.shape(-1) ? turned : concat({turned, slice(heads, -1, {.start = size})}, -1);
}

Json rope_parameters(const Settings& settings, const RopeDefaults& defaults) {
  const Json &json = settings.text(), usual = Json::parse(defaults.parameters, json.where());
  if (defaults.layer_type.empty()) return find_any(json, {"rope_scaling", "rope_parameters"}).value_or(usual);
  const std::optional<Json> by_type = json.find("rope_parameters");
  // The older spelling scales only the layers without a window.
  if (const std::optional<Json> older = json.find("rope_scaling"); older && defaults.layer_type == "full_attention") {
    if (by_type) refuse_setting(*older, "with rope_parameters, put it in their full_attention");
    return *older;
  }
  return by_type ? by_type->at(defaults.layer_type) : usual;
}

double yarn_magnitude(double factor, double multiplier) {
  return factor <= 1 ? 1 : 0.1 * multiplier * std::log(factor) + 1;
}

Rope load_rope(const Loader& loader, const Config& config, const RopeDefaults& defaults) {
  const Angles angles =
      loader.is_gguf() ? read_from_gguf(loader, config, defaults) : read_from_json(loader.settings(), config, defaults);
  const auto on_device = [&](const std::vector<double>& values) {
    return asarray(std::vector<float>(values.begin(), values.end()), {std::ssize(values)}, {.device = loader.device()});
  };
  Rope rope{.frequencies = on_device(angles.frequencies), .scale = angles.scale};
  if (angles.short_context) {
    rope.long_frequencies = on_device(angles.long_frequencies);
    loader.declare_short_context(*angles.short_context);
  }
  return rope;
}

}  // namespace tegula::llm
