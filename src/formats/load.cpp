#include "formats/gguf.h"
#include "formats/gguf_blocks.h"
#include "formats/npy.h"
#include "formats/safetensors.h"
#include "tegula/io.h"

namespace tegula {

std::map<std::string, Tensor> load(const std::string& path, const LoadOptions& options) {
  if (is_numpy(path)) return read_numpy(path, options);
  std::map<std::string, Tensor> tensors;
  const StoredTensors file =
      is_gguf(path) ? read_gguf(path, options.mmap).tensors : read_safetensors(path, options.mmap);
  for (const auto& [name, stored] : file) tensors.emplace(name, to_tensor(stored, options.device));
  return tensors;
}

std::map<std::string, PackedTensor> load_packed(const std::string& path, const LoadOptions& options) {
  std::map<std::string, PackedTensor> tensors;
  for (const auto& [name, stored] : read_gguf(path, options.mmap).tensors) {
    if (stored.blocks == nullptr) continue;
    const tensor::PackedMatrix matrix = to_planes(stored, options.device);
    tensors.emplace(name, PackedTensor{matrix.words, std::string(stored.blocks->name), matrix.length});
  }
  return tensors;
}

}  // namespace tegula
