#include "llm/model.h"

#include <utility>

#include "core/extent.h"
#include "core/file.h"
#include "core/text.h"
#include "device/memory_pool.h"
#include "formats/gguf.h"
#include "formats/safetensors.h"
#include "llm/adapter.h"
#include "llm/models/families.h"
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

std::string in_gigabytes(std::int64_t bytes) {
  const std::int64_t hundredths = bytes / 10'000'000;
  return str(hundredths / 100, '.', hundredths / 10 % 10, hundredths % 10, " GB (", bytes, " bytes)");
}

/// The first pass reads no weight, so whatever is wrong with a model is known at once.
Decoder read_decoder(Family family, const Checkpoint& checkpoint, const LoadOptions& options) {
  const Device chosen = options.device ? *options.device : device();
  const auto pass = [&](Loader::Mode mode) { return load_decoder(family, {checkpoint, chosen, options.dtype, mode}); };
  const Decoder outline = pass(Loader::Mode::inspect);
  if (const std::optional<std::int64_t> room = chosen.pool().available(); room && outline.nbytes > *room) {
    fail(ErrorCode::out_of_memory, checkpoint.path, ": its weights take ", in_gigabytes(outline.nbytes),
         " with the dtype ", outline.dtype, ", but ", chosen.name(), " has room for ", in_gigabytes(*room));
  }
  return pass(Loader::Mode::read);
}

/// That which the caller names, or else one that lies beside the weights.
std::optional<Adapter> find_adapter(const std::string& path, const LoadOptions& options) {
  if (const std::string settings = join_path(path, "adapter_config.json");
      is_file(settings) && !is_file(join_path(path, "config.json"))) {
    fail(ErrorCode::not_found, path, " holds an adapter but no config.json: load ",
         Json::read(settings).string_or("base_model_name_or_path", "its base model"), ", and give this as its adapter");
  }
  std::optional<Adapter> beside = Adapter::find(path);
  if (!options.adapter) return beside;
  require(!beside, path, " has an adapter of its own, so it cannot take ", *options.adapter);
  std::optional<Adapter> named = Adapter::find(*options.adapter);
  if (!named) fail(ErrorCode::not_found, *options.adapter, " has no adapter_config.json");
  return named;
}

}  // namespace

Model load(const std::string& path, const LoadOptions& options) {
  if (is_gguf(path)) {
    if (options.adapter) fail(ErrorCode::unsupported, "an adapter cannot be merged into a GGUF file, such as ", path);
    Gguf file = read_gguf(path);
    Checkpoint checkpoint(path, Settings::of_gguf(file.metadata));
    const Family family = find_family(checkpoint.settings);
    GenerationConfig generation = read_gguf_generation_config(file.metadata);
    checkpoint.set_tensors(std::move(file.tensors));
    const bool has_tokens = file.metadata.find("tokenizer.ggml.tokens").has_value();
    return Model(std::make_shared<Model::Parts>(read_decoder(family, checkpoint, options), std::move(generation),
                                                read_tokenizer(path, has_tokens, "tokenizer")));
  }
  if (!is_folder(path)) fail(ErrorCode::not_found, path, " is neither a model's folder nor a GGUF file");
  const std::optional<Adapter> adapter = find_adapter(path, options);
  const Json json = Json::read(join_path(path, "config.json"));
  const Settings settings = Settings::of_transformers(json);
  const Family family = find_family(settings);
  Checkpoint checkpoint(path, settings);
  const std::string generation_path = join_path(path, "generation_config.json");
  GenerationConfig generation = read_generation_config(
      is_file(generation_path) ? std::optional(Json::read(generation_path)) : std::nullopt, json);
  checkpoint.set_tensors(read_safetensors(path));
  if (adapter) adapter->apply(checkpoint);
  const bool has_tokens = is_file(join_path(path, "tokenizer.json"));
  return Model(std::make_shared<Model::Parts>(read_decoder(family, checkpoint, options), std::move(generation),
                                              read_tokenizer(path, has_tokens, "tokenizer.json")));
}

Tensor Model::operator()(const Tensor& ids) const {
  require(ids.ndim() == 2 && is_integer(ids.dtype()), "a model takes integer token ids of shape [batch, length], not ",
          ids.dtype(), " of shape ", ids.shape());
  const Decoder& decoder = parts_->decoder;
  decoder.require_positions(ids.shape(1));
  if (ids.size() == 0) return zeros({ids.shape(0), ids.shape(1), vocab_size()}, {.device = device()});
  const auto forward = [&](const std::vector<Tensor>& arguments) {
    const TensorOptions index{.dtype = int32, .device = device()};
    const std::int64_t length = arguments[0].shape(1);
    const Batch batch{checked_ids(arguments[0], vocab_size()), zeros({1}, index),
                      full({arguments[0].shape(0)}, length, index), length, decoder.is_long(length)};
    return JitCache::Results{{decoder.logits(decoder.hidden_states({batch, decoder.states}))}};
  };
  return parts_->programs.call({{ids.to_device(device())}}, "logits", forward).tensors.front();
}

Device Model::device() const { return parts_->decoder.device; }
Dtype Model::dtype() const { return parts_->decoder.dtype; }
std::int64_t Model::vocab_size() const { return parts_->decoder.vocab_size; }
std::int64_t Model::context_length() const { return parts_->decoder.context_length; }
std::int64_t Model::nbytes() const { return parts_->decoder.nbytes; }
const std::vector<TokenId>& Model::eos_token_ids() const { return parts_->generation.eos_token_ids; }
std::vector<std::string> Model::stop_strings() const { return parts_->generation.stop_strings_for({}); }
bool Model::has_tokenizer() const { return std::holds_alternative<Tokenizer>(parts_->tokenizer); }

const Tokenizer& Model::tokenizer() const { return parts_->require_tokenizer(); }

const Tokenizer& Model::Parts::require_tokenizer() const {
  if (const auto* reason = std::get_if<Error>(&tokenizer)) throw Error(*reason);
  return std::get<Tokenizer>(tokenizer);
}

}  // namespace tegula::llm
