// LoRA adapters, as PEFT saves them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>

#include "formats/json.h"
#include "formats/stored_tensor.h"
#include "llm/config.h"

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

/// By the name of the weight in the checkpoint.
using LowRankUpdates = std::map<std::string, LowRankUpdate>;

class Adapter {
 public:
  /// The one beside a model's weights, if there is any. Whatever of it is not implemented is refused by name.
  static std::optional<Adapter> find(const std::string& folder);

  /// Replaces those of the model's `tensors` that the adapter holds whole, and gives its updates to them.
  LowRankUpdates apply(StoredTensors& tensors, const Config& config) const;

 private:
  Adapter(Json settings, std::string path) : settings_(std::move(settings)), path_(std::move(path)) {}

  LowRankUpdate read_update(const std::string& module, StoredTensor a, StoredTensor b, bool of_embedding) const;

  Json settings_;
  std::string path_;  ///< Of its tensors.
};

}  // namespace tegula::llm
