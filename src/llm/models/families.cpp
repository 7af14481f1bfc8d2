#include "llm/models/families.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "core/text.h"

namespace tegula::llm {
namespace {

struct Entry {
  std::string_view model_type, architecture;  ///< In config.json, and in GGUF.
  Family load;
  /// The type of a multimodal model that has this one for its text.
  std::string_view within = {};
  /// Its makers' checkpoints name Python code of their own, which transformers has since taken in.
  bool ships_code = false;
};

constexpr auto families = std::to_array<Entry>({
    {"deepseek_v3", "deepseek2", load_deepseek_v3, "", true},
    {"gemma2", "gemma2", load_gemma2},
    {"gemma3_text", "gemma3", load_gemma3, "gemma3"},
    {"gemma4_text", "gemma4", load_gemma4, "gemma4"},
    {"glm4_moe_lite", "", load_glm4_moe_lite},
    {"gpt2", "gpt2", load_gpt2},
    {"gpt_oss", "gpt-oss", load_gpt_oss},
    {"granite", "granite", load_granite},
    {"granitemoehybrid", "", load_granite4},
    {"lfm2", "lfm2", load_lfm2, "lfm2_vl"},
    {"llama", "llama", load_llama},
    {"mistral", "", load_mistral, "mistral3"},
    {"ministral", "", load_mistral},
    {"ministral3", "mistral3", load_ministral3, "mistral3"},
    {"mixtral", "", load_mixtral},
    {"olmo2", "olmo2", load_olmo2},
    {"phi3", "phi3", load_phi3, "", true},
    {"qwen2", "qwen2", load_qwen2},
    {"qwen3", "qwen3", load_qwen3},
    {"qwen3_5_text", "qwen35", load_qwen3_5, "qwen3_5"},
    {"qwen3_5_moe_text", "qwen35moe", load_qwen3_5_moe, "qwen3_5_moe"},
    {"qwen3_moe", "qwen3moe", load_qwen3_moe},
    {"smollm3", "smollm3", load_smollm3},
});

bool matches(const Entry& entry, const Settings& settings) {
  const std::string type = settings.type().as_string();
  if (type.empty()) return false;
  if (settings.is_gguf()) return type == entry.architecture;
  if (!settings.file().find("text_config")) return type == entry.model_type;
  return type == entry.within && settings.text().string_or("model_type", entry.model_type) == entry.model_type;
}

}  // namespace

Family find_family(const Settings& settings) {
  const auto* entry = std::ranges::find_if(families, [&](const Entry& each) { return matches(each, settings); });
  if (entry == families.end()) {
    std::vector<std::string> known;
    for (const Entry& each : families) {
      for (const std::string_view name : {settings.is_gguf() ? each.architecture : each.model_type,
                                          settings.is_gguf() ? std::string_view() : each.within}) {
        if (!name.empty() && std::ranges::count(known, name) == 0) known.emplace_back(name);
      }
    }
    // A known multimodal model may hold an unknown one.
    const bool is_known = std::ranges::count(known, settings.type().as_string()) > 0;
    refuse_setting(is_known ? settings.text().find("model_type").value_or(settings.type()) : settings.type(),
                   str(settings.is_gguf() ? "the architectures are " : "the model types are ", join(known, ", ")));
  }
  if (const std::optional<Json> classes = settings.file().find("auto_map"); classes && !entry->ships_code) {
    refuse_unless_neutral(*classes, {{"AutoModelForCausalLM"}}, "a model's own Python code cannot be run");
  }
  return entry->load;
}

Decoder load_decoder(Family family, const Loader& loader) {
  Decoder decoder = family(loader);
  loader.settings().refuse_the_rest();
  loader.refuse_unused();
  decoder.states = loader.states();
  decoder.short_context = loader.short_context();
  decoder.has_experts = loader.has_experts();
  decoder.nbytes = loader.nbytes();
  return decoder;
}

}  // namespace tegula::llm
