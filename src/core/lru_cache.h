#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace tegula {

/// Keeps the `capacity` entries that were used last. Threads may share it.
template <class T>
class LruCache {
 public:
  explicit LruCache(std::size_t capacity) : capacity_(capacity) {}

  /// Null if there is none.
  std::shared_ptr<T> find(std::string_view key) {
    const std::scoped_lock lock(mutex_);
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->second;
  }

  /// Gives the entry that the key then has: one that is there already stays.
  std::shared_ptr<T> insert(std::string key, std::shared_ptr<T> value) {
    Entries evicted;  // Destroyed outside the lock: an entry may hold anything.
    const std::scoped_lock lock(mutex_);
    if (const auto found = index_.find(key); found != index_.end()) return found->second->second;
    entries_.emplace_front(std::move(key), value);
    index_.emplace(entries_.front().first, entries_.begin());
    if (entries_.size() > capacity_) {
      index_.erase(entries_.back().first);
      evicted.splice(evicted.end(), entries_, std::prev(entries_.end()));
    }
    return value;
  }

  std::size_t size() const {
    const std::scoped_lock lock(mutex_);
    return entries_.size();
  }

 private:
  using Entries = std::list<std::pair<std::string, std::shared_ptr<T>>>;

  std::size_t capacity_;
  mutable std::mutex mutex_;
  Entries entries_;  // The last used first.
  std::unordered_map<std::string_view, typename Entries::iterator> index_;
};

}  // namespace tegula
