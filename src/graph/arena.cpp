#include "graph/arena.h"

#include <algorithm>
#include <map>
#include <optional>

#include "core/extent.h"

namespace tegula::graph {
namespace {

std::int64_t padded(std::int64_t bytes) { return round_up(std::max<std::int64_t>(bytes, 1), 256); }

/// A buffer that grows as needed.
class Heap {
 public:
  struct Offer {
    std::int64_t offset = 0;
    std::int64_t growth = 0;
  };

  std::int64_t size() const { return size_; }

  /// The smallest gap that fits, or else the end.
  Offer offer(std::int64_t bytes) const {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
    }
    if (best != gaps_.end()) return {best->first, 0};
    const bool ends_free = !gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_;
    const std::int64_t offset = ends_free ? gaps_.rbegin()->first : size_;
    return {offset, offset + bytes - size_};
  }

  void take(const Offer& offer, std::int64_t bytes) {
    size_ += offer.growth;
    const auto gap = gaps_.extract(offer.offset);
    if (gap && gap.mapped() > bytes) gaps_[offer.offset + bytes] = gap.mapped() - bytes;
  }

  void release(std::int64_t offset, std::int64_t bytes) {
    if (const auto after = gaps_.extract(offset + bytes)) bytes += after.mapped();
    const auto next = gaps_.lower_bound(offset);
    if (next != gaps_.begin() && std::prev(next)->first + std::prev(next)->second == offset) {
      std::prev(next)->second += bytes;
    } else {
      gaps_[offset] = bytes;
    }
  }

 private:
  std::int64_t size_ = 0;
  std::map<std::int64_t, std::int64_t> gaps_;  // Their bytes, by offset.
};

}  // namespace

Arena plan_arena(std::span<const Tenant> tenants, std::int64_t max_buffer_bytes) {
  Arena arena{.places = std::vector<Place>(tenants.size())};
  std::vector<Heap> heaps;
  std::multimap<int, std::size_t> living;  // By last step.
  for (std::size_t number = 0; number < tenants.size(); ++number) {
    const Tenant& tenant = tenants[number];
    while (!living.empty() && living.begin()->first < tenant.first) {
      const std::size_t dead = living.extract(living.begin()).mapped();
      heaps[arena.places[dead].buffer].release(arena.places[dead].offset, padded(tenants[dead].bytes));
    }

    const std::int64_t bytes = padded(tenant.bytes);
    int chosen = static_cast<int>(heaps.size());
    std::optional<Heap::Offer> best;
    for (int buffer = 0; buffer < std::ssize(heaps); ++buffer) {
      if (std::ranges::any_of(tenant.rivals, [&](int rival) { return arena.places[rival].buffer == buffer; })) continue;
      const Heap::Offer offer = heaps[buffer].offer(bytes);
      if (offer.offset + bytes > max_buffer_bytes || (best && best->growth <= offer.growth)) continue;
      best = offer;
      chosen = buffer;
    }
    if (!best) heaps.emplace_back();
    const Heap::Offer offer = best.value_or(Heap::Offer{0, bytes});
    heaps[chosen].take(offer, bytes);
    arena.places[number] = {chosen, offer.offset};
    living.emplace(tenant.last, number);
  }
  for (const Heap& heap : heaps) arena.buffer_bytes.push_back(heap.size());
  return arena;
}

}  // namespace tegula::graph
