// Such a product lasts only microseconds, and unpacking keeps the threads nearly as busy as reading keeps the memory.
// So it matters how well its steps fit k, and what a block does before its first step and after its last.
#include "kernels/schedule/row_product.h"

#include <algorithm>
#include <cmath>

#include "core/bits.h"
#include "core/extent.h"
#include "kernels/schedule/cost.h"
#include "lang/dequantization.h"

namespace tegula::kernels {
namespace {

// These are fitted to timings on a Hopper card. A cost counts the instructions that a thread could issue in its time.
/// For each weight.
constexpr double plain_cost = 1.8, pair_cost = 3.4, float4_pair_cost = 4.6, single_cost = 6, table_cost = 6.9;
/// For each element of the row that a thread takes, and for each that it computes.
constexpr double element_cost = 1.5, prologue_cost = 14;
/// A prologue costs so much more where no copy brings the weights meanwhile.
constexpr double exposed_prologue = 4;
/// For a step, for one that is fetched before the first, and for a block's start and end. Plain weights take half.
constexpr double step_cost = 60, stage_cost = 60, block_cost = 100;
/// The share of a compute unit's instructions that one subgroup can issue.
constexpr double lone_share = 0.25;
constexpr double memory_latency = 4.5e-7, memory_efficiency = 0.93;
/// The waits for memory in a step that loads its codes and then its scales, and in one that has fetched a step ahead.
constexpr double waits_for_packed = 1.75, waits_for_ring = 0.4;
/// Of a small launch between two others, the rest is hidden by the next one's early start.
constexpr double exposed_launch = 0.75;
constexpr std::int64_t most_resident_blocks = 32;

bool multiplies_pairs(const ProductSizes& sizes, const Packing& packing, const Target& target) {
  const MatrixInstruction* mma = ir::row_product_instruction(target.matrix_instructions, sizes.dtype);
  if (mma == nullptr) return false;
  return packing.codes == Packing::Codes::e2m1 ? mma->has_matrix_loads
                                               : packing.codes == Packing::Codes::integers && packing.bits < 8;
}

class Candidates {
 public:
  Candidates(const ProductSizes& sizes, const std::optional<Packing>& packing, const Target& target)
      : sizes_(sizes),
        packing_(packing),
        target_(target),
        vector_(packing ? 8 * 16 / packing->low_bits() : std::min(16 / itemsize(sizes.right.value_or(sizes.dtype)), 8)),
        weight_bytes_(packing ? static_cast<double>(packing->row(packing->block * 16).end) / (packing->block * 16)
                              : itemsize(sizes.right.value_or(sizes.dtype))) {}

  std::vector<RankedBlocking> all() && {
    for (int threads = target_.lanes; threads <= target_.block_threads; threads *= 2) {
      if (!packing_) {
        add_plain(threads);
      } else if (multiplies_pairs(sizes_, *packing_, target_)) {
        // The matrix unit wants four rows to a subgroup, and two of each product to a thread.
        const double cost = packing_->codes == Packing::Codes::e2m1 ? float4_pair_cost : pair_cost;
        for (std::int64_t rows = 2; rows * sizes_.products <= 8; rows *= 2) add(cost, threads, threads / 4, rows);
      } else {
        const bool has_table = packing_->codes == Packing::Codes::nonlinear || packing_->codes == Packing::Codes::e2m1;
        for (int along = threads; 4 * along >= threads; along /= 2)
          add(has_table ? table_cost : single_cost, threads, along, std::max<std::int64_t>(4 / sizes_.products, 1));
      }
    }
    std::ranges::stable_sort(found_, {}, &RankedBlocking::seconds);
    return std::move(found_);
  }

 private:
  // Blocks that are soon done share the memory's time out evenly, unless each repeats a prologue.
  void add_plain(int threads) {
    if (2 * threads < target_.block_threads && threads * vector_ < sizes_.k) return;
    const std::int64_t rows = sizes_.has_prologue ? 2 : ceil_div(2, sizes_.products);
    for (const int vectors : {1, 2}) add(plain_cost, threads, threads, rows, vectors);
    if (sizes_.has_prologue && sizes_.products == 1) add(plain_cost, threads, threads, 4);
  }

