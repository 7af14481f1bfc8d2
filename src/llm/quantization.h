// Quantised safetensors checkpoints, in which a weight and its scales are two tensors.
#pragma once

#include <string>

#include "formats/json.h"
#include "formats/stored_tensor.h"

namespace tegula::llm {

/// Refuses a `quantization_config` that is not implemented.
void check_quantization(const Json& config);

/// Makes one tensor of each weight and its scales, under the name that the weight has in a plain checkpoint.
void join_scales(const Json& config, const std::string& path, StoredTensors& tensors);

}  // namespace tegula::llm
