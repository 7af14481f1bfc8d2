#include "core/text.h"
#include "formats/gguf.h"
#include "formats/npy.h"
#include "formats/safetensors.h"
#include "tegula/io.h"

namespace tegula {

std::map<std::string, Tensor> load(const std::string& path, const LoadOptions& options) {
  if (path.ends_with(".npy") || path.ends_with(".npz")) return read_numpy(path, options.device);
  std::map<std::string, Tensor> tensors;
  for (const auto& [name, stored] : is_gguf(path) ? read_gguf(path).tensors : read_safetensors(path)) {
    if (stored.blocks != nullptr)
      fail(ErrorCode::unsupported, path, ": ", name, " is quantised, which is not supported");
    tensors.emplace(name,
                    from_bytes(stored.bytes, stored.owner, stored.dtype, stored.shape, {.device = options.device}));
  }
  return tensors;
}

}  // namespace tegula
