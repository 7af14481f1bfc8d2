#include "formats/stored_tensor.h"

#include <vector>

#include "core/extent.h"
#include "device/device.h"
#include "device/memory_pool.h"
#include "formats/gguf_blocks.h"
#include "tensor/apply.h"

namespace tegula {

Tensor upload_in_pieces(Dtype dtype, const Shape& shape, const std::optional<Device>& device, std::size_t unit,
                        const std::function<void(std::size_t, std::span<std::byte>)>& fill) {
  const Device chosen = device ? *device : tegula::device();
  const std::int64_t size = element_count(shape) * itemsize(dtype);
  auto storage = std::make_shared<graph::Storage>(graph::Storage{chosen.pool().allocate(size)});
  std::vector<std::byte> piece;
  for (std::int64_t offset = 0; offset < size; offset += std::ssize(piece)) {
    piece.resize(std::min<std::size_t>(std::max(FileBytes::piece_size / unit * unit, unit), size - offset));
    fill(offset, piece);
    chosen.backend()->upload(*storage->buffer, offset, piece);
  }
  return tensor::from_storage(std::move(storage), dtype, graph::Layout::row_major(shape), chosen);
}

Tensor to_tensor(const StoredTensor& stored, const std::optional<Device>& device) {
  if (stored.blocks != nullptr) return unpack(to_planes(stored, device), stored.dtype);
  if (stored.bytes.is_in_memory() && !stored.big_endian) {
    return from_bytes(stored.bytes.span(), stored.bytes.owner(), stored.dtype, stored.shape, {.device = device});
  }
  const int width = itemsize(stored.dtype);
  return upload_in_pieces(stored.dtype, stored.shape, device, width,
                          [&](std::size_t offset, std::span<std::byte> piece) {
                            stored.bytes.read(offset, piece);
                            if (stored.dtype == bool_) {
                              for (std::byte& byte : piece) byte = std::min(byte, std::byte{1});
                            } else if (stored.big_endian) {
                              for (auto at = piece.begin(); at != piece.end(); at += width)
                                std::reverse(at, at + width);
                            }
                          });
}

}  // namespace tegula
