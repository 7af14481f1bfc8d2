#pragma once

#include <set>
#include <string>

#include "formats/stored_tensor.h"

namespace tegula {

/// "BOOL", "U8", "BF16" and so on.
std::string safetensors_name(Dtype dtype);

/// Opens a safetensors file, the shards that an index (*.json) lists, or a model's folder, which holds
/// model.safetensors or model.safetensors.index.json.
StoredTensors read_safetensors(const std::string& path, bool mmap = false);

/// The files that an index lists, relative to its folder. One that would leave the folder is refused.
std::set<std::string> shard_names(const std::string& index_path);

}  // namespace tegula
