#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

namespace tegula::backend {

/// Keeps compiled code between runs. Threads and processes may share a folder. It never fails: an entry that is
/// damaged, or that could not be written, is a miss.
class DiskCache {
 public:
  /// `folder` is as `DeviceOptions::cache_folder`. Past `max_bytes`, the entries that were used longest ago are
  /// removed.
  explicit DiskCache(const std::optional<std::string>& folder, std::int64_t max_bytes = std::int64_t{512} << 20);

  /// `key` is any text, and must hold all that decides the value.
  std::optional<std::string> load(std::string_view key) const;
  void store(std::string_view key, std::string_view value);

 private:
  void make_room(std::int64_t added_bytes);

  std::string folder_;  // Empty if nothing is kept.
  std::int64_t max_bytes_;
  std::mutex mutex_;
  std::optional<std::int64_t> bytes_;  // At the last count, with what was stored here since.
};

}  // namespace tegula::backend
