// What the back ends share whose kernels are shaders, with their arguments in a uniform buffer.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "codegen/workload.h"
#include "core/text.h"
#include "device/device.h"

namespace tegula::backend {

struct Shader : Executable {
  /// Throws unless `launch` has as many buffers and scalars as this takes.
  void require_arguments(const Launch& launch, std::string_view device) const {
    if (launch.buffers.size() == buffers.size() && launch.scalars.size() == scalar_count) return;
    fail(ErrorCode::invalid_argument, device, ": a kernel of ", buffers.size(), " buffers and ", scalar_count,
         " scalars was given ", launch.buffers.size(), " and ", launch.scalars.size());
  }
  /// After a `Header`, each argument takes 8 bytes.
  template <class Header>
  std::int64_t argument_bytes() const {
    return static_cast<std::int64_t>(sizeof(Header) + 8 * (buffers.size() + scalar_count));
  }

  std::vector<ir::BufferParameter> buffers;
  std::size_t scalar_count = 0;
  codegen::Workload workload;
  std::uint32_t first_check = 0;  ///< 0 if it has none.
};

inline bool is_empty(const Grid& grid) { return grid.x <= 0 || grid.y <= 0 || grid.z <= 0; }

/// The host's copy of a uniform buffer, and the parts of it that the device has yet to get.
class Uniforms {
 public:
  struct Range {
    std::int64_t begin, end;
  };

  /// Changes that are no more than `gap` bytes apart are sent together.
  explicit Uniforms(std::int64_t gap) : gap_(gap) {}

  /// Makes it `size` zeros, all of which are stale.
  void reset(std::int64_t size) {
    bytes_.assign(size, std::byte{0});
    stale_ = {{0, size}};
  }

  /// Sets the bytes at `offset`, moves that past them, and tells whether they have changed.
  template <class T>
  bool put(std::int64_t& offset, const T& value) {
    const std::int64_t begin = std::exchange(offset, offset + sizeof value);
    if (std::memcmp(&bytes_[begin], &value, sizeof value) == 0) return false;
    std::memcpy(&bytes_[begin], &value, sizeof value);
    // The ranges stay in order and apart, so that no byte is written twice.
    Range joined{begin, offset};
    for (; !stale_.empty() && begin - stale_.back().end <= gap_; stale_.pop_back())
      joined = {std::min(joined.begin, stale_.back().begin), std::max(joined.end, stale_.back().end)};
    stale_.push_back(joined);
    return true;
  }

  std::int64_t size() const { return std::ssize(bytes_); }
  std::span<const Range> stale() const { return stale_; }
  std::span<const std::byte> bytes(const Range& range) const {
    return std::span(bytes_).subspan(range.begin, range.end - range.begin);
  }
  void mark_sent() { stale_.clear(); }

 private:
  std::int64_t gap_;
  std::vector<std::byte> bytes_;
  std::vector<Range> stale_;
};

}  // namespace tegula::backend
