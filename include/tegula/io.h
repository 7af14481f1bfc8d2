#pragma once

#include <map>
#include <optional>
#include <string>

#include "tegula/packed.h"
#include "tegula/tensor.h"

namespace tegula {

struct LoadOptions {
  std::optional<Device> device;  ///< "auto" by default.
  /// Maps the file, so that the CPU uses its tensors where they lie, and the system may page them out. They then change
  /// if anything writes into the file, and end the process if it shrinks. `save` may still replace it.
  bool mmap = false;
};

/// The tensors in a safetensors file, in the shards that a model.safetensors.index.json lists, or in a folder that
/// holds one of the two; or in an .npz, .npy or GGUF file. They are read now, so what later happens to the file does
/// not reach them. The array of an .npy file takes its stem as its name. GGUF's quantised tensors are float32, and are
/// unpacked when they are first read.
std::map<std::string, Tensor> load(const std::string& path, const LoadOptions& options = {});

/// The quantised tensors of a GGUF file, still packed. It leaves out the others.
std::map<std::string, PackedTensor> load_packed(const std::string& path, const LoadOptions& options = {});

struct SaveOptions {
  /// Text for the file's header, which other readers show or check, such as transformers' `{"format", "pt"}`.
  std::map<std::string, std::string> metadata;
};

/// Writes a safetensors file, or one tensor as an .npy file. It takes the place of the old one only when it is whole
/// and on the disk.
void save(const std::string& path, const std::map<std::string, Tensor>& tensors, const SaveOptions& options = {});

}  // namespace tegula
