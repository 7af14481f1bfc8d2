// Quantised weights whose scales are a tensor of their own, as safetensors checkpoints have them. Each function gives
// one `StoredTensor` for the two, which `to_planes` keeps packed and `to_tensor` unpacks. `name` is for errors.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "formats/stored_tensor.h"

namespace tegula {

struct BlockScales {
  StoredTensor tensor;
  std::int64_t rows, columns;  ///< Of the weights that one scale serves.
};

/// `codes` are FP8 [..., n, k], and `scales` (often called `weight_scale_inv`) multiply each `block` of rows and
/// columns, of which the last may be cut short. A block's columns are a multiple of 32, or a whole row; so {1, k} has a
/// scale for each row, and {n, k} one for each matrix.
StoredTensor block_scaled_fp8(std::string_view name, const StoredTensor& codes, const StoredTensor& scales,
                              std::array<std::int64_t, 2> block);

/// Weights [..., k] from gpt-oss's `_blocks`, uint8 [..., k / 32, 16], and `_scales`, uint8 [..., k / 32].
StoredTensor block_scaled_mxfp4(std::string_view name, const StoredTensor& blocks, const StoredTensor& scales);

/// Fills `planes` with whole rows of such a tensor, from row `first` on.
void read_block_scaled_rows(const StoredTensor& stored, std::int64_t first, std::span<std::byte> planes);

}  // namespace tegula
