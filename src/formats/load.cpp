#include "formats/npy.h"
#include "formats/safetensors.h"
#include "tegula/io.h"

namespace tegula {

std::map<std::string, Tensor> load(const std::string& path, const LoadOptions& options) {
  if (path.ends_with(".npy") || path.ends_with(".npz")) return read_numpy(path, options.device);
  std::map<std::string, Tensor> tensors;
  for (const auto& [name, stored] : read_safetensors(path)) {
    tensors.emplace(name,
                    from_bytes(stored.bytes, stored.owner, stored.dtype, stored.shape, {.device = options.device}));
  }
  return tensors;
}

}  // namespace tegula
