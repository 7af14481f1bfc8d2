// Moves the entries of tokens, such as keys and values, into and out of pools [pages, heads, tokens of a page, size].
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tegula/tensor.h"

namespace tegula::llm {

/// A page of a history holds a multiple of this many tokens.
inline constexpr std::int64_t smallest_page = 32;

/// Where the new tokens of some sequences belong. All three are int32.
struct PageTable {
  Tensor pages;           ///< [batch, pages of a sequence]
  Tensor starts, counts;  ///< As in `Batch`.
};

/// `pools`, which have one shape, each with its `entries` [batch, heads, width, size] but for their padding. In a
/// ring, positions repeat after `period`.
std::vector<Tensor> write_pages(const std::vector<Tensor>& pools, const std::vector<Tensor>& entries,
                                const PageTable& table, std::optional<std::int64_t> period = {});

/// From each pool, the entries of each sequence side by side: [batch, heads, span, size]. They end with those of a
/// step of `width`, whose padding is zeros, and what follows is unspecified.
std::vector<Tensor> gather_pages(const std::vector<Tensor>& pools, const PageTable& table, std::int64_t width,
                                 std::int64_t span);

}  // namespace tegula::llm
