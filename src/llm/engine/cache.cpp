#include "llm/engine/cache.h"

#include <algorithm>
#include <utility>

#include "core/extent.h"
#include "device/memory_pool.h"
#include "llm/engine/in_place.h"
#include "llm/layers/pages.h"
#include "tegula/ops.h"

namespace tegula::llm {
namespace {

/// The span of the first steps, which is also the room that one sequence has before the cache first grows.
constexpr std::int64_t first_span = 1024;
/// The room that several have. Each time that the cache grows, the programs are traced again.
constexpr std::int64_t first_pool_tokens = 4 * first_span;
constexpr std::int64_t max_snapshots = 16;

bool has_rows(const State& state) { return state.kind != State::Kind::history; }

Tensor as_index(std::int32_t row, const Device& device) { return asarray(std::vector{row}, {1}, {.device = device}); }

Tensor with_row(const Tensor& rows, const Tensor& one, const Tensor& row) {
  std::vector<TensorLike> offsets(rows.ndim(), 0);
  offsets.front() = row;
  return update_slice(rows, one, offsets);
}

}  // namespace

Cache::Cache(const Decoder& decoder, JitCache programs, const CacheLimits& limits)
    : decoder_(&decoder),
      programs_(std::move(programs)),
      limits_(limits),
      chunking_(decoder.device.target(), decoder.dtype, {.has_experts = decoder.has_experts, .is_shared = is_paged()}),
      page_tokens_(std::min(chunking_.narrowest(), 2 * smallest_page)),
      states_(decoder.states),
      tensors_(states_.size()),
      pool_(page_tokens_, std::min(2 * limits.sequences, max_snapshots)) {
  for (State& state : states_) {
    if (state.kind == State::Kind::window && state.window >= limits.context) state.kind = State::Kind::history;
  }
}

std::int64_t Cache::span_for(std::int64_t length) const {
  return std::min(std::max(first_span, ceil_pow2(length)), limits_.context);
}

Shape Cache::shape_of(const State& state, const Size& size) const {
  if (has_rows(state)) return state.shape_for(size.rows, size.span);
  if (is_paged()) return state.shape_for(size.pages, page_tokens_);
  return state.shape_for(1, std::min(size.pages * page_tokens_, limits_.context));
}

std::int64_t Cache::nbytes(const Size& size) const {
  std::int64_t bytes = 0;
  for (const State& state : states_) bytes += element_count(shape_of(state, size)) * itemsize(state.dtype);
  return bytes;
}

std::int64_t Cache::nbytes() const {
  std::int64_t bytes = nbytes(size_);
  for (const Snapshot* snapshot : pool_.snapshots()) {
    for (const Tensor& tensor : *snapshot) bytes += tensor.nbytes();
  }
  return bytes;
}

std::optional<bool> Cache::fits(const Size& size) const {
  std::int64_t largest = 0;
  for (const State& state : states_) {
    largest = std::max(largest, element_count(shape_of(state, size)) * itemsize(state.dtype));
  }
  if (largest > decoder_->device.target().max_buffer_bytes) return false;
  const std::optional<std::int64_t> available = decoder_->device.pool().available();
  if (!available) return {};
  return nbytes(size) - nbytes(size_) + largest <= *available / 4 * 3;
}

void Cache::resize(const Size& size) {
  for (std::size_t slot = 0; slot < states_.size(); ++slot) {
    enlarge(tensors_[slot], shape_of(states_[slot], size), {states_[slot].dtype, decoder_->device});
  }
  pool_.grow(size.pages);
  size_ = size;
}

void Cache::preallocate() {
  if (!limits_.tokens || size_.pages > 0) return;
  resize({ceil_div(*limits_.tokens, page_tokens_), 1, is_paged() ? span_for(1) : limits_.context});
}

std::int64_t Cache::pages_for(std::int64_t wanted, bool is_alone) const {
  if (wanted <= 0 || limits_.tokens) return size_.pages;
  const auto pages_fit = [&](std::int64_t pages) { return fits({pages, size_.rows, size_.span}); };
  const std::int64_t most = limits_.sequences * ceil_div(limits_.context, page_tokens_);
  const std::int64_t first = (is_paged() ? first_pool_tokens : first_span) / page_tokens_;
  const std::int64_t usual = std::min(std::max(first, ceil_pow2(size_.pages + wanted)), most);
  if (!is_paged()) return usual;

  // Prefixes are worth as much memory as the weights take.
  const std::int64_t least = size_.pages + wanted - pool_.idle_pages();
  if (least <= size_.pages) {
    return nbytes({usual}) <= decoder_->nbytes && pages_fit(usual).value_or(false) ? usual : size_.pages;
  }
  for (std::int64_t more = usual - size_.pages; more > size_.pages / 8 && size_.pages + more >= least; more /= 2) {
    if (pages_fit(size_.pages + more).value_or(true)) return size_.pages + more;
  }
  return is_alone ? least : size_.pages;
}

bool Cache::make_room(Lease& lease, std::int64_t length, std::int64_t spare) {
  const bool is_alone = rows_.size() == 1;
  const std::int64_t rows = std::min(ceil_pow2(lease.row + 1), limits_.sequences);
  const std::int64_t pages = ceil_div(length, page_tokens_);
  const std::int64_t wanted = pages - std::ssize(lease.pages.pages()) + spare - pool_.empty_pages();
  const Size size{pages_for(wanted, is_alone), std::max(size_.rows, rows), std::max(size_.span, span_for(length))};
  if (wanted > pool_.idle_pages() + size.pages - size_.pages) return false;
  if (size != size_) {
    if (!is_alone && nbytes(size) > nbytes(size_) && !fits(size).value_or(true)) return false;
    resize(size);
  }
  pool_.extend(lease.pages, pages);
  reached_ = std::max(reached_, length);
  return true;
}

bool Cache::can_rewind(std::int64_t length) const {
  // Among several sequences, a row does not stay with its text.
  return std::ranges::all_of(
      states_, [&](const State& state) { return is_paged() ? !has_rows(state) : state.can_rewind(length); });
}

std::optional<Cache::Lease> Cache::admit(std::span<const TokenId> text) {
  preallocate();
  const std::int64_t length = std::ssize(text), others = std::ssize(rows_);
  Lease lease{.length = length, .chunks = chunking_.cut(length), .is_long = decoder_->is_long(length)};
  const bool needs_snapshot = !can_rewind(reached_);
  PagePool::Match match = pool_.acquire(text, lease.chunks, lease.is_long, needs_snapshot);
  lease.pages = std::move(match.lease);
  lease.next_chunk = lease.pages.chunks();
  // Only a lone sequence finds a part of a chunk where it needs it. That chunk runs whole all the same.
  const std::int64_t first = lease.chunks[lease.next_chunk].first;
  lease.cached_tokens = std::min(first + (is_paged() ? 0 : match.further_tokens), length - 1);
  if (!is_paged()) pool_.evict_idle();

  while (!rows_.insert(lease.row).second) ++lease.row;
  reached_ = 0;
  if (!make_room(lease, length, others)) {
    release(lease);
    return {};
  }
  if (needs_snapshot) restore(lease.row, pool_.find_snapshot(lease.pages, lease.next_chunk));

  if (!can_rewind(length)) {
    // A later prompt most likely goes on from the last chunk, or if it is cut otherwise, from the last of the widest.
    // Or it parts from this one where this one parts from an earlier one.
    lease.snapshots = {lease.chunks.size() - 1, static_cast<std::size_t>((length - 1) / chunking_.widest())};
    if (is_paged()) lease.snapshots.insert(match.known_chunks);
    for (const std::size_t chunk : lease.snapshots) {
      if (chunk < lease.next_chunk) pool_.find_snapshot(lease.pages, chunk);
    }
  }
  return lease;
}

void Cache::release(Lease& lease) {
  pool_.release(lease.pages);
  rows_.erase(lease.row);
}

void Cache::begin_chunk(const Lease& lease) {
  const std::size_t chunk = lease.next_chunk;
  if (chunk == 0 || !lease.snapshots.contains(chunk) || pool_.find_snapshot(lease.pages, chunk) != nullptr) return;
  const std::vector<Tensor*> stored = row_tensors();
  Tensor row = as_index(lease.row, decoder_->device);
  Snapshot snapshot(stored.size());
  Update save{.inputs = stored, .key = "save", .work = [&] {
                for (std::size_t i = 0; i < stored.size(); ++i)
                  snapshot[i] = take(*stored[i], row, {0, IndexMode::drop});
              }};
  save.inputs.push_back(&row);
  for (Tensor& tensor : snapshot) save.outputs.push_back(&tensor);
  save.run(programs_);
  pool_.add_snapshot(lease.pages, std::move(snapshot));
}

void Cache::end_chunk(Lease& lease, std::span<const TokenId> text) {
  const auto [first, width] = lease.chunks[lease.next_chunk++];
  const std::int64_t count = std::min(width, lease.length - first);
  if (count == width || !is_paged()) pool_.share(lease.pages, width, text.subspan(first, count));
}

std::vector<Tensor*> Cache::row_tensors() {
  std::vector<Tensor*> found;
  for (std::size_t slot = 0; slot < states_.size(); ++slot) {
    if (has_rows(states_[slot])) found.push_back(&tensors_[slot]);
  }
  return found;
}

void Cache::restore(std::int32_t row, const Snapshot* snapshot) {
  const std::vector<Tensor*> stored = row_tensors();
  Tensor index = as_index(row, decoder_->device);
  Snapshot saved = snapshot != nullptr ? *snapshot : Snapshot(stored.size());
  Update load{.inputs = {&index}, .outputs = stored, .key = "restore", .work = [&] {
                for (std::size_t i = 0; i < stored.size(); ++i) {
                  const Tensor one = saved[i].has_value() ? saved[i] : zeros_like(slice(*stored[i], 0, {.stop = 1}));
                  *stored[i] = with_row(*stored[i], one, index);
                }
              }};
  for (Tensor& tensor : saved) load.inputs.push_back(&tensor);
  load.run(programs_);
}

std::vector<Tensor> Cache::take_row(const Tensor& row) const {
  std::vector<Tensor> taken = tensors_;
  for (std::size_t slot = 0; slot < states_.size(); ++slot) {
    if (has_rows(states_[slot])) taken[slot] = take(taken[slot], row, {0, IndexMode::drop});
  }
  return taken;
}

void Cache::put_row(const std::vector<Tensor>& taken, const Tensor& row) {
  for (std::size_t slot = 0; slot < states_.size(); ++slot) {
    tensors_[slot] = has_rows(states_[slot]) ? with_row(tensors_[slot], taken[slot], row) : taken[slot];
  }
}

}  // namespace tegula::llm
