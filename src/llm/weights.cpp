#include "llm/weights.h"

#include <algorithm>
#include <array>
#include <set>
#include <string_view>
#include <utility>

#include "core/text.h"
#include "formats/gguf_blocks.h"
#include "tegula/ops.h"

namespace tegula::llm {
namespace {

/// A stored tensor, and the shape that the settings imply for it.
struct Part {
  std::string name;
  Shape shape;
  bool interleaved = false;  ///< See `ModuleNames::interleaved_heads`.
};

/// A linear layer in the checkpoint, and how many outputs it has.
struct Projection {
  std::string_view name;
  std::int64_t outputs;
  bool interleaved = false;
};

/// Whether a checkpoint may hold this without the logits of a text depending on it: a buffer that follows from the
/// settings, a tower for another kind of input, or a head for another task.
bool is_ignorable(std::string_view name) {
  constexpr std::array buffers{"inv_freq",   "cos_cached",   "sin_cached", ".masked_bias",
                               ".attn.bias", "position_ids", "causal_mask"};
  constexpr std::array modules{"vision",
                               "visual",
                               "audio_",
                               "image_",
                               "multi_modal_projector.",
                               "mm_projector.",
                               "connector.",
                               "v_head.",
                               "mtp.",
                               "multiple_choice_head.",
                               "v.",
                               "a.",
                               "mm."};
  if (name.starts_with("model.")) name.remove_prefix(name.find('.') + 1);
  return std::ranges::any_of(buffers, [&](const char* end) { return name.ends_with(end); }) ||
         std::ranges::any_of(modules, [&](const char* start) { return name.starts_with(start); });
}

class Loader {
 public:
  Loader(const Checkpoint& checkpoint, const Config& config, const LoadOptions& options)
      : checkpoint_(checkpoint),
        config_(config),
        names_(config.names),
        stored_(checkpoint.tensors),
        prefix_(stored_.contains(str(names_.embedding, ".weight")) ? "" : names_.prefix),
        device_(options.device ? *options.device : device()),
        dtype_(options.dtype.value_or(config.dtype.value_or(stored_dtype()))) {
    if (dtype_ != float32 && dtype_ != float16 && dtype_ != bfloat16) {
      fail(ErrorCode::unsupported, "a model's dtype must be float32, float16 or bfloat16, not ", dtype_);
    }
  }

  Weights load() {
    Weights weights{.embedding = matrix({embedding()})};
    if (names_.position_embedding.empty()) {
      const std::vector<float>& frequencies = config_.inverse_frequencies;
      weights.inverse_frequencies = asarray(frequencies, {std::ssize(frequencies)}, {.device = device_});
    } else {
      weights.position_embedding =
          place({{str(prefix_, names_.position_embedding, ".weight"), {config_.context_length, config_.hidden_size}}});
    }
    for (std::size_t i = 0; i < config_.layers.size(); ++i) {
      weights.layers.push_back(layer(str(prefix_, names_.layers, '.', i, '.'), config_.layers[i].has_mixture));
    }
    weights.final_norm = norm(str(prefix_, names_.final_norm), config_.hidden_size);
    weights.head = head_is_embedding() ? weights.embedding : matrix({head()});
    refuse_unused();
    weights.nbytes = nbytes_;
    return weights;
  }

 private:
  void refuse_unused() const {
    constexpr std::size_t most_named = 16;
    std::vector<std::string> names;
    for (const auto& [name, tensor] : stored_) {
      if (!found_.contains(&tensor) && !is_ignorable(name)) names.push_back(name);
    }
    const std::size_t count = names.size();
    if (count == 0) return;
    names.resize(std::min(count, most_named));
    fail(ErrorCode::unsupported, checkpoint_.path, count == 1 ? " has the weight " : " has the weights ",
         tegula::join(names, ", "), count > most_named ? str(" and ", count - most_named, " more") : "",
         count == 1 ? ", which is" : ", which are", " not implemented or not in the model that ", checkpoint_.settings,
         " describes");
  }

  Part embedding() const {
    return {str(prefix_, names_.embedding, ".weight"), {config_.vocab_size, config_.hidden_size}};
  }
  Part head() const { return {str(names_.head, ".weight"), embedding().shape}; }

  bool is_adapted(const Part& part) const { return checkpoint_.updates.contains(part.name); }

  /// A quantised model does not say what to compute in. A CPU gains nothing from halves there.
  Dtype stored_dtype() {
    if (std::ranges::none_of(stored_, [](const auto& named) { return named.second.blocks != nullptr; })) {
      return find(embedding()).dtype;
    }
    return device_.target().has_threads() ? bfloat16 : float32;
  }

