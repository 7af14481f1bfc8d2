#include "tegula/embed.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>

#include "core/file.h"
#include "core/text.h"
#include "embed/encoder.h"
#include "tegula/io.h"
#include "tegula/ops.h"

namespace tegula {
namespace {

using embedding::refuse_setting;
using llm::TokenId;

/// Bounds the memory of a batch, and how much of it is padding.
constexpr std::int64_t batch_tokens = 8192, batch_texts = 64;

Json read_if_present(const std::string& folder, std::string_view name) {
  const std::string path = join_path(folder, name);
  return is_file(path) ? Json::read(path) : Json::parse("{}", path);
}

/// `tokens` is `[batch, length, width]`, and `mask` float32 `[batch, length, 1]`.
using Pooling = Tensor (*)(const Tensor& tokens, const Tensor& mask);

// Whatever stands in the padding must not reach the result, even if it is NaN.
Tensor weighted_sum(const Tensor& tokens, const Tensor& weights) {
  return sum(where(greater(weights, 0), tokens * weights, 0), {.axis = 1});
}
Tensor weighted_mean(const Tensor& tokens, const Tensor& weights) {
  return weighted_sum(tokens, weights) / sum(weights, {.axis = 1});
}
Tensor positions(const Tensor& mask) { return cumsum(mask, {.axis = 1}) * mask; }
Tensor token_at(const Tensor& tokens, const Tensor& mask, const TensorLike& position) {
  return weighted_sum(tokens, astype(equal(positions(mask), position), float32));
}

struct PoolingMode {
  std::string_view name, flag;  ///< Older files have a flag for each.
  Pooling pool;
};
constexpr auto pooling_modes = std::to_array<PoolingMode>({
    {"cls", "cls_token", [](const Tensor& x, const Tensor& mask) { return token_at(x, mask, 1); }},
    {"max", "max_tokens",
     [](const Tensor& x, const Tensor& mask) {
       return max(where(greater(mask, 0), x, -std::numeric_limits<float>::infinity()), {.axis = 1});
     }},
    {"mean", "mean_tokens", weighted_mean},
    {"mean_sqrt_len_tokens", "mean_sqrt_len_tokens",
     [](const Tensor& x, const Tensor& mask) { return weighted_sum(x, mask) / sqrt(sum(mask, {.axis = 1})); }},
    {"weightedmean", "weightedmean_tokens",
     [](const Tensor& x, const Tensor& mask) { return weighted_mean(x, positions(mask)); }},
    {"lasttoken", "lasttoken",
     [](const Tensor& x, const Tensor& mask) { return token_at(x, mask, sum(mask, {.axis = 1, .keepdims = true})); }},
});

std::vector<Pooling> read_pooling(const Json& settings) {
  std::vector<Pooling> chosen;
  if (const std::optional<Json> modes = settings.find("pooling_mode")) {
    for (const Json& name : modes->is_array() ? modes->elements() : std::vector{*modes}) {
      const auto* mode = std::ranges::find(pooling_modes, name.as_string(), &PoolingMode::name);
      if (mode == pooling_modes.end()) refuse_setting(name);
      chosen.push_back(mode->pool);
    }
    return chosen;
  }
  for (const PoolingMode& mode : pooling_modes) {
    if (settings.bool_or(str("pooling_mode_", mode.flag), false)) chosen.push_back(mode.pool);
  }
  return chosen;
}

using Stage = std::function<Tensor(const Tensor&)>;

Stage read_dense(const std::string& folder, const Json& settings, const Device& device) {
  if (settings.bool_or("use_residual", false)) refuse_setting(settings.at("use_residual"));
  const std::string activation = settings.string_or("activation_function", "Tanh");
  const bool has_tanh = activation.ends_with("Tanh");
  if (!has_tanh && !activation.ends_with(".Identity")) refuse_setting(settings.at("activation_function"));
  const std::map<std::string, Tensor> weights = load(folder, {device});
  const auto weight = [&](const char* name) {
    if (!weights.contains(name)) fail(ErrorCode::invalid_file, folder, ": the weight ", name, " is missing");
    return astype(weights.at(name), float32);
  };
  const TensorLike bias = settings.bool_or("bias", true) ? TensorLike(weight("linear.bias")) : TensorLike(0);
  return [matrix = matrix_transpose(weight("linear.weight")), bias, has_tanh](const Tensor& x) {
    const Tensor y = add(matmul(x, matrix), bias);
    return has_tanh ? tanh(y) : y;
  };
}

Tensor normalise(const Tensor& x) { return x / maximum(sqrt(sum(x * x, {.axis = 1, .keepdims = true})), 1e-12); }

/// Lengths come in few sizes, since each has a program of its own.
std::int64_t padded_length(std::size_t length) {
  const std::size_t step = std::max<std::size_t>(16, std::bit_floor(length) / 2);
  return static_cast<std::int64_t>((length + step - 1) / step * step);
}

}  // namespace

struct Embedder::Parts {
  Parts(const std::string& folder, const Device& device)
      : device(device), tokenizer(folder), prompts(read_if_present(folder, "config_sentence_transformers.json")) {
    const Json config = Json::read(join_path(folder, "config.json"));
    read_text_settings(folder, config);
    read_stages(folder);
    encoder = embedding::load_encoder(folder, config, device);
    const std::vector<TokenId> probe = tokenizer.encode("a");
    dimension = embed_batch({&probe}).shape(1);
  }

