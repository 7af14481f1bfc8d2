#include "core/file_bytes.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <new>
#include <tuple>
#include <vector>

#include "core/file.h"
#include "core/text.h"

namespace tegula {

class FileBytes::File {
 public:
  // Opening a pipe would wait for a writer.
  explicit File(const std::string& path) : file_(path, O_RDONLY | O_NONBLOCK), opened_(status()) {
    if (S_ISREG(opened_.st_mode)) return;
    fail(ErrorCode::io, "cannot read ", path, ": it is ", S_ISDIR(opened_.st_mode) ? "a folder" : "not a regular file");
  }

  std::size_t size() const { return static_cast<std::size_t>(opened_.st_size); }

  void read(std::size_t offset, std::span<std::byte> bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = pread(file_.descriptor(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
      if (count == 0) break;
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) fail_on_file("read", file_.path());
      offset += count;
      bytes = bytes.subspan(count);
    }
    if (!bytes.empty() || version(status()) != version(opened_)) {
      fail(ErrorCode::io, "cannot read ", file_.path(), ": it changed while it was being read");
    }
  }

  std::shared_ptr<void> map() const {
    void* memory = mmap(nullptr, size(), PROT_READ, MAP_PRIVATE, file_.descriptor(), 0);
    if (memory == MAP_FAILED) fail_on_file("map", file_.path());
    return {memory, [size = size()](void* mapped) { munmap(mapped, size); }};
  }

 private:
  using Status = struct stat;

  static std::tuple<off_t, time_t, long> version(const Status& status) {
    return {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
  }

  Status status() const {
    Status now{};
    if (fstat(file_.descriptor(), &now) != 0) fail_on_file("read", file_.path());
    return now;
  }

  OpenFile file_;
  Status opened_;
};

FileBytes::FileBytes(const std::string& path, bool mmap) : file_(std::make_shared<File>(path)), size_(file_->size()) {
  if (!mmap || empty()) return;
  owner_ = file_->map();
  memory_ = static_cast<const std::byte*>(owner_.get());
  file_ = nullptr;
}

FileBytes::FileBytes(std::span<const std::byte> memory, std::shared_ptr<const void> owner)
    : memory_(memory.data()), owner_(std::move(owner)), size_(memory.size()) {}

FileBytes FileBytes::part(std::size_t offset, std::size_t size) const {
  offset = std::min(offset, size_);
  FileBytes part = *this;
  part.offset_ += offset;
  part.size_ = std::min(size, size_ - offset);
  return part;
}

void FileBytes::read(std::size_t offset, std::span<std::byte> bytes) const {
  if (offset > size_ || bytes.size() > size_ - offset) fail(ErrorCode::internal, "a read passes the end of its range");
  if (!is_in_memory()) return file_->read(offset_ + offset, bytes);
  std::ranges::copy(span().subspan(offset, bytes.size()), bytes.begin());
}

std::string FileBytes::text() const {
  std::string text(size_, '\0');
  read(0, std::as_writable_bytes(std::span(text)));
  return text;
}

void FileBytes::for_each_piece(const std::function<void(std::span<const std::byte>)>& visit) const {
  std::vector<std::byte> piece;
  for (std::size_t offset = 0; offset < size_; offset += piece.size()) {
    piece.resize(std::min(piece_size, size_ - offset));
    read(offset, piece);
    visit(piece);
  }
}

bool FileBytes::operator==(const FileBytes& other) const {
  bool equal = size_ == other.size_;
  for (std::size_t offset = 0; equal && offset < size_; offset += piece_size) {
    equal = part(offset, piece_size).text() == other.part(offset, piece_size).text();
  }
  return equal;
}

FileBytes FileBytes::in_memory() const {
  if (is_in_memory()) return *this;
  static constexpr std::align_val_t cache_line{64};
  const std::shared_ptr<void> memory(operator new(size_, cache_line),
                                     [](void* own) { operator delete(own, cache_line); });
  const std::span bytes(static_cast<std::byte*>(memory.get()), size_);
  read(0, bytes);
  return {bytes, memory};
}

void discard_pages(std::span<const std::byte> bytes) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  void* first = const_cast<std::byte*>(bytes.data());
  std::size_t size = bytes.size();
  if (std::align(page, page, first, size) != nullptr) madvise(first, size / page * page, MADV_DONTNEED);
}

}  // namespace tegula
