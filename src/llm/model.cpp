#include "llm/model.h"

#include <utility>

#include "core/extent.h"
#include "core/file.h"
#include "core/text.h"
#include "formats/safetensors.h"
#include "llm/gguf_config.h"
#include "tegula/launch.h"
#include "tegula/ops.h"

namespace tegula::llm {
namespace {

std::variant<Tokenizer, Error> read_tokenizer(const std::string& path, bool present, const char* name) {
  if (!present) {
    return Error(ErrorCode::not_found, str(path, " has no ", name, ", so the model works on token ids alone"));
  }
  try {
    return Tokenizer(path);
  } catch (const Error& error) {
    return error;
  }
}

/// `ids` as int32. Left to `take`, a negative one would count from the end of the vocabulary.
Tensor checked_ids(const Tensor& ids, std::int64_t vocab_size) {
  static constexpr std::int64_t block_size = 256;
  const auto kernel = [](const lang::View& given, const lang::Tile& limit, const lang::View& checked) {
    const lang::Tile start = lang::block_id(0) * block_size;
    const lang::Tile id = astype(load(given, {start}, {block_size}), int64);
    const lang::Tile known = id >= 0 && id < limit;
    check(known, "token id {} is outside the model's vocabulary of {}", {id, limit});
    store(checked, {start}, where(known, id, 0));
  };
  const auto [flat] = launch(kernel, {ceil_div(ids.size(), block_size)}, reshape(ids, {ids.size()}), vocab_size,
                             out({ids.size()}, int32));
  return reshape(flat, ids.shape());
}

}  // namespace

Model load(const std::string& path, const LoadOptions& options) {
  if (is_gguf(path)) {
    Gguf file = read_gguf(path);
    Config config = read_gguf_config(file);
    GenerationConfig generation = read_gguf_generation_config(file.metadata);
    Weights weights = load_weights({path, std::move(file.tensors), "the metadata"}, config, options);
    const bool has_tokens = file.metadata.find("tokenizer.ggml.tokens").has_value();
    return Model(std::make_shared<Model::Parts>(Decoder{std::move(config), std::move(weights)}, std::move(generation),
                                                read_tokenizer(path, has_tokens, "tokenizer"), JitCache()));
  }
  if (!is_folder(path)) fail(ErrorCode::not_found, path, " is neither a model's folder nor a GGUF file");
  const std::optional<Adapter> adapter = Adapter::find(path);
  const Json json = Json::read(join_path(path, "config.json"));
  Config config = read_config(json);
  const std::string generation_path = join_path(path, "generation_config.json");
  GenerationConfig generation = read_generation_config(
      is_file(generation_path) ? std::optional(Json::read(generation_path)) : std::nullopt, json);
  Checkpoint checkpoint{path, read_safetensors(path), "config.json"};
  if (adapter) checkpoint.updates = adapter->apply(checkpoint.tensors, config);
  Weights weights = load_weights(checkpoint, config, options);
  const bool has_tokens = is_file(join_path(path, "tokenizer.json"));
  return Model(std::make_shared<Model::Parts>(Decoder{std::move(config), std::move(weights)}, std::move(generation),
                                              read_tokenizer(path, has_tokens, "tokenizer.json"), JitCache()));
}

Tensor Model::operator()(const Tensor& ids) const {
  require(ids.ndim() == 2 && is_integer(ids.dtype()), "a model takes integer token ids of shape [batch, length], not ",
          ids.dtype(), " of shape ", ids.shape());
  const Decoder& decoder = parts_->decoder;
  decoder.require_positions(ids.shape(1));
  const auto forward = [&](const std::vector<Tensor>& arguments) {
    const Tensor start = zeros({1}, {.dtype = int32, .device = device()});
    return JitCache::Results{{decoder.logits(decoder.hidden_states(checked_ids(arguments[0], vocab_size()), start))}};
  };
  return parts_->programs.call({{ids.to_device(device())}}, "logits", forward).tensors.front();
}

Device Model::device() const { return parts_->decoder.device(); }
Dtype Model::dtype() const { return parts_->decoder.dtype(); }
std::int64_t Model::vocab_size() const { return parts_->decoder.config.vocab_size; }
std::int64_t Model::context_length() const { return parts_->decoder.config.context_length; }
std::int64_t Model::nbytes() const { return parts_->decoder.weights.nbytes; }
const std::vector<TokenId>& Model::eos_token_ids() const { return parts_->generation.eos_token_ids; }
bool Model::has_tokenizer() const { return std::holds_alternative<Tokenizer>(parts_->tokenizer); }

const Tokenizer& Model::tokenizer() const {
  if (!has_tokenizer()) throw Error(std::get<Error>(parts_->tokenizer));
  return std::get<Tokenizer>(parts_->tokenizer);
}

}  // namespace tegula::llm
