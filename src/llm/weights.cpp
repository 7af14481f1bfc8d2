#include "llm/weights.h"

#include <algorithm>
#include <cstring>
#include <string_view>
#include <utility>

#include "core/text.h"
#include "formats/safetensors.h"
#include "tegula/ops.h"

namespace tegula::llm {
namespace {

constexpr std::string_view head_name = "lm_head.weight";

/// A stored tensor, and the shape that config.json implies for it.
struct Part {
  std::string name;
  Shape shape;
};

/// A linear layer in the checkpoint, and how many outputs it has.
struct Projection {
  std::string_view name;
  std::int64_t outputs;
};

class Loader {
 public:
  Loader(const std::string& folder, const Config& config, const LoadOptions& options)
      : folder_(folder),
        config_(config),
        names_(config.names),
        stored_(read_safetensors(folder)),
        prefix_(stored_.contains(str(names_.embedding, ".weight")) ? "" : names_.prefix),
        device_(options.device ? *options.device : device()),
        dtype_(options.dtype.value_or(config.dtype.value_or(find(embedding()).dtype))) {
    if (!is_floating(dtype_) || dtype_ == float64) {
      fail(ErrorCode::unsupported, "a model's dtype must be float32, float16 or bfloat16, not ", dtype_);
    }
  }

  Weights load() {
    Weights weights{.embedding = place({embedding()})};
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
    weights.head.weight = head_is_embedding() ? weights.embedding : place({head()});
    weights.nbytes = nbytes_;
    return weights;
  }

 private:
  Part embedding() const {
    return {str(prefix_, names_.embedding, ".weight"), {config_.vocab_size, config_.hidden_size}};
  }
  Part head() const { return {std::string(head_name), embedding().shape}; }

  /// Some tied checkpoints store the head all the same. As in transformers, one that differs is used.
  bool head_is_embedding() const {
    if (!config_.tied_embeddings) return false;
    if (!stored_.contains(head().name)) return true;
    const StoredTensor &a = find(head()), &b = find(embedding());
    return a.dtype == b.dtype && std::memcmp(a.bytes.data(), b.bytes.data(), a.bytes.size()) == 0;
  }

  LayerWeights layer(const std::string& scope, bool has_mixture) {
    const std::int64_t hidden = config_.hidden_size;
    const std::int64_t queries = config_.heads * config_.head_size, keys = config_.key_heads * config_.head_size;
    std::vector<Projection> qkv{{names_.query, queries}, {names_.key, keys}, {names_.value, keys}};
    if (names_.key.empty()) qkv = {{names_.query, queries + 2 * keys}};

    LayerWeights layer{
        .attention_norm = norm(str(scope, names_.attention_norm), hidden),
        .qkv = linear(scope, qkv, hidden, config_.qkv_bias),
        .output = linear(scope, {{names_.output, hidden}}, queries, config_.output_bias),
        .mlp_norm = norm(str(scope, names_.mlp_norm), hidden),
    };
    if (has_mixture) {
      layer.mlp = mixture(scope);
    } else {
      layer.mlp = mlp(scope);
    }
    if (config_.head_norms) {
      layer.query_norm = norm(scope + "self_attn.q_norm", config_.head_size);
      layer.key_norm = norm(scope + "self_attn.k_norm", config_.head_size);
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
  /// the gate above the up projection.
  MixtureWeights mixture(const std::string& layer) {
    const ExpertNames& names = config_.mixture.names;
    const std::int64_t experts = config_.mixture.experts;
    const std::int64_t hidden = config_.hidden_size, inner = config_.mixture.mlp_size;
    const bool stacked = stored_.contains(layer + "mlp.experts.gate_up_proj");
    const std::string scope = str(layer, stacked ? "mlp" : names.mixture, '.');
    const Module router = linear(scope, {{"gate", experts}}, hidden, false);
    if (stacked) {
      const std::vector<Tensor> both =
          split(place({{scope + "experts.gate_up_proj", {experts, 2 * inner, hidden}}}), 2, 1);
      return {router, both[0], both[1], place({{scope + "experts.down_proj", {experts, hidden, inner}}})};
    }
    const auto stack = [&](std::string_view name, std::int64_t outputs, std::int64_t inputs) {
      std::vector<Part> parts;
      parts.reserve(experts);
      for (std::int64_t i = 0; i < experts; ++i)
        parts.push_back({str(scope, "experts.", i, '.', name, ".weight"), {outputs, inputs}});
      return reshape(place(parts), {experts, outputs, inputs});
    };
    return {router, stack(names.gate, inner, hidden), stack(names.up, inner, hidden), stack(names.down, hidden, inner)};
  }

  Module norm(const std::string& name, std::int64_t size) {
    Module module{place({{name + ".weight", {size}}})};
    if (config_.layer_norm) module.bias = place({{name + ".bias", {size}}});
    return module;
  }

  /// One layer with the outputs of all `projections`.
  Module linear(const std::string& scope, const std::vector<Projection>& projections, std::int64_t inputs,
                bool biased) {
    std::vector<Part> weights, biases;
    for (const auto& [name, outputs] : projections) {
      weights.push_back(
          {str(scope, name, ".weight"), names_.input_major ? Shape{inputs, outputs} : Shape{outputs, inputs}});
      biases.push_back({str(scope, name, ".bias"), {outputs}});
    }
    Module module{place(weights, names_.input_major)};
    if (biased) module.bias = place(biases);
    return module;
  }

  const StoredTensor& find(const Part& part) const {
    const auto found = stored_.find(part.name);
    if (found == stored_.end()) fail(ErrorCode::invalid_file, folder_, ": the weight ", part.name, " is missing");
    const StoredTensor& tensor = found->second;
    if (!is_floating(tensor.dtype)) {
      fail(ErrorCode::unsupported, folder_, ": the weight ", part.name, " is ", tensor.dtype, ", not floating");
    }
    if (tensor.shape != part.shape) {
      fail(ErrorCode::invalid_file, folder_, ": the weight ", part.name, " has shape ", tensor.shape,
           ", but config.json implies ", part.shape);
    }
    return tensor;
  }

  /// Puts `parts` on the device, one below the other, in the model's dtype.
  Tensor place(const std::vector<Part>& parts, bool transpose = false) {
    // Rearranging happens on the CPU, which reads the mapped file where it lies, so that no device holds both forms.
    const bool ready = parts.size() == 1 && !transpose && find(parts.front()).dtype == dtype_;
    const Device workplace = ready || device_.name() == "cpu" ? device_ : device("cpu");
    std::vector<Tensor> rows;
    for (const Part& part : parts) {
      const StoredTensor& stored = find(part);
      const Tensor tensor = from_bytes(stored.bytes, stored.owner, stored.dtype, stored.shape, {.device = workplace});
      rows.push_back(astype(transpose ? matrix_transpose(tensor) : tensor, dtype_));
    }
    Tensor weight = (rows.size() == 1 ? contiguous(rows.front()) : concat(rows)).to_device(device_);
    rows.clear();
    eval({weight});
    nbytes_ += weight.nbytes();
    return weight;
  }

  const std::string& folder_;
  const Config& config_;
  const ModuleNames& names_;
  StoredTensors stored_;
  std::string_view prefix_;
  Device device_;
  Dtype dtype_;
  std::int64_t nbytes_ = 0;
};

}  // namespace

Weights load_weights(const std::string& folder, const Config& config, const LoadOptions& options) {
  return Loader(folder, config, options).load();
}

}  // namespace tegula::llm
