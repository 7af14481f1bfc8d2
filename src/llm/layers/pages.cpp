#include "llm/layers/pages.h"

#include <algorithm>

#include "core/extent.h"
#include "tegula/launch.h"

namespace tegula::llm {
namespace {

using lang::Tile;
using lang::View;
using Parameters = std::vector<KernelParameter>;

/// A kernel's first arguments are the table's, and pairs of a source and a destination follow.
constexpr std::size_t first_pair = 3;

/// One sequence of a `PageTable`, within a kernel.
struct Place {
  Place(const Parameters& parameters, const Tile& sequence)
      : pages(std::get<View>(parameters[0])[sequence]),
        start(load(std::get<View>(parameters[1]), {sequence})),
        count(load(std::get<View>(parameters[2]), {sequence})) {}

  View pages;
  Tile start, count;
};

}  // namespace

std::vector<Tensor> write_pages(const std::vector<Tensor>& pools, const std::vector<Tensor>& entries,
                                const PageTable& table, std::optional<std::int64_t> period) {
  const Shape& shape = entries.front().shape();
  const std::int64_t fitting = entries.front().device().target().tile_elements() / ceil_pow2(shape[3]);
  const std::int64_t heads = std::clamp<std::int64_t>(fitting, 1, ceil_pow2(shape[1]));
  const auto kernel = [&](const Parameters& parameters) {
    const Tile token = lang::block_id(0), head = lang::block_id(1) * heads, sequence = lang::block_id(2);
    const Place place(parameters, sequence);
    const Tile position = period ? (place.start + token) % *period : place.start + token;
    const Tile page_tokens = std::get<View>(parameters.back()).shape(2);
    const Tile page = where(token < place.count, load(place.pages, {position / page_tokens}), -1);
    for (std::size_t i = first_pair; i < parameters.size(); i += 2) {
      const Tile values = load(std::get<View>(parameters[i]), {sequence, head, token, 0}, {heads, 1, shape[3]});
      store(std::get<View>(parameters[i + 1]), {page, head, position % page_tokens, 0}, values);
    }
  };
  std::vector<KernelArgument> arguments{table.pages, table.starts, table.counts};
  for (std::size_t i = 0; i < pools.size(); ++i) arguments.insert(arguments.end(), {entries[i], inout(pools[i])});
  return launch_kernel(kernel, {shape[2], ceil_div(shape[1], heads), shape[0]}, arguments, {.name = "write_pages"});
}

std::vector<Tensor> gather_pages(const std::vector<Tensor>& pools, const PageTable& table, std::int64_t width,
                                 std::int64_t span) {
  const Shape shape{table.pages.shape(0), pools.front().shape(1), span, pools.front().shape(3)};
  const Shape tile{smallest_page, std::min<std::int64_t>(ceil_pow2(shape[3]), 128)};
  const auto kernel = [&](const Parameters& parameters) {
    const Tile first = lang::block_id(0) * tile[0], head = lang::block_id(1), sequence = lang::block_id(2);
    const Place place(parameters, sequence);
    lang::if_(first < place.start + std::get<Tile>(parameters.back()), [&] {
      const Tile is_token = first + lang::iota({tile[0], 1}, 0) < place.start + place.count;
      for (std::size_t i = first_pair; i + 1 < parameters.size(); i += 2) {
        const View& pool = std::get<View>(parameters[i]);
        const Tile page = load(place.pages, {first / pool.shape(2)});
        for (const Tile& column : lang::range(0, pool.shape(3), tile[1])) {
          store(std::get<View>(parameters[i + 1]), {sequence, head, first, column},
                load(pool, {page, head, first % pool.shape(2), column}, tile, {.mask = is_token}));
        }
      }
    });
  };
  std::vector<KernelArgument> arguments{table.pages, table.starts, table.counts};
  for (const Tensor& pool : pools) arguments.insert(arguments.end(), {pool, out(shape, pool.dtype())});
  arguments.emplace_back(Scalar(width));
  return launch_kernel(kernel, {ceil_div(span, tile[0]), shape[1], shape[0]}, arguments, {.name = "gather_pages"});
}

}  // namespace tegula::llm
