#include "llm/checkpoint.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/text.h"
#include "llm/quantization.h"

namespace tegula::llm {
namespace {

/// The longer ones come first.
constexpr auto prefixes = std::to_array<std::string_view>(
    {"model.language_model.", "language_model.model.", "language_model.", "model.", "transformer.", ""});

/// A classifier has a language model's body, but not its head.
void require_language_model(const Json& json) {
  const std::optional<Json> classes = json.find("architectures");
  if (!classes) return;
  for (const Json& entry : classes->elements()) {
    const std::string& name = entry.as_string();
    if (!name.ends_with("ForCausalLM") && !name.ends_with("ForConditionalGeneration") && !name.ends_with("Model")) {
      refuse_setting(entry, "only causal language models are");
    }
  }
}

std::optional<Dtype> read_dtype(const Json& json) {
  const std::optional<Json> setting = find_any(json, {"dtype", "torch_dtype"});
  if (!setting || setting->as_string() == "auto") return {};
  for (const Dtype dtype : {float16, bfloat16, float32, float64}) {
    const std::string& name = setting->as_string();
    if (name == to_string(dtype) || name == str("torch.", dtype)) return dtype;
  }
  refuse_setting(*setting, "the dtypes are float32, float16 and bfloat16");
}

}  // namespace

Checkpoint::Checkpoint(std::string given_path, Settings given_settings)
    : path(std::move(given_path)), settings(std::move(given_settings)) {
  if (settings.is_gguf()) return;
  require_language_model(settings.file());
  for (const Json& json : {settings.file(), settings.text()}) {
    refuse_unless_neutral(json, {{"quantization"},
                                 {"compression_config"},
                                 {"dual_chunk_attention_config"},
                                 {"pruned_heads"},
                                 {"is_causal", 1},
                                 {"is_encoder_decoder", 0}});
    const std::optional<Json> given = json.find("quantization_config");
    if (given && !given->members().empty() && !quantization) check_quantization(quantization.emplace(*given));
    if (!dtype) dtype = read_dtype(json);
  }
}

void Checkpoint::set_tensors(StoredTensors stored) {
  tensors = std::move(stored);
  if (settings.is_gguf()) {
    embedding = "token_embd.weight";
    head = "output.weight";
    return;
  }
  if (quantization) join_scales(*quantization, path, tensors);
  prefix = "model.";
  head = "lm_head.weight";
  for (const std::string_view candidate : prefixes) {
    for (const char* table : {"embed_tokens.weight", "wte.weight"}) {
      if (!tensors.contains(str(candidate, table))) continue;
      prefix = candidate;
      embedding = prefix + table;
      if (prefix == "language_model.model.") head = "language_model.lm_head.weight";
      return;
    }
  }
}

std::string_view without_prefix(std::string_view name) {
  for (const std::string_view prefix : prefixes) {
    if (name.starts_with(prefix)) return name.substr(prefix.size());
  }
  return name;
}

bool is_ignorable(std::string_view name) {
  constexpr std::array buffers{"inv_freq",   "cos_cached",   "sin_cached", ".masked_bias",
                               ".attn.bias", "position_ids", "causal_mask"};
  constexpr std::array modules{"vision",
                               "visual",
                               "audio_",
                               "image_",
                               "embed_vision.",
                               "embed_audio.",
                               "multi_modal_projector.",
                               "mm_projector.",
                               "connector.",
                               "v_head.",
                               "mtp.",
                               "multiple_choice_head.",
                               "v.",
                               "a.",
                               "mm."};
  name = without_prefix(name);
  return std::ranges::any_of(buffers, [&](const char* end) { return name.ends_with(end); }) ||
         std::ranges::any_of(modules, [&](const char* start) { return name.starts_with(start); });
}

}  // namespace tegula::llm
