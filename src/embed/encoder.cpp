#include "embed/encoder.h"

#include <algorithm>

#include "core/file.h"
#include "core/text.h"
#include "tegula/jit.h"
#include "tegula/onnx.h"
#include "tegula/ops.h"

namespace tegula::embedding {
namespace {

Encoder load_onnx(const std::string& path, const Device& device) {
  const onnx::Model model = onnx::load(path, {device});
  for (const onnx::TensorInfo& input : model.inputs()) {
    constexpr std::array known{"input_ids", "attention_mask", "token_type_ids", "position_ids"};
    if (std::ranges::count(known, input.name) > 0) continue;
    fail(ErrorCode::unsupported, path, " has the input ", input.name, ", which an encoder of text does not");
  }
  const auto is_of_tokens = [](const onnx::TensorInfo& output) {
    return output.name == "last_hidden_state" || output.name == "token_embeddings";
  };
  const auto output = std::ranges::find_if(model.outputs(), is_of_tokens);
  if (output == model.outputs().end()) {
    fail(ErrorCode::unsupported, path, " has no output named last_hidden_state or token_embeddings");
  }
  return [model, name = output->name](const Tensor& ids, const Tensor& mask) {
    onnx::NamedTensors inputs;
    for (const onnx::TensorInfo& input : model.inputs()) {
      const Tensor value = input.name == "input_ids"        ? ids
                           : input.name == "attention_mask" ? mask
                           : input.name == "position_ids"   ? cumsum(mask, {.axis = 1}) - 1
                                                            : zeros_like(ids);
      inputs.emplace(input.name, astype(value, input.dtype));
    }
    return astype(model(inputs).at(name), float32);
  };
}

class Bert {
 public:
  Bert(const std::string& folder, const Json& config, const Device& device)
      : folder_(folder),
        layers_(config.at("num_hidden_layers").as_int()),
        heads_(config.at("num_attention_heads").as_int()),
        eps_(config.double_or("layer_norm_eps", 1e-12)) {
    const std::string type = config.string_or("model_type", "");
    if (type != "bert" && type != "roberta" && type != "xlm-roberta") {
      fail(ErrorCode::unsupported, folder, " has no onnx/model.onnx, which a model of the type \"", type,
           "\" needs; sentence-transformers saves one with backend=\"onnx\"");
    }
    if (config.string_or("hidden_act", "gelu") != "gelu") refuse_setting(config.at("hidden_act"));
    if (config.string_or("position_embedding_type", "absolute") != "absolute") {
      refuse_setting(config.at("position_embedding_type"));
    }
    if (config.bool_or("is_decoder", false)) refuse_setting(config.at("is_decoder"));
    if (heads_ < 1) refuse_setting(config.at("num_attention_heads"));
    if (type != "bert") padding_ = config.int_or("pad_token_id", 1);

    std::vector<Tensor> widened;
    for (const auto& [key, weight] : load(folder, {device})) {
      const bool has_prefix = key.starts_with("bert.") || key.starts_with("roberta.");
      widened.push_back(astype(weight, float32));
      weights_.emplace(key.substr(has_prefix ? key.find('.') + 1 : 0), widened.back());
    }
    eval(widened);
  }

  Tensor operator()(const Tensor& ids, const Tensor& mask) const {
    const auto look_up = [&](const char* table, const Tensor& rows) {
      return take(weight(str("embeddings.", table, "_embeddings.weight")), rows, {.axis = 0});
    };
    Tensor positions = cumsum(mask, {.axis = 1}) - 1;
    if (padding_) {
      const Tensor counted = astype(not_equal(ids, *padding_), int64) * mask;
      positions = cumsum(counted, {.axis = 1}) * counted + *padding_;
    }
    Tensor x = look_up("word", ids) + look_up("token_type", zeros_like(ids)) + look_up("position", positions);
    x = norm("embeddings", x);
    for (std::int64_t layer = 0; layer < layers_; ++layer) {
      const std::string name = str("encoder.layer.", layer, '.');
      x = add_and_norm(name + "attention.output", attend(name + "attention.self.", x, mask), x);
      x = add_and_norm(name + "output", gelu(linear(name + "intermediate.dense", x)), x);
    }
    return x;
  }

 private:
  const Tensor& weight(const std::string& name) const {
    const auto found = weights_.find(name);
    if (found == weights_.end()) fail(ErrorCode::invalid_file, folder_, ": the weight ", name, " is missing");
    return found->second;
  }

  Tensor linear(const std::string& name, const Tensor& x) const {
    return matmul(x, matrix_transpose(weight(name + ".weight"))) + weight(name + ".bias");
  }

  Tensor norm(const std::string& name, const Tensor& x) const {
    return layer_norm(x, {weight(name + ".LayerNorm.weight"), weight(name + ".LayerNorm.bias"), eps_});
  }

  Tensor add_and_norm(const std::string& name, const Tensor& x, const Tensor& residual) const {
    return norm(name, linear(name + ".dense", x) + residual);
  }

  Tensor attend(const std::string& name, const Tensor& x, const Tensor& mask) const {
    const std::int64_t batch = x.shape(0), length = x.shape(1);
    const auto heads = [&](const char* part) {
      return permute_dims(reshape(linear(name + part, x), {batch, length, heads_, -1}), {0, 2, 1, 3});
    };
    const Tensor kept = reshape(not_equal(mask, 0), {batch, 1, 1, length});
    const Tensor mixed = attention(heads("query"), heads("key"), heads("value"), {.mask = kept});
    return reshape(permute_dims(mixed, {0, 2, 1, 3}), x.shape());
  }

  std::string folder_;
  std::int64_t layers_, heads_;
  double eps_;
  std::optional<std::int64_t> padding_;  // RoBERTa counts positions from this token's id.
  std::map<std::string, Tensor> weights_;
};

}  // namespace

void refuse_setting(const Json& setting) {
  fail(ErrorCode::unsupported, setting.where(), " is ", setting.excerpt(), ", which is not implemented");
}

Encoder load_encoder(const std::string& folder, const Json& config, const Device& device) {
  for (const char* name : {"onnx/model.onnx", "model.onnx"}) {
    if (is_file(join_path(folder, name))) return load_onnx(join_path(folder, name), device);
  }
  const auto bert = std::make_shared<const Bert>(folder, config, device);
  return jit([bert](const Tensor& ids, const Tensor& mask) { return (*bert)(ids, mask); });
}

}  // namespace tegula::embedding
