#include "formats/gguf.h"
#include "formats/gguf_blocks.h"
#include "formats/npy.h"
#include "formats/safetensors.h"
#include "tegula/io.h"

namespace tegula {

Tensor to_tensor(const StoredTensor& stored, const std::optional<Device>& device) {
  if (stored.blocks != nullptr) return unpack(to_planes(stored, device), stored.dtype);
  return from_bytes(stored.bytes, stored.owner, stored.dtype, stored.shape, {.device = device});
}

std::map<std::string, Tensor> load(const std::string& path, const LoadOptions& options) {
  if (is_numpy(path)) return read_numpy(path, options.device);
  std::map<std::string, Tensor> tensors;
  for (const auto& [name, stored] : is_gguf(path) ? read_gguf(path).tensors : read_safetensors(path)) {
    tensors.emplace(name, to_tensor(stored, options.device));
  }
  return tensors;
}

}  // namespace tegula
