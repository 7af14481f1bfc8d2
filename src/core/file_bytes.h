#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

namespace tegula {

/// A range of a file, which is read only when asked for, or of memory. Copies share the open file. Reading one that has
/// been written to since it was opened is an `io` error, so nothing is ever made of two versions.
class FileBytes {
 public:
  /// Large enough to hide the calls into the system, and small enough to stay in a cache.
  static constexpr std::size_t piece_size = 1 << 20;

  FileBytes() = default;
  /// A whole file. With `mmap` it counts as memory, which follows the file: one that shrinks ends the process.
  explicit FileBytes(const std::string& path, bool mmap = false);
  /// `owner` keeps `memory` alive.
  FileBytes(std::span<const std::byte> memory, std::shared_ptr<const void> owner);

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  /// From the start of the file.
  std::size_t offset() const { return offset_; }
  /// As much of this range as there is.
  FileBytes part(std::size_t offset, std::size_t size = SIZE_MAX) const;

  /// Fills `bytes` from `offset` on.
  void read(std::size_t offset, std::span<std::byte> bytes) const;
  std::string text() const;
  /// Gives `visit` all the bytes in order, without holding them all.
  void for_each_piece(const std::function<void(std::span<const std::byte>)>& visit) const;
  /// Of the contents.
  bool operator==(const FileBytes& other) const;

  bool is_in_memory() const { return file_ == nullptr; }
  /// The same bytes in memory, read now unless they are there.
  FileBytes in_memory() const;

  // Of bytes in memory.
  std::span<const std::byte> span() const { return {memory_ + offset_, size_}; }
  const std::shared_ptr<const void>& owner() const { return owner_; }

 private:
  class File;

  std::shared_ptr<const File> file_;
  const std::byte* memory_ = nullptr;
  std::shared_ptr<const void> owner_;
  std::size_t offset_ = 0, size_ = 0;
};

/// Gives the whole pages within `bytes` back to the system. Nothing may read them again.
void discard_pages(std::span<const std::byte> bytes);

}  // namespace tegula
