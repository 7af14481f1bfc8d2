#pragma once

#include <cstdint>
#include <functional>
#include <stop_token>
#include <string>

namespace tegula::hub {

struct Progress {
  std::string file;
  std::int64_t received = 0;  ///< Bytes, with those of an earlier attempt that is being resumed.
  std::int64_t total = 0;     ///< 0 if the hub does not say.
};

/// What a name stands for, which decides the files that are fetched.
enum class Kind : std::uint8_t { language_model, adapter, embedding_model };

struct ResolveOptions {
  /// A branch, a tag or a commit.
  std::string revision = "main";
  /// Without the weights, the folder serves a tokenizer.
  bool weights = true;
  /// Called on the caller's thread while a file downloads. What it throws ends the download and is passed on.
  std::function<void(const Progress&)> on_progress;
  /// A stop request throws `cancelled`. The next call resumes the download.
  std::stop_token stop;
  /// Called on the caller's thread at least once a second, also while it waits. What it throws is passed on likewise.
  std::function<void()> poll;
  Kind kind = Kind::language_model;
};

/// The local folder of a language model. A folder is returned as it is. For a name on the Hugging Face hub, such as
/// "HuggingFaceTB/SmolLM2-135M-Instruct", the configuration, tokenizer and safetensors weights are downloaded into the
/// cache that huggingface_hub also uses, unless they are there. A GGUF file stands in for a folder: on the hub it is
/// "owner/model/FILE.gguf", or by its quantisation "owner/model:Q4_K_M".
///
/// If the hub cannot be reached, the cached copy serves; without one, the error is `unavailable`. Follows HF_HOME,
/// HF_HUB_CACHE, HF_TOKEN (or the token that `hf auth login` saved), HF_ENDPOINT, HF_HUB_OFFLINE and the others that
/// docs/files.md lists.
std::string resolve(const std::string& name_or_path, const ResolveOptions& options = {});

}  // namespace tegula::hub
