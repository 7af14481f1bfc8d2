#include "llm/adapter.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>

#include "core/file.h"
#include "core/text.h"
#include "formats/safetensors.h"
#include "tegula/ops.h"
#include "text/pattern.h"

namespace tegula::llm {
namespace {

/// How the names of a module's two factors end.
struct FactorNames {
  std::string_view a, b;
  bool of_embedding;
};
constexpr auto factor_names = std::to_array<FactorNames>({
    {".lora_A.weight", ".lora_B.weight", false},
    {".lora_embedding_A", ".lora_embedding_B", true},
});

void refuse_what_is_not_implemented(const Json& settings) {
  if (settings.at("peft_type").as_string() != "LORA") refuse_setting(settings.at("peft_type"), "only LORA is");
  refuse_unless_neutral(settings,
                        {{"use_dora", 0},
                         {"use_qalora", 0},
                         {"use_bdlora", 0},
                         {"lora_bias", 0},
                         {"alora_invocation_tokens"},
                         {"arrow_config"},
                         {"kasa_config"},
                         {"layer_replication"},
                         {"target_parameters"},
                         {"trainable_token_indices"}},
                        "merge the adapter with PEFT");
  // The other ways to start, such as PiSSA, also change the base model's weights.
  constexpr std::array harmless{"gaussian", "orthogonal", "eva"};
  const std::optional<Json> start = settings.find("init_lora_weights");
  if (start && start->is_string() && std::ranges::count(harmless, start->as_string()) == 0) {
    refuse_setting(*start, "merge the adapter with PEFT");
  }
}

/// A module's own value of a setting is that of the first of the `patterns` that matches the end of its name.
std::optional<Json> setting_for(const std::string& module, const Json& settings, const char* key,
                                const char* patterns) {
  if (const std::optional<Json> overrides = settings.find(patterns)) {
    for (const auto& [pattern, value] : overrides->members()) {
      if (!Pattern(str(R"(^(.*\.)?()", pattern, ")$"), patterns).find_all(module).empty()) return value;
    }
  }
  return settings.find(key);
}

}  // namespace

Tensor LowRankUpdate::added_to(const Tensor& weight) const {
  const Shape shape = of_embedding ? Shape{a.shape[1], b.shape[0]} : Shape{b.shape[0], a.shape[1]};
  if (shape != weight.shape()) {
    fail(ErrorCode::invalid_file, where, " adapts a weight of shape ", shape, ", but the model's has ", weight.shape());
  }
  const auto widened = [&](const StoredTensor& factor) { return astype(to_tensor(factor, weight.device()), float32); };
  const Tensor product = matmul(widened(b), widened(a));
  return astype(weight, float32) + scale * (of_embedding ? matrix_transpose(product) : product);
}

std::optional<Adapter> Adapter::find(const std::string& folder) {
  const std::string settings_path = join_path(folder, "adapter_config.json");
  const std::string path = join_path(folder, "adapter_model.safetensors");
  const std::string pickle = join_path(folder, "adapter_model.bin");
  if (!is_file(settings_path) && !is_file(path) && !is_file(pickle)) return {};

  const Json settings = Json::read(settings_path);
  refuse_what_is_not_implemented(settings);
  if (!is_file(path) && is_file(pickle)) {
    fail(ErrorCode::unsupported, pickle, " is a pickle: save the adapter as adapter_model.safetensors");
  }
  return Adapter(settings, path);
}

LowRankUpdate Adapter::read_update(const std::string& module, StoredTensor a, StoredTensor b, bool of_embedding) const {
  constexpr std::int64_t usual = 8;  // PEFT's rank and alpha.
  const std::int64_t rank = size_or(setting_for(module, settings_, "r", "rank_pattern"), usual);
  const std::optional<Json> alpha = setting_for(module, settings_, "lora_alpha", "alpha_pattern");
  const std::string where = str(path_, ": ", module);
  if (!is_floating(a.dtype) || !is_floating(b.dtype) || a.shape.size() != 2 || b.shape.size() != 2 ||
      a.shape[0] != rank || b.shape[1] != rank) {
    fail(ErrorCode::invalid_file, where, " has the factors ", a.dtype, a.shape, " and ", b.dtype, b.shape,
         ", but adapter_config.json implies floating matrices of rank ", rank);
  }
  const double divisor = std::pow(static_cast<double>(rank), settings_.bool_or("use_rslora", false) ? 0.5 : 1);
  return {where, std::move(a), std::move(b), (alpha ? alpha->as_double() : usual) / divisor, of_embedding};
}

void Adapter::apply(Checkpoint& checkpoint) const {
  StoredTensors& tensors = checkpoint.tensors;
  const std::string &embedding = checkpoint.embedding, &head = checkpoint.head;
  // Either file may be that of the bare model, or of a multimodal one.
  const auto in_checkpoint = [&](const std::string& name) {
    const std::string_view bare = without_prefix(name);
    return bare == "lm_head.weight" ? head : tensors.contains(name) ? name : str(checkpoint.prefix, bare);
  };
  constexpr std::string_view wrapper = "base_model.model.";
  StoredTensors own;
  for (auto& [key, tensor] : read_safetensors(path_)) {
    own.emplace(key.substr(key.starts_with(wrapper) ? wrapper.size() : 0), tensor);
  }

  auto& updates = checkpoint.updates;
  StoredTensors copies;  // Of `modules_to_save`, and biases that were trained.
  while (!own.empty()) {
    // A module's first factor comes before its second.
    auto first = own.extract(own.begin());
    std::string& name = first.key();
    const auto* factors = std::ranges::find_if(factor_names, [&](const auto& kind) { return name.ends_with(kind.a); });
    constexpr std::string_view wrapped = ".base_layer";
    if (factors != factor_names.end()) {
      const std::string module = name.substr(0, name.size() - factors->a.size());
      const auto second = own.extract(str(module, factors->b));
      if (!second) fail(ErrorCode::invalid_file, path_, ": the weight ", module, factors->b, " is missing");
      const std::string weight = in_checkpoint(module + ".weight");
      if (is_ignorable(module)) continue;
      if (!tensors.contains(weight) && weight != head) {
        fail(ErrorCode::unsupported, path_, " adapts ", module, ", which is not among the model's weights");
      }
      updates.emplace(weight, read_update(module, first.mapped(), second.mapped(), factors->of_embedding));
    } else if (const std::size_t at = name.find(wrapped); at != std::string::npos) {
      tensors.insert_or_assign(in_checkpoint(name.erase(at, wrapped.size())), first.mapped());
    } else if (tensors.contains(in_checkpoint(name)) || in_checkpoint(name) == head) {
      copies.emplace(in_checkpoint(name), first.mapped());
    } else {
      fail(ErrorCode::unsupported, path_, " has the weight ", name, ", which is not implemented");
    }
  }

  // PEFT adapts the embedding and the head each by itself, even where they are tied.
  const auto changes = [&](const std::string& name) { return updates.contains(name) || copies.contains(name); };
  if (tensors.contains(embedding) && (changes(embedding) || changes(head))) {
    checkpoint.head_is_copy = tensors.emplace(head, tensors.at(embedding)).second;
  }
  for (const auto& [name, tensor] : copies) tensors.insert_or_assign(name, tensor);
}

}  // namespace tegula::llm
