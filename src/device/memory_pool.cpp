#include "device/memory_pool.h"

#include <algorithm>
#include <list>
#include <map>
#include <mutex>
#include <set>

#include "core/extent.h"
#include "core/text.h"
#include "device/memory_gauge.h"

namespace tegula::backend {
namespace {

constexpr std::int64_t alignment = 256;
constexpr std::int64_t large_bytes = std::int64_t{1} << 20;
constexpr std::int64_t absurd_bytes = std::int64_t{1} << 60;

struct Block {
  std::shared_ptr<Buffer> buffer;
  std::int64_t size = 0;
};

}  // namespace

class MemoryPool::State {
 public:
  State(std::shared_ptr<Device> device, IdleLimits limits) : device_(std::move(device)), limits_(limits) {}

  Block take(std::int64_t bytes) {
    const std::int64_t size = size_for(bytes);
    const std::scoped_lock lock(mutex_);
    // The latest block of the size is the likeliest to be in a cache, and to be where a recording expects it.
    const auto [first, last] = idle_by_size_.equal_range(size);
    return first == last ? grow(size) : remove_idle(std::prev(last));
  }

  void put_back(Block block) {
    const std::scoped_lock lock(mutex_);
    const std::int64_t size = block.size;
    if (size > resting_limit()) {
      usage_.current -= size;
      return;
    }
    idle_by_size_.emplace(size, idle_.insert(idle_.end(), std::move(block)));
    idle_bytes_ += size;
    trim(resting_limit());
  }

  void add_wish(std::int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    wishes_.insert(bytes);
  }

  void drop_wish(std::int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    wishes_.erase(wishes_.find(bytes));
    trim(resting_limit());
  }

  MemoryUsage usage() const {
    const std::scoped_lock lock(mutex_);
    return usage_;
  }

  std::optional<std::int64_t> available() const {
    const std::scoped_lock lock(mutex_);
    std::optional<std::int64_t> bytes;
    if (const auto* gauge = dynamic_cast<const MemoryGauge*>(device_.get())) {
      bytes = gauge->free_bytes(usage_.current) + idle_bytes_;
    }
    const std::int64_t limit = device_->identity().options.memory_limit;
    if (limit == 0) return bytes;
    return std::min(bytes.value_or(limit), limit - usage_.current + idle_bytes_);
  }

 private:
  using Index = std::multimap<std::int64_t, std::list<Block>::iterator>;

  std::int64_t resting_limit() const { return limits_.resting + (wishes_.empty() ? 0 : *wishes_.rbegin()); }

  std::int64_t size_for(std::int64_t bytes) const {
    const Device::Identity& identity = device_->identity();
    const std::int64_t largest = std::min(identity.target.max_buffer_bytes, absurd_bytes);
    require(bytes >= 0, identity.name, ": cannot allocate ", bytes, " bytes");
    if (bytes > largest) {
      fail(ErrorCode::out_of_memory, identity.name, ": ", bytes, " bytes do not fit in a buffer of at most ", largest);
    }
    return std::min(block_size(bytes), largest);
  }

  Block grow(std::int64_t size) {
    const Device::Identity& identity = device_->identity();
    if (const std::int64_t limit = identity.options.memory_limit; limit > 0) {
      const std::int64_t in_use = usage_.current - idle_bytes_;
      if (in_use + size > limit) {
        fail(ErrorCode::out_of_memory, identity.name, ": ", size, " more bytes, with ", in_use,
             " in use, would pass the memory limit of ", limit);
      }
      trim(limit - in_use - size);
    }
    trim(limits_.growing);

    Block block{.size = size};
    try {
      block.buffer = device_->allocate(size);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::out_of_memory || idle_.empty()) throw;
      trim(0);
      block.buffer = device_->allocate(size);
    }
    usage_.current += size;
    usage_.peak = std::max(usage_.peak, usage_.current);
    return block;
  }

  Block remove_idle(Index::iterator entry) {
    Block block = std::move(*entry->second);
    idle_.erase(entry->second);
    idle_by_size_.erase(entry);
    idle_bytes_ -= block.size;
    return block;
  }

  // The oldest block is also the first of its size.
  void trim(std::int64_t bytes) {
    while (idle_bytes_ > bytes) usage_.current -= remove_idle(idle_by_size_.lower_bound(idle_.front().size)).size;
  }

  std::shared_ptr<Device> device_;
  IdleLimits limits_;
  mutable std::mutex mutex_;
  std::list<Block> idle_;  // The oldest first.
  Index idle_by_size_;
  std::int64_t idle_bytes_ = 0;
  std::multiset<std::int64_t> wishes_;
  MemoryUsage usage_;
};

MemoryPool::MemoryPool(std::shared_ptr<Device> device, IdleLimits limits)
    : state_(std::make_shared<State>(std::move(device), limits)) {}

std::shared_ptr<Buffer> MemoryPool::allocate(std::int64_t bytes) {
  Block block = state_->take(bytes);
  Buffer* buffer = block.buffer.get();
  // Weak pointers keep a deleter alive, so it moves its captures out.
  return {buffer, [state = state_, block = std::move(block)](Buffer*) mutable {
            const std::shared_ptr<State> pool = std::move(state);
            pool->put_back(std::move(block));
          }};
}

std::shared_ptr<void> MemoryPool::keep_idle(std::int64_t bytes) {
  state_->add_wish(bytes);
  return {nullptr, [state = state_, bytes](void*) { state->drop_wish(bytes); }};
}

MemoryUsage MemoryPool::usage() const { return state_->usage(); }

std::optional<std::int64_t> MemoryPool::available() const { return state_->available(); }

std::int64_t MemoryPool::block_size(std::int64_t bytes) {
  if (bytes <= alignment) return alignment;
  const std::int64_t classes_per_octave = bytes < large_bytes ? 4 : 64;
  return round_up(bytes, std::max(alignment, floor_pow2(bytes) / classes_per_octave));
}

}  // namespace tegula::backend