  void read_text_settings(const std::string& folder, const Json& config) {
    const Json settings = read_if_present(folder, "sentence_bert_config.json");
    const Json of_tokenizer = read_if_present(folder, "tokenizer_config.json");
    // transformers writes 1e30 where there is no limit.
    const double limit = std::min(
        {of_tokenizer.double_or("model_max_length", 1e30), config.double_or("max_position_embeddings", 1e30), 0x1p20});
    max_tokens = settings.int_or("max_seq_length", static_cast<std::int64_t>(std::max(limit, 0.0)));
    if (settings.bool_or("do_lower_case", false) && tokenizer.encode("AÉЖ") != tokenizer.encode("aéж")) {
      refuse_setting(settings.at("do_lower_case"));
    }
    if (settings.string_or("transformer_task", "feature-extraction") != "feature-extraction") {
      refuse_setting(settings.at("transformer_task"));
    }
    if (of_tokenizer.string_or("truncation_side", "right") != "right")
      refuse_setting(of_tokenizer.at("truncation_side"));

    const std::vector<TokenId> bare = tokenizer.encode("a", {.add_special_tokens = false}),
                               framed = tokenizer.encode("a");
    closing_tokens = framed.end() - std::ranges::search(framed, bare).end();
    if (max_tokens < std::ssize(framed))
      fail(ErrorCode::invalid_file, folder, " limits a text to ", max_tokens, " tokens");
  }

  // Without a list, sentence-transformers takes the mean of the tokens.
  void read_stages(const std::string& folder) {
    const std::string list = join_path(folder, "modules.json");
    for (const Json& stage : is_file(list) ? Json::read(list).elements() : std::vector<Json>()) {
      const std::string type = stage.at("type").as_string(), path = stage.string_or("path", "");
      const auto is = [&](const char* name) {
        return type.starts_with("sentence_transformers.") && type.ends_with(name);
      };
      if (is(".Transformer") && path.empty()) continue;
      if (!stays_inside(path)) refuse_setting(stage);
      const Json settings = read_if_present(join_path(folder, path), "config.json");
      for (const char* key : {"module_input_name", "module_output_name"}) {
        if (settings.string_or(key, "sentence_embedding") != "sentence_embedding") refuse_setting(settings.at(key));
      }
      normalises = is(".Normalize");
      if (is(".Pooling") && poolings.empty()) {
        poolings = read_pooling(Json::read(join_path(folder, path + "/config.json")));
        pools_prompt = settings.bool_or("include_prompt", true);
      } else if (is(".Dense")) {
        stages.push_back(read_dense(join_path(folder, path), settings, device));
      } else if (normalises) {
        stages.emplace_back(normalise);
      } else {
        refuse_setting(stage.at("type"));
      }
    }
    if (poolings.empty()) poolings = {weighted_mean};
  }

  std::string prompt(const EmbedOptions& options) const {
    const std::string name = options.prompt_name.value_or(prompts.string_or("default_prompt_name", ""));
    if (name.empty()) return "";
    const std::optional<Json> known = prompts.find("prompts"), text = known ? known->find(name) : std::nullopt;
    require(text.has_value(), "embed: the model has no prompt named ", name, "; it has ",
            known ? known->excerpt() : "none");
    if (!pools_prompt && !text->as_string().empty()) {
      fail(ErrorCode::unsupported,
           "embed: the model's pooling has include_prompt set to false, which is not implemented");
    }
    return text->as_string();
  }