  /// So many threads lie `along` a row, and each takes so many `vectors` of so many `rows` of each product.
  void add(double weight_cost, int threads, int along, std::int64_t rows, std::int64_t vectors = 1) {
    const std::int64_t n = threads / along * rows, k = along * vectors * vector_;
    const std::int64_t steps = std::max<std::int64_t>(ceil_div(sizes_.k, k), 1);
    const std::int64_t loads = rows * sizes_.products * vectors;
    // Unless one step has the whole row, a norm first passes over it.
    const double computed = sizes_.has_prologue ? static_cast<double>(k) / threads * (steps > 1 ? 2 : 1) : 0;
    const double exposure = target_.async_copy ? 1 : exposed_prologue;
    const double step = weight_cost * static_cast<double>(loads * vector_) +
                        element_cost * static_cast<double>(vectors * vector_) + exposure * prologue_cost * computed;
    const std::int64_t most_stages = packing_ && target_.async_copy ? std::min<std::int64_t>(steps, 3) : 1;
    for (int stages = 1; stages <= most_stages; ++stages) {
      const ProductBlocking tile{1, n, k, {.threads = threads, .stages = stages > 1 ? stages : 0}};
      const Work work{.blocks = sizes_.batch * sizes_.m * ceil_div(sizes_.n, n),
                      .steps = steps,
                      .threads = threads,
                      .registers = static_cast<int>(packing_ ? 48 + 8 * loads : 24 + 4 * loads),
                      .shared_bytes = stages > 1 ? stages * stage_bytes(tile) : 0,
                      .steps_ahead = stages - 1.0};
      if (resident_blocks(work, target_) > 0) found_.push_back({tile, seconds(work, step)});
    }
  }

  std::int64_t stage_bytes(const ProductBlocking& tile) const {
    const double weights = static_cast<double>(tile.n * tile.k * sizes_.products) * weight_bytes_;
    return static_cast<std::int64_t>(weights) + tile.k * itemsize(sizes_.dtype) * (sizes_.has_prologue ? 3 : 1);
  }

  /// How often a block waits for memory.
  double waits(const Work& work) const {
    const auto steps = static_cast<double>(work.steps);
    double prologue = 0;
    if (sizes_.has_prologue) prologue = work.steps > 1 ? 1 + steps : 0.5;
    if (work.steps_ahead > 0) return prologue + 1 + (steps - 1) * waits_for_ring / work.steps_ahead;
    return prologue + steps * (packing_ ? waits_for_packed : 1);
  }

  /// With `step` as the cost of the elements that a thread takes in each.
  double seconds(const Work& work, double step) const {
    const Rates& rates = target_.rates;
    const auto turns = static_cast<double>(ceil_div(work.blocks, target_.compute_units));
    const auto together = static_cast<double>(std::min(resident_blocks(work, target_), most_resident_blocks));
    const auto steps = static_cast<double>(work.steps);
    const double overhead = steps * step_cost + work.steps_ahead * stage_cost + block_cost;
    // A multiply-add is one instruction and two operations.
    const double thread_seconds =
        (steps * step + overhead / (packing_ ? 1 : 2)) * 2 * target_.compute_units / rates.flops;
    const double issuing = turns * work.threads * thread_seconds;
    const double alone = waits(work) * memory_latency + target_.lanes * thread_seconds / lone_share;
    const double bytes = static_cast<double>(sizes_.batch * sizes_.n * sizes_.k * sizes_.products) * weight_bytes_;
    return rates.launch_seconds +
           std::hypot(issuing, std::max(turns / together, 1.0) * alone, bytes / rates.bandwidth / memory_efficiency);
  }

  const ProductSizes& sizes_;
  const std::optional<Packing>& packing_;
  const Target& target_;
  std::int64_t vector_;  // How many weights a thread loads at once.
  double weight_bytes_;
  std::vector<RankedBlocking> found_;
};

}  // namespace

bool ranks_rows(const ProductSizes& sizes, const std::optional<Packing>& packing, const Target& target) {
  if (packing) return target.async_copy || multiplies_pairs(sizes, *packing, target);
  return target.async_copy && sizes.m == 1 && sizes.k_is_contiguous && sizes.aligned;
}

bool repays_prologue(ProductSizes sizes, const std::optional<Packing>& packing, const Target& target) {
  if (!ranks_rows(sizes, packing, target)) {
    // Packed weights take so few bytes that beyond this, repeating the maths outweighs a launch.
    return !packing || sizes.batch * sizes.m * sizes.n * sizes.k * sizes.products <= 1 << 25;
  }
  const auto seconds = [&](bool has_prologue) {
    sizes.has_prologue = has_prologue;
    return rank_row_blockings(sizes, packing, target).front().seconds;
  };
  return seconds(true) < seconds(false) + exposed_launch * target.rates.launch_seconds;
}

std::vector<RankedBlocking> rank_row_blockings(const ProductSizes& sizes, const std::optional<Packing>& packing,
                                               const Target& target) {
  return Candidates(sizes, packing, target).all();
}

}  // namespace tegula::kernels
