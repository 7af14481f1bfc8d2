#pragma once

#include <functional>
#include <string>

#include "formats/json.h"
#include "tegula/tensor.h"

namespace tegula::embedding {

/// From int64 `ids` `[batch, length]` and a `mask` that is 1 for each token and 0 for the padding after them, to
/// float32
/// `[batch, length, width]`.
using Encoder = std::function<Tensor(const Tensor& ids, const Tensor& mask)>;

/// The folder's ONNX file, or without one the safetensors of a BERT or a RoBERTa.
Encoder load_encoder(const std::string& folder, const Json& config, const Device& device);

[[noreturn]] void refuse_setting(const Json& setting);

}  // namespace tegula::embedding