  /// Some tied checkpoints store the head all the same. As in transformers, one that differs is used.
  bool head_is_embedding() {
    if (!config_.tied_embeddings) return false;
    if (!stored_.contains(head().name)) return true;
    if (is_adapted(head()) || is_adapted(embedding())) return false;
    const StoredTensor &a = find(head()), &b = find(embedding());
    return a.dtype == b.dtype && a.blocks == b.blocks && a.bytes == b.bytes;
  }

  LayerWeights layer(const std::string& scope, bool has_mixture) {
    const std::int64_t hidden = config_.hidden_size;
    const std::int64_t queries = config_.heads * config_.head_size, keys = config_.key_heads * config_.head_size;
    std::vector<Projection> qkv{{names_.query, queries, names_.interleaved_heads},
                                {names_.key, keys, names_.interleaved_heads},
                                {names_.value, keys}};
    if (names_.key.empty()) qkv = {{names_.query, queries + 2 * keys}};

    LayerWeights layer{
        .attention_norm = norm(str(scope, names_.attention_norm), hidden),
        .qkv = linears(scope, qkv, hidden, config_.qkv_bias),
        .output = linear(scope, {{names_.output, hidden}}, queries, config_.output_bias),
        .mlp_norm = norm(str(scope, names_.mlp_norm), hidden),
    };
    if (has_mixture) {
      layer.mlp = mixture(scope);
    } else {
      layer.mlp = mlp(scope);
    }
    if (config_.head_norms) {
      layer.query_norm = norm(str(scope, names_.query_norm), config_.head_size);
      layer.key_norm = norm(str(scope, names_.key_norm), config_.head_size);
    }
    return layer;
  }

  MlpWeights mlp(const std::string& scope) {
    const std::int64_t hidden = config_.hidden_size, inner = config_.mlp_size;
    MlpWeights mlp{.up = linear(scope, {{names_.up, inner}}, hidden, config_.mlp_bias),
                   .down = linear(scope, {{names_.down, hidden}}, inner, config_.mlp_bias)};
    if (!names_.gate.empty()) mlp.gate = linear(scope, {{names_.gate, inner}}, hidden, config_.mlp_bias);
    return mlp;
  }

  /// On the hub each expert has tensors of its own. transformers can also save them as it holds them: stacked, and with
  /// the gate above the up projection. GGUF stacks each by itself.
  MixtureWeights mixture(const std::string& layer) {
    const ExpertNames& names = config_.mixture.names;
    const std::int64_t experts = config_.mixture.experts;
    const std::int64_t hidden = config_.hidden_size, inner = config_.mixture.mlp_size;
    const bool stacked = stored_.contains(layer + "mlp.experts.gate_up_proj");
    const std::string scope = names.mixture.empty() ? layer : str(layer, stacked ? "mlp" : names.mixture, '.');
    const Linear router = linear(scope, {{names.router, experts}}, hidden, false);
    if (stacked) {
      const std::vector<Tensor> both =
          split(place({{scope + "experts.gate_up_proj", {experts, 2 * inner, hidden}}}), 2, 1);
      return {router, both[0], both[1], place({{scope + "experts.down_proj", {experts, hidden, inner}}})};
    }
    const auto stack = [&](std::string_view name, std::int64_t outputs, std::int64_t inputs) -> Matrix {
      if (names.mixture.empty()) return matrix({{str(scope, name, ".weight"), {experts, outputs, inputs}}});
      std::vector<Part> parts;
      parts.reserve(experts);
      for (std::int64_t i = 0; i < experts; ++i)
        parts.push_back({str(scope, "experts.", i, '.', name, ".weight"), {outputs, inputs}});
      return reshape(place(parts), {experts, outputs, inputs});
    };
    return {router, stack(names.gate, inner, hidden), stack(names.up, inner, hidden), stack(names.down, hidden, inner)};
  }

  Norm norm(const std::string& name, std::int64_t size) {
    Norm module{place({{name + ".weight", {size}}})};
    if (config_.layer_norm) module.bias = place({{name + ".bias", {size}}});
    return module;
  }

  Part weight_of(const std::string& scope, const Projection& projection, std::int64_t inputs) const {
    const auto& [name, outputs, interleaved] = projection;
    return {str(scope, name, ".weight"), names_.input_major ? Shape{inputs, outputs} : Shape{outputs, inputs},
            interleaved};
  }

