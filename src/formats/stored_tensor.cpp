#include "formats/stored_tensor.h"

#include <functional>
#include <vector>

#include "core/extent.h"
#include "core/interrupt.h"
#include "device/device.h"
#include "device/memory_pool.h"
#include "formats/block_scaled.h"
#include "formats/gguf_blocks.h"
#include "tensor/apply.h"

namespace tegula {
namespace {

/// A tensor of which the host never holds a second copy: `fill` writes its bytes from an offset on, some whole `unit`s
/// of them at a time.
Tensor upload_in_pieces(Dtype dtype, const Shape& shape, const std::optional<Device>& device, std::size_t unit,
                        const std::function<void(std::size_t, std::span<std::byte>)>& fill) {
  const Device chosen = device ? *device : tegula::device();
  const std::int64_t size = element_count(shape) * itemsize(dtype);
  auto storage = std::make_shared<graph::Storage>(graph::Storage{chosen.pool().allocate(size)});
  std::vector<std::byte> piece;
  for (std::int64_t offset = 0; offset < size; offset += std::ssize(piece)) {
    piece.resize(std::min<std::size_t>(std::max(FileBytes::piece_size / unit * unit, unit), size - offset));
    check_interrupt();
    fill(offset, piece);
    chosen.backend()->upload(*storage->buffer, offset, piece);
  }
  return tensor::from_storage(std::move(storage), dtype, graph::Layout::row_major(shape), chosen);
}

}  // namespace

tensor::PackedMatrix to_planes(const StoredTensor& stored, const std::optional<Device>& device) {
  const BlockFormat& format = *stored.blocks;
  const std::int64_t length = stored.shape.back();
  const std::int64_t from = length / format.packing.block * format.bytes, to = format.packing.row(length).end;
  Shape shape = stored.shape;
  shape.back() = to / itemsize(uint32);
  std::vector<std::byte> blocks;
  const auto repack_rows = [&](std::size_t offset, std::span<std::byte> planes) {
    if (stored.scales) return read_block_scaled_rows(stored, static_cast<std::int64_t>(offset) / to, planes);
    const std::int64_t rows = std::ssize(planes) / to;
    blocks.resize(rows * from);
    stored.bytes.read(offset / to * from, blocks);
    for (std::int64_t row = 0; row < rows; ++row) format.repack(&blocks[row * from], length, &planes[row * to]);
  };
  return {upload_in_pieces(uint32, shape, device, to, repack_rows), format.packing, length};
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
