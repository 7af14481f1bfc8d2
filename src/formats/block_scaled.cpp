#include "formats/block_scaled.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "core/bits.h"
#include "core/extent.h"
#include "core/text.h"
#include "formats/gguf_blocks.h"

namespace tegula {
namespace {

void copy_codes(const std::byte* codes, std::int64_t length, std::byte* planes) { std::memcpy(planes, codes, length); }

/// Neighbours share a byte in the file.
void interleave_nibbles(const std::byte* codes, std::int64_t length, std::byte* planes) {
  constexpr std::byte low{0x0f}, high{0xf0};
  for (const std::byte* end = codes + length / 2; codes < end; codes += 16, planes += 16) {
    for (std::int64_t i = 0; i < 8; ++i) {
      planes[2 * i] = (codes[i] & low) | codes[8 + i] << 4;
      planes[2 * i + 1] = codes[i] >> 4 | (codes[8 + i] & high);
    }
  }
}

/// With the usual blocks, and with the least.
constexpr std::array<BlockFormat, 2> fp8_formats(std::string_view name) {
  const Packing usual = packing_named(name);
  Packing least = usual;
  least.block = Packing::group;
  return {{{name, usual.block, usual, &copy_codes}, {name, least.block, least, &copy_codes}}};
}

constexpr std::array e4m3fn_formats = fp8_formats("F8_E4M3"), e5m2_formats = fp8_formats("F8_E5M2");
constexpr BlockFormat mxfp4{"MXFP4", 16, packing_named("MXFP4"), &interleave_nibbles};

/// The scales of one row of blocks, as the packing holds them.
std::vector<std::byte> read_scales(const StoredTensor& stored, std::int64_t row) {
  const auto& [tensor, rows, columns] = *stored.scales;
  const std::int64_t length = stored.shape.back(), block = stored.blocks->packing.block, size = itemsize(tensor.dtype);
  std::vector<std::byte> given(ceil_div(length, columns) * size);
  tensor.bytes.read(row * given.size(), given);
  if (tensor.dtype == uint8) return given;

  std::vector<std::byte> floats(ceil_div(length, block) * sizeof(float));
  for (std::int64_t i = 0; i * block < length; ++i) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &given[i * block / columns * size], size);
    const auto scale = from_bits(bits, tensor.dtype).to<float>();
    std::memcpy(&floats[i * sizeof scale], &scale, sizeof scale);
  }
  return floats;
}

}  // namespace

StoredTensor block_scaled_fp8(std::string_view name, const StoredTensor& codes, const StoredTensor& scales,
                              std::array<std::int64_t, 2> block) {
  const auto [rows, columns] = block;
  if (!is_float8(codes.dtype) || codes.shape.size() < 2 || !(scales.dtype == float32 || is_half(scales.dtype))) {
    fail(ErrorCode::invalid_file, name, " must be matrices of FP8 with scales of float32 or half precision, not ",
         codes.dtype, codes.shape, " with ", scales.dtype);
  }
  const std::int64_t height = codes.shape.end()[-2], length = codes.shape.back();
  const auto is_within = [&](std::int64_t extent) { return columns % extent == 0 || columns >= length; };
  if (rows < 1 || columns < 1 || !is_within(Packing::group)) {
    fail(ErrorCode::unsupported, name, " has blocks of ", rows, " by ", columns,
         ", but their columns must be a multiple of 32, or a whole row");
  }
  const BlockScales given{scales, std::clamp<std::int64_t>(height, 1, rows),
                          std::clamp<std::int64_t>(length, 1, columns)};
  Shape wanted = codes.shape;
  wanted.end()[-2] = ceil_div(height, given.rows);
  wanted.back() = ceil_div(length, given.columns);
  const auto without_ones = [](Shape shape) { return std::erase(shape, 1), shape; };
  if (scales.shape.size() == wanted.size() ? scales.shape != wanted
                                           : without_ones(scales.shape) != without_ones(wanted)) {
    fail(ErrorCode::invalid_file, name, " has shape ", codes.shape, " and blocks of ", rows, " by ", columns,
         ", so its scales must have shape ", wanted, ", not ", scales.shape);
  }
  const auto& formats = codes.dtype == float8_e4m3fn ? e4m3fn_formats : e5m2_formats;
  return {.dtype = float32,
          .shape = codes.shape,
          .bytes = codes.bytes,
          .blocks = &formats[is_within(formats[0].packing.block) ? 0 : 1],
          .scales = std::make_shared<BlockScales>(given)};
}

StoredTensor block_scaled_mxfp4(std::string_view name, const StoredTensor& blocks, const StoredTensor& scales) {
  Shape shape = scales.shape;
  shape.push_back(mxfp4.bytes);
  if (blocks.dtype != uint8 || scales.dtype != uint8 || scales.shape.size() < 2 || blocks.shape != shape) {
    fail(ErrorCode::invalid_file, name, " must have blocks of uint8[..., n, k / 32, 16] and scales of uint8[..., n, ",
         "k / 32], not ", blocks.dtype, blocks.shape, " and ", scales.dtype, scales.shape);
  }
  shape.pop_back();
  shape.back() *= Packing::group;
  return {.dtype = float32,
          .shape = shape,
          .bytes = blocks.bytes,
          .blocks = &mxfp4,
          .scales = std::make_shared<BlockScales>(BlockScales{scales, 1, Packing::group})};
}

void read_block_scaled_rows(const StoredTensor& stored, std::int64_t first, std::span<std::byte> planes) {
  const BlockFormat& format = *stored.blocks;
  const std::int64_t height = stored.shape.end()[-2], length = stored.shape.back(), block_rows = stored.scales->rows;
  const Packing::Row places = format.packing.row(length);
  const std::int64_t rows = std::ssize(planes) / places.end, code_bytes = length * format.packing.bits / 8;
  std::vector<std::byte> codes(rows * code_bytes), scales;
  stored.bytes.read(first * code_bytes, codes);
  std::ranges::fill(planes, std::byte{0});
  for (std::int64_t i = 0; i < rows; ++i) {
    const std::int64_t matrix = (first + i) / height, row = (first + i) % height;
    if (i == 0 || row % block_rows == 0) {
      scales = read_scales(stored, matrix * ceil_div(height, block_rows) + row / block_rows);
    }
    format.repack(&codes[i * code_bytes], length, &planes[i * places.end]);
    std::ranges::copy(scales, &planes[i * places.end + places.scales]);
  }
}

}  // namespace tegula
