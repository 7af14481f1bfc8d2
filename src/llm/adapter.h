// LoRA adapters, as PEFT saves them.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "formats/json.h"
#include "llm/checkpoint.h"

namespace tegula::llm {

class Adapter {
 public:
  /// The one in `folder`, if there is any. Whatever of it is not implemented is refused by name.
  static std::optional<Adapter> find(const std::string& folder);

  /// Replaces the tensors that the adapter holds whole, and notes its updates to the others.
  void apply(Checkpoint& checkpoint) const;

 private:
  Adapter(Json settings, std::string path) : settings_(std::move(settings)), path_(std::move(path)) {}

  LowRankUpdate read_update(const std::string& module, StoredTensor a, StoredTensor b, bool of_embedding) const;

  Json settings_;
  std::string path_;  ///< Of its tensors.
};

}  // namespace tegula::llm
