// A model's files, before any weight is read.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "formats/stored_tensor.h"
#include "llm/settings.h"

namespace tegula::llm {

/// `scale · b · a`, which an adapter adds to a matrix.
struct LowRankUpdate {
  std::string where;  ///< For errors.
  StoredTensor a, b;
  double scale = 1;
  bool of_embedding = false;  ///< The product is then that of the transposed table.

  /// In float32, for a `weight` [out, in] or a table [tokens, hidden].
  Tensor added_to(const Tensor& weight) const;
};

struct Checkpoint {
  /// Refuses the settings that no family implements.
  Checkpoint(std::string path, Settings settings);
  /// Joins quantised weights to their scales, and finds out how the names start.
  void set_tensors(StoredTensors stored);

  std::string path;
  Settings settings;
  std::optional<Dtype> dtype;  ///< That which the settings ask for.
  std::optional<Json> quantization;

  StoredTensors tensors;
  /// Of every name but the head's. It differs for a bare model, and for one within a multimodal model.
  std::string prefix;
  std::string embedding, head;  ///< The names of these two weights.

  /// By the name of the weight.
  std::map<std::string, LowRankUpdate> updates;
  /// The head is not in the files, but was copied from the embedding so that an adapter can change either alone.
  bool head_is_copy = false;
};

/// `name` without any of the prefixes that checkpoints have.
std::string_view without_prefix(std::string_view name);
/// Whether a checkpoint may hold this without the logits of a text depending on it: a buffer that follows from the
/// settings, a tower for another kind of input, or a head for another task.
bool is_ignorable(std::string_view name);

}  // namespace tegula::llm
