#include "llm/layers/step.h"

#include <utility>

#include "llm/layers/pages.h"
#include "tegula/ops.h"
#include "tensor/ops/attention.h"

namespace tegula::llm {
namespace {

constexpr int token_axis = 2;

Tensor count_to(std::int64_t stop, const Tensor& beside) {
  return arange(stop, {.dtype = int32, .device = beside.device()});
}

/// `target` with each sequence's `entries` written from its own offset on.
Tensor write(Tensor target, const Tensor& entries, const Tensor& offsets) {
  for (std::int64_t row = 0; row < entries.shape(0); ++row) {
    const Slice one{row, row + 1};
    target = update_slice(target, slice(entries, 0, one), {row, 0, slice(offsets, 0, one), 0});
  }
  return target;
}

/// The entries at `places` [batch, count], and zeros where there is none.
Tensor pick(const Tensor& entries, const Tensor& places) {
  return take_along_axis(entries, reshape(places, {places.shape(0), 1, places.shape(1), 1}),
                         {.axis = token_axis, .mode = IndexMode::drop});
}

}  // namespace

Step::Step(Batch batch, std::span<const State> states, std::span<Tensor> tensors)
    : batch_(std::move(batch)),
      states_(states),
      tensors_(tensors),
      positions_(expand_dims(batch_.starts, 1) + count_to(width(), batch_.ids)),
      ends_(batch_.starts + (batch_.rows ? TensorLike(batch_.counts) : width())),
      rows_(batch_.rows ? *batch_.rows : where(batch_.counts > 0, count_to(sequences(), batch_.ids), -1)) {
  // One array then serves for both, and one launch makes it.
  batch_.starts = squeeze(slice(positions_, 1, {.stop = 1}), 1);
}

Tensor Step::is_token() const { return count_to(width(), batch_.ids) < expand_dims(batch_.counts, 1); }

bool Step::wraps(const State& state) const {
  return !tensors_.empty() && state.kind == State::Kind::window && batch_.span > state.window;
}

std::optional<Tensor> Step::pages_of(const State& state) const {
  if (state.kind == State::Kind::history) return batch_.pages;
  // A ring is one page.
  return batch_.rows ? std::optional(expand_dims(*batch_.rows, 1)) : std::nullopt;
}

void Step::append(const std::vector<int>& slots, const std::vector<Tensor>& entries) {
  const State& state = states_[slots.front()];
  const std::optional<Tensor> pages = pages_of(state);
  if (!pages) {
    for (std::size_t i = 0; i < slots.size(); ++i) append_to_rows(slots[i], entries[i]);
    return;
  }
  const PageTable table{*pages, batch_.starts, batch_.counts};
  std::vector<Tensor> pools;
  pools.reserve(slots.size());
  for (const int slot : slots) pools.push_back(tensors_[slot]);
  pools = write_pages(pools, entries, table, wraps(state) ? std::optional(state.window) : std::nullopt);
  // Many queries read each key, which repays a copy that they can read in rectangles.
  const std::vector<Tensor> visible = width() == 1 ? pools : gather_pages(pools, table, width(), batch_.span);
  for (std::size_t i = 0; i < slots.size(); ++i) {
    tensors_[slots[i]] = pools[i];
    visible_[slots[i]] = slice(visible[i], token_axis, {.stop = batch_.span});
  }
}

void Step::append_to_rows(int slot, const Tensor& entries) {
  if (tensors_.empty()) {
    visible_[slot] = entries;
    return;
  }
  Tensor& stored = tensors_[slot];
  const std::int64_t window = states_[slot].window;
  if (!wraps(states_[slot])) {
    stored = write(stored, entries, batch_.starts);
    visible_[slot] = slice(stored, token_axis, {.stop = batch_.span});
  } else if (width() == 1) {
    // One token sees the whole ring, and the order of its keys does not matter.
    visible_[slot] = stored = write(stored, entries, remainder(batch_.starts, window));
  } else {
    // The first tokens need what the last would overwrite. So the ring is unrolled, extended, and rolled up again.
    const Tensor kept = minimum(batch_.starts, window), first = expand_dims(batch_.starts - kept, 1);
    const Tensor unrolled = pick(stored, remainder(first + count_to(window + width(), entries), window));
    visible_[slot] = write(unrolled, entries, kept);
    const Tensor last = expand_dims(batch_.starts + batch_.counts - 1, 1);
    stored = pick(visible_[slot], last - remainder(last - count_to(window, entries), window) - first);
  }
}

Tensor Step::attend(const Tensor& queries, int keys, int values, AttentionOptions options,
                    std::optional<std::int64_t> value_size) const {
  const State& state = states_[keys];
  options.causal = true;
  if (state.window > 0) options.window.left = state.window - 1;
  if (wraps(state)) {
    options.key_length = width() == 1 ? minimum(ends_, state.window) : minimum(batch_.starts, state.window) + width();
  } else if (!tensors_.empty()) {
    options.key_length = ends_;
  }
  const Tensor &k = visible_.at(keys), v = slice(visible_.at(values), -1, {.stop = value_size});
  const std::optional<Tensor> pages = width() == 1 ? pages_of(state) : std::nullopt;
  return pages ? tensor::paged_attention(queries, k, v, *pages, options) : attention(queries, k, v, options);
}

Tensor& Step::recurrent(int slot) {
  if (!tensors_.empty()) return tensors_[slot];
  const State& state = states_[slot];
  const Tensor start = zeros(state.shape_for(sequences(), 0), {.dtype = state.dtype, .device = batch_.ids.device()});
  return unkept_.try_emplace(slot, start).first->second;
}

}  // namespace tegula::llm
