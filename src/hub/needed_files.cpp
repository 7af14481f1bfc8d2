#include "hub/needed_files.h"

#include "core/file.h"
#include "core/text.h"
#include "formats/json.h"
#include "formats/safetensors.h"

namespace tegula::hub {
namespace {

using Obtain = std::function<bool(const std::string&)>;
using Missing = std::optional<std::string>;

constexpr const char* tokenizer_file = "tokenizer.json";
constexpr const char* adapter_settings = "adapter_config.json";
constexpr const char* adapter_weights = "adapter_model.safetensors";
constexpr const char* index_file = "model.safetensors.index.json";

Missing first_missing(std::initializer_list<const char*> names, const Obtain& obtain) {
  for (const char* name : names) {
    if (!obtain(name)) return name;
  }
  return std::nullopt;
}

Missing gather_weights(const std::string& folder, const Obtain& obtain) {
  if (obtain("model.safetensors")) return std::nullopt;
  if (!obtain(index_file)) return "model.safetensors";
  for (const std::string& shard : shard_names(join_path(folder, index_file))) {
    if (!obtain(shard)) return shard;
  }
  return std::nullopt;
}

Missing gather_language_model(const std::string& folder, const Obtain& obtain) {
  obtain("generation_config.json");
  if (obtain(adapter_settings) && !obtain(adapter_weights)) return adapter_weights;
  return obtain("config.json") ? gather_weights(folder, obtain) : "config.json";
}

// modules.json names a folder for each of sentence-transformers' stages, such as pooling.
Missing gather_embedding_model(const std::string& folder, bool weights, const Obtain& obtain) {
  for (const char* name : {"sentence_bert_config.json", "config_sentence_transformers.json"}) obtain(name);
  if (obtain("modules.json")) {
    for (const Json& stage : Json::read(join_path(folder, "modules.json")).elements()) {
      const std::string path = stage.string_or("path", "");
      if (!stays_inside(path)) continue;
      obtain(join_path(path, "config.json"));
      if (weights && stage.string_or("type", "").ends_with("Dense")) obtain(join_path(path, "model.safetensors"));
    }
  }
  if (!obtain("config.json")) return "config.json";
  if (!weights) return std::nullopt;
  for (const char* name : {"onnx/model.onnx", "model.onnx"}) {
    obtain(str(name, "_data"));
    if (obtain(name)) return std::nullopt;
  }
  return gather_weights(folder, obtain) ? Missing("onnx/model.onnx") : std::nullopt;
}

}  // namespace

const char* telltale_file(Kind kind) { return kind == Kind::adapter ? adapter_settings : tokenizer_file; }

Missing gather(const std::string& folder, const ResolveOptions& options, const Obtain& obtain) {
  if (options.kind == Kind::adapter) return first_missing({adapter_settings, adapter_weights}, obtain);
  for (const char* name : {"tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja",
                           "additional_chat_templates/tool_use.jinja"})
    obtain(name);
  if (!obtain(tokenizer_file)) return tokenizer_file;
  if (options.kind == Kind::embedding_model) return gather_embedding_model(folder, options.weights, obtain);
  return options.weights ? gather_language_model(folder, obtain) : std::nullopt;
}

}  // namespace tegula::hub
