#include "device/disk_cache.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <random>
#include <vector>

#include "core/text.h"

namespace tegula::backend {
namespace {

namespace fs = std::filesystem;

// An entry is a checksum and then the value, in a file named for the key's digest.
constexpr std::size_t digest_size = 32;
constexpr std::string_view extension = ".kernel";

std::string digest(std::string_view bytes, std::uint64_t seed = 0) {
  XXH128_canonical_t hash;
  XXH128_canonicalFromHash(&hash, XXH3_128bits_withSeed(bytes.data(), bytes.size(), seed));
  std::string text;
  for (const unsigned char byte : hash.digest) {
    for (const int nibble : {byte / 16, byte % 16}) text += "0123456789abcdef"[nibble];
  }
  return text;
}

std::string checksum(std::string_view key, std::string_view value) {
  return digest(value, XXH3_64bits(key.data(), key.size()));
}

std::string default_folder() {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  if (cache != nullptr && *cache == '/') return str(cache, "/tegula");
  const char* home = std::getenv("HOME");
  return home != nullptr && *home != '\0' ? str(home, "/.cache/tegula") : "";
}

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

/// Gives nothing for a file that cannot be read or is longer than `max_bytes`.
std::string try_read(const std::string& path, std::uintmax_t max_bytes) {
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  if (error || size > max_bytes) return {};
  const File file(std::fopen(path.c_str(), "rb"));
  std::string bytes(size, '\0');
  bytes.resize(file ? std::fread(bytes.data(), 1, size, file.get()) : 0);
  return bytes;
}

bool try_write(const std::string& path, std::string_view bytes) {
  const File file(std::fopen(path.c_str(), "wbx"));
  return file && std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size() && std::fflush(file.get()) == 0;
}

struct Entry {
  fs::path path;
  fs::file_time_type used;
  std::int64_t bytes;
};

std::vector<Entry> list_entries(const std::string& folder) {
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; !error && file != end; file.increment(error)) {
    std::error_code vanished;
    const auto bytes = static_cast<std::int64_t>(file->file_size(vanished));
    if (vanished || file->path().extension() != extension) continue;
    entries.push_back({file->path(), file->last_write_time(vanished), bytes});
  }
  return entries;
}

}  // namespace

DiskCache::DiskCache(const std::optional<std::string>& folder, std::int64_t max_bytes)
    : folder_(folder ? *folder : default_folder()), max_bytes_(max_bytes) {
  if (!folder_.empty()) folder_ += "/kernels/";
}

std::optional<std::string> DiskCache::load(std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  const std::string path = str(folder_, digest(key), extension);
  const std::string entry = try_read(path, max_bytes_);
  if (entry.size() < digest_size) return std::nullopt;
  std::string value = entry.substr(digest_size);
  if (!entry.starts_with(checksum(key, value))) return std::nullopt;
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return value;
}

void DiskCache::store(std::string_view key, std::string_view value) {
  const auto bytes = static_cast<std::int64_t>(digest_size + value.size());
  if (folder_.empty() || bytes > max_bytes_) return;
  std::error_code error;
  fs::create_directories(folder_, error);
  // A draft has the entries' extension, so that one left by a crash is removed in its turn.
  const std::string stem = folder_ + digest(key);
  const std::string draft = str(stem, '.', std::random_device()(), extension);
  const bool written = try_write(draft, str(checksum(key, value), value));
  if (written) fs::rename(draft, str(stem, extension), error);
  if (written && !error) {
    make_room(bytes);
  } else {
    fs::remove(draft, error);
  }
}

void DiskCache::make_room(std::int64_t added_bytes) {
  const std::scoped_lock lock(mutex_);
  if (bytes_) *bytes_ += added_bytes;
  if (bytes_ && *bytes_ <= max_bytes_) return;
  std::vector<Entry> entries = list_entries(folder_);
  std::int64_t total = 0;
  for (const Entry& entry : entries) total += entry.bytes;
  if (total > max_bytes_) {
    // Going well below the bound saves listing the folder at every store.
    std::ranges::sort(entries, {}, &Entry::used);
    for (const Entry& entry : entries) {
      if (total <= max_bytes_ / 4 * 3) break;
      std::error_code ignored;
      fs::remove(entry.path, ignored);
      total -= entry.bytes;
    }
  }
  bytes_ = total;
}

}  // namespace tegula::backend