  /// One layer with the outputs of all `projections`, which are packed alike.
  Linear linear(const std::string& scope, const std::vector<Projection>& projections, std::int64_t inputs,
                bool biased) {
    std::vector<Part> weights, biases;
    for (const Projection& projection : projections) {
      weights.push_back(weight_of(scope, projection, inputs));
      biases.push_back({str(scope, projection.name, ".bias"), {projection.outputs}, projection.interleaved});
    }
    Linear module{matrix(weights, names_.input_major)};
    if (biased) module.bias = place(biases);
    return module;
  }

  /// One layer for each run of `projections` that are packed alike.
  std::vector<Linear> linears(const std::string& scope, const std::vector<Projection>& projections, std::int64_t inputs,
                              bool biased) {
    const auto format = [&](const Projection& projection) { return find(weight_of(scope, projection, inputs)).blocks; };
    std::vector<Linear> layers;
    for (auto first = projections.begin(), end = first; first != projections.end(); first = end) {
      while (end != projections.end() && format(*end) == format(*first)) ++end;
      layers.push_back(linear(scope, {first, end}, inputs, biased));
    }
    return layers;
  }

  const StoredTensor& find(const Part& part) {
    const auto found = stored_.find(part.name);
    if (found == stored_.end())
      fail(ErrorCode::invalid_file, checkpoint_.path, ": the weight ", part.name, " is missing");
    const StoredTensor& tensor = found->second;
    if (!is_floating(tensor.dtype)) {
      fail(ErrorCode::unsupported, checkpoint_.path, ": the weight ", part.name, " is ", tensor.dtype,
           ", not floating");
    }
    if (tensor.shape != part.shape) {
      fail(ErrorCode::invalid_file, checkpoint_.path, ": the weight ", part.name, " has shape ", tensor.shape, ", but ",
           checkpoint_.settings, " implies ", part.shape);
    }
    found_.insert(&tensor);
    return tensor;
  }

  /// Rearranging happens on the CPU, so that no device holds both forms.
  Device workplace(const std::vector<Part>& parts, bool converted) const {
    const bool ready = parts.size() == 1 && !parts.front().interleaved && !converted;
    return ready || device_.name() == "cpu" ? device_ : device("cpu");
  }

  /// Puts the `rows` of each of `parts` on the device, one below the other.
  Tensor join(const std::vector<Part>& parts, std::vector<Tensor> rows) {
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (!parts[i].interleaved) continue;
      const Shape pairs{rows[i].shape(0) / config_.head_size, config_.head_size / 2, 2, -1};
      rows[i] = reshape(swapaxes(reshape(rows[i], pairs), 1, 2), rows[i].shape());
    }
    Tensor weight = (rows.size() == 1 ? contiguous(rows.front()) : concat(rows)).to_device(device_);
    rows.clear();
    eval({weight});
    nbytes_ += weight.nbytes();
    return weight;
  }

  /// In the model's dtype.
  Tensor place(const std::vector<Part>& parts, bool transpose = false) {
    const Device here = workplace(parts, transpose || find(parts.front()).dtype != dtype_ || is_adapted(parts.front()));
    std::vector<Tensor> rows;
    rows.reserve(parts.size());
    for (const Part& part : parts) {
      Tensor tensor = to_tensor(find(part), here);
      if (transpose) tensor = matrix_transpose(tensor);
      if (is_adapted(part)) tensor = checkpoint_.updates.at(part.name).added_to(tensor);
      rows.push_back(astype(tensor, dtype_));
    }
    return join(parts, std::move(rows));
  }

  /// The same, unless they are packed.
  Matrix matrix(const std::vector<Part>& parts, bool transpose = false) {
    const StoredTensor& first = find(parts.front());
    if (first.blocks == nullptr) return place(parts, transpose);
    std::vector<Tensor> rows;
    rows.reserve(parts.size());
    for (const Part& part : parts) rows.push_back(to_planes(find(part), workplace(parts, false)).words);
    return tensor::PackedMatrix{join(parts, std::move(rows)), first.blocks->packing, first.shape.back()};
  }

  const Checkpoint& checkpoint_;
  const Config& config_;
  const ModuleNames& names_;
  const StoredTensors& stored_;
  std::set<const StoredTensor*> found_;
  std::string_view prefix_;
  Device device_;
  Dtype dtype_;
  std::int64_t nbytes_ = 0;
};

}  // namespace

Weights load_weights(const Checkpoint& checkpoint, const Config& config, const LoadOptions& options) {
  return Loader(checkpoint, config, options).load();
}

}  // namespace tegula::llm
