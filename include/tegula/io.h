#pragma once

#include <map>
#include <optional>
#include <string>

#include "tegula/tensor.h"

namespace tegula {

struct LoadOptions {
  std::optional<Device> device;  ///< "auto" by default.
};

/// The tensors in a safetensors file, in the shards that a model.safetensors.index.json lists, or in a folder that
/// holds one of the two. The files are mapped, and the CPU reads them in place: `save` may replace one that is in use,
/// but nothing may write into it. NumPy's .npz and .npy files are copied; the array of an .npy file takes its stem as
/// its name. A GGUF file is mapped too; its quantised tensors are float32, and are unpacked when they are first read.
std::map<std::string, Tensor> load(const std::string& path, const LoadOptions& options = {});

struct SaveOptions {
  /// Text for the file's header, which other readers show or check, such as transformers' `{"format", "pt"}`.
  std::map<std::string, std::string> metadata;
};

/// Writes a safetensors file, or one tensor as an .npy file. It takes the place of the old one only when it is whole
/// and on the disk.
void save(const std::string& path, const std::map<std::string, Tensor>& tensors, const SaveOptions& options = {});

}  // namespace tegula