  /// The longest text comes first.
  Tensor embed_batch(const std::vector<const std::vector<TokenId>*>& texts) const {
    const std::int64_t length = std::min(padded_length(texts[0]->size()), max_tokens);
    const auto rows = static_cast<std::int64_t>(std::bit_ceil(texts.size()));
    std::vector<std::int64_t> ids(rows * length), mask(rows * length);
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::vector<TokenId>& text = *texts[std::min<std::size_t>(row, texts.size() - 1)];
      std::ranges::copy(text, ids.begin() + row * length);
      std::fill_n(mask.begin() + row * length, text.size(), 1);
    }
    const Tensor kept = asarray(mask, {rows, length}, {.device = device});
    const Tensor tokens = encoder(asarray(ids, {rows, length}, {.device = device}), kept);

    std::vector<Tensor> pooled;
    pooled.reserve(poolings.size());
    for (const Pooling pool : poolings) pooled.push_back(pool(tokens, expand_dims(astype(kept, float32), 2)));
    Tensor vectors = concat(pooled, 1);
    for (const Stage& stage : stages) vectors = stage(vectors);
    eval({vectors});
    return slice(vectors, 0, {.stop = std::ssize(texts)});
  }

  Device device;
  llm::Tokenizer tokenizer;
  Json prompts;
  embedding::Encoder encoder;
  std::vector<Pooling> poolings;
  std::vector<Stage> stages;
  std::int64_t dimension = 0, max_tokens = 0;
  std::int64_t closing_tokens = 0;  ///< Those that follow every text, such as [SEP].
  bool normalises = false, pools_prompt = true;
};

Embedder::Embedder(const std::string& folder, const std::optional<Device>& device)
    : parts_(std::make_shared<const Parts>(folder, device ? *device : Device("auto"))) {}

bool Embedder::recognises(const std::string& folder) {
  const std::string type = read_if_present(folder, "config.json").string_or("model_type", "");
  return is_file(join_path(folder, "modules.json")) || type.find("bert") != std::string::npos || type == "mpnet";
}

std::vector<TokenId> Embedder::tokenize(std::string_view text, const EmbedOptions& options) const {
  std::vector<TokenId> ids = parts_->tokenizer.encode(str(parts_->prompt(options), text));
  if (std::ssize(ids) > parts_->max_tokens) {
    ids.erase(ids.begin() + (parts_->max_tokens - parts_->closing_tokens), ids.end() - parts_->closing_tokens);
  }
  return ids;
}

Tensor Embedder::embed(std::span<const std::vector<TokenId>> texts) const {
  if (texts.empty()) return zeros({0, dimension()}, {float32, parts_->device});
  for (const std::vector<TokenId>& text : texts) {
    require(!text.empty() && std::ssize(text) <= max_tokens(), "embed: text ", &text - texts.data(), " has ",
            text.size(), " tokens, not 1 to ", max_tokens());
  }
  std::vector<std::int64_t> order(texts.size()), places(texts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::int64_t index) { return texts[index].size(); });

  std::vector<Tensor> batches;
  for (std::size_t done = 0; done < order.size();) {
    const std::int64_t fitting =
        std::clamp<std::int64_t>(batch_tokens / padded_length(texts[order[done]].size()), 1, batch_texts);
    std::vector<const std::vector<TokenId>*> batch;
    for (; done < order.size() && batch.size() < std::bit_floor<std::size_t>(fitting); ++done) {
      batch.push_back(&texts[order[done]]);
      places[order[done]] = static_cast<std::int64_t>(done);
    }
    batches.push_back(parts_->embed_batch(batch));
  }
  return take(concat(batches), asarray(places, {std::ssize(places)}, {.device = parts_->device}), {.axis = 0});
}

Tensor Embedder::operator()(std::span<const std::string> texts, const EmbedOptions& options) const {
  std::vector<std::vector<TokenId>> tokens;
  tokens.reserve(texts.size());
  for (const std::string& text : texts) tokens.push_back(tokenize(text, options));
  return embed(tokens);
}

std::int64_t Embedder::dimension() const { return parts_->dimension; }
std::int64_t Embedder::max_tokens() const { return parts_->max_tokens; }
bool Embedder::normalises() const { return parts_->normalises; }

}  // namespace tegula
