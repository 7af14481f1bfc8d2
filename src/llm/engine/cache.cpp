#include "llm/engine/cache.h"

#include <algorithm>
#include <set>
#include <utility>

#include "tegula/ops.h"

namespace tegula::llm {

Cache::Cache(std::span<const State> states, const Device& device, std::int64_t batch)
    : states_(states), device_(device), batch_(batch), tensors_(states.size()) {}

std::int64_t Cache::nbytes() const {
  std::set<const void*> counted;
  std::int64_t bytes = 0;
  const auto count = [&](const std::vector<Tensor>& tensors) {
    for (const Tensor& tensor : tensors) {
      if (tensor.has_value() && counted.insert(tensor.node().get()).second) bytes += tensor.nbytes();
    }
  };
  count(tensors_);
  for (const auto& [length, tensors] : snapshots_) count(tensors);
  return bytes;
}

void Cache::reserve(std::int64_t capacity) {
  capacity = std::max(capacity, capacity_);
  for (std::size_t slot = 0; slot < states_.size(); ++slot) {
    Tensor& tensor = tensors_[slot];
    const Shape shape = states_[slot].shape_for(batch_, capacity);
    if (tensor.has_value() && tensor.shape() == shape) continue;
    Tensor larger = zeros(shape, {.dtype = states_[slot].dtype, .device = device_});
    if (tensor.has_value()) larger = update_slice(larger, tensor, {0, 0, 0, 0});
    tensor = contiguous(std::exchange(larger, {}));
    // One at a time, so that the two caches are never both whole.
    eval({tensor});
  }
  capacity_ = capacity;
}

void Cache::clear() { *this = Cache(states_, device_, batch_); }

bool Cache::can_rewind(std::int64_t length) const {
  return std::ranges::all_of(states_, [&](const State& state) { return state.can_rewind(length); });
}

void Cache::save(std::int64_t length) {
  std::vector<Tensor>& snapshot = snapshots_[length] = tensors_;
  for (std::size_t slot = 0; slot < states_.size(); ++slot) {
    if (states_[slot].kind == State::Kind::history) snapshot[slot] = {};
  }
}

void Cache::keep_only(std::span<const std::int64_t> lengths) {
  std::erase_if(snapshots_, [&](const auto& snapshot) { return std::ranges::count(lengths, snapshot.first) == 0; });
}

std::int64_t Cache::rewind(std::int64_t length, std::int64_t wanted) {
  snapshots_.erase(snapshots_.upper_bound(wanted), snapshots_.end());
  if (length == wanted || can_rewind(length)) return wanted;
  for (std::size_t slot = 0; slot < states_.size(); ++slot) {
    if (states_[slot].kind == State::Kind::history) continue;
    tensors_[slot] = snapshots_.empty() ? Tensor() : snapshots_.rbegin()->second[slot];
  }
  return snapshots_.empty() ? 0 : snapshots_.rbegin()->first;
}

}  // namespace tegula::llm
