// Texts as vectors, from the models that sentence-transformers saves.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tegula/tensor.h"
#include "tegula/tokenizer.h"

namespace tegula {

struct EmbedOptions {
  /// One of the model's "prompts", such as "query", to put before each text. By default the model's own default.
  std::optional<std::string> prompt_name;
};

/// An encoder with its tokenizer, its pooling and whatever follows that. Copies are cheap, and threads may share it.
class Embedder {
 public:
  /// Reads a folder, as `hub::resolve` gives one for `Kind::embedding_model`. A stage or a setting that is not
  /// implemented is refused by name.
  explicit Embedder(const std::string& folder, const std::optional<Device>& device = {});
  /// Whether the settings in `folder` are those of an embedding model, and not of one that generates.
  static bool recognises(const std::string& folder);

  /// float32 `[texts, dimension]`.
  Tensor operator()(std::span<const std::string> texts, const EmbedOptions& options = {}) const;

  /// The two steps of that. As in sentence-transformers, a text is cut to `max_tokens`.
  std::vector<llm::TokenId> tokenize(std::string_view text, const EmbedOptions& options = {}) const;
  Tensor embed(std::span<const std::vector<llm::TokenId>> texts) const;

  std::int64_t dimension() const;
  std::int64_t max_tokens() const;
  /// Whether its vectors have length 1.
  bool normalises() const;

 private:
  struct Parts;

  std::shared_ptr<const Parts> parts_;
};

}  // namespace tegula
