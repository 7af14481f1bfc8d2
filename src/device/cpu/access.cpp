#include "device/cpu/access.h"

#include <algorithm>
#include <span>
#include <utility>

#include "device/cpu/atomic.h"

namespace tegula::cpu {
namespace {

enum class Direction : std::uint8_t { load, store };

/// The positions `[begin, end)` along one axis of a tile.
struct Span {
  std::int64_t begin, end;

  bool empty() const { return begin >= end; }
  /// Keeps those whose sum with `index` is in `[0, size)`.
  void clip(std::int64_t index, std::int64_t size) {
    if (index >= size || index <= -end) {
      end = begin;
      return;
    }
    begin = std::max(begin, -index);
    end = std::min(end, size - index);
  }
};

bool within(std::int64_t coordinate, std::int64_t size) { return coordinate >= 0 && coordinate < size; }

/// An axis of memory that a tile of indices addresses.
struct Lookup {
  Strided indices;
  std::int64_t size, stride;
  int tile_axis;
};

/// One execution of an access. The scalar indices select a box of the tile, within which the others are looked up.
class Transfer {
 public:
  Transfer(const Access& access, const Frame& frame)
      : access_(access), form_(access.form), mask_(frame.view(access.mask)), data_(frame.view(access.data)) {
    const auto integer = [&](int index) { return read_index(frame.scalar(index)); };
    memory_ = {frame.memories[access.memory].origin + integer(access.offset) * form_.itemsize, {}};
    for (int axis = 0; axis < form_.rank; ++axis) box_[axis] = {0, form_.extents[axis]};
    masked_ = !access.mask.scalar && form_.uniform_from(mask_) > 0;
    empty_ = !masked_ && element<std::uint8_t>(mask_.data) == 0;
    for (const Access::Axis& axis : access.axes) {
      const std::int64_t size = integer(axis.size);
      const std::int64_t stride = integer(axis.stride) * form_.itemsize;
      if (axis.tile_axis >= 0) memory_.strides[axis.tile_axis] = stride;
      if (!axis.index.scalar) {
        lookups_[lookup_count_++] = {frame.view(axis.index), size, stride, axis.tile_axis};
        continue;
      }
      const std::int64_t index = integer(axis.index.index);
      if (axis.tile_axis >= 0) box_[axis.tile_axis].clip(index, size);
      empty_ |= axis.tile_axis >= 0 ? box_[axis.tile_axis].empty() : !within(index, size);
      if (!empty_) memory_.data += index * stride;
    }
  }

  /// Whether every element of the tile is at its place in `memory()`.
  bool whole() const {
    if (empty_ || masked_ || lookup_count_ > 0) return false;
    for (int axis = 0; axis < form_.rank; ++axis) {
      if (box_[axis].end - box_[axis].begin < form_.extents[axis]) return false;
    }
    return true;
  }
  const Strided& memory() const { return memory_; }

  /// Fills at least the elements that a load skips, but for picked rows, which `run` fills.
  void pad(const Strided& tile) const {
    const Strided& fill = data_;
    if (empty_ || masked_ || (lookup_count_ > 0 && !picks_rows())) return copy(tile, fill, form_);
    Axes corner{};
    Form slab = form_;
    for (int axis = 0; axis < form_.rank; ++axis) {
      for (const Span side : {Span{0, box_[axis].begin}, Span{box_[axis].end, form_.extents[axis]}}) {
        if (side.empty()) continue;
        corner[axis] = side.begin;
        slab.extents[axis] = side.end - side.begin;
        copy({tile.at(corner, slab.rank), tile.strides}, {fill.at(corner, slab.rank), fill.strides}, slab);
      }
      corner[axis] = box_[axis].begin;
      slab.extents[axis] = box_[axis].end - box_[axis].begin;
    }
  }

  void run(Direction direction, const Strided& tile) const {
    if (empty_) return;
    Axes corner{};
    Form box = form_;
    for (int axis = 0; axis < form_.rank; ++axis) {
      corner[axis] = box_[axis].begin;
      box.extents[axis] = box_[axis].end - box_[axis].begin;
    }
    if (!masked_ && lookup_count_ == 0) {
      const Strided inside{tile.at(corner, box.rank), tile.strides};
      const Strided outside{memory_.at(corner, box.rank), memory_.strides};
      return direction == Direction::load ? copy(inside, outside, box) : copy(outside, inside, box);
    }
    const int along = form_.row_axis();
    const bool picks_rows = this->picks_rows();
    for_each_position(box.extents, picks_rows ? along - 1 : along, [&](Axes position) {
      for (int axis = 0; axis < along; ++axis) position[axis] += corner[axis];
      picks_rows ? run_picked_rows(direction, tile, position, along) : run_row(direction, tile, position, along);
    });
  }

  /// Visits the position and the address of each element that is not skipped.
  template <class Visit>
  void for_each_element(const Visit& visit) const {
    if (empty_) return;
    for_each_position(form_.extents, form_.rank, [&](const Axes& position) {
      if (element<std::uint8_t>(mask_.at(position, form_.rank)) == 0) return;
      for (int axis = 0; axis < form_.rank; ++axis) {
        if (position[axis] < box_[axis].begin || position[axis] >= box_[axis].end) return;
      }
      std::byte* address = memory_.at(position, form_.rank);
      for (const auto& [indices, size, stride, tile_axis] : lookups()) {
        const std::int64_t start = tile_axis < 0 ? 0 : position[tile_axis];
        const std::int64_t index = read_index(indices.at(position, form_.rank));
        if (index < -start || index >= size - start) return;
        address += index * stride;
      }
      visit(position, address);
    });
  }

 private:
  std::int64_t read_index(std::byte* address) const {
    return access_.index_dtype == int32 ? element<std::int32_t>(address) : element<std::int64_t>(address);
  }

  /// Whether the indices only say where each row lies, and nothing else varies.
  bool picks_rows() const {
    const int along = form_.row_axis();
    return along > 0 && !masked_ && std::ranges::all_of(lookups(), [=](const Lookup& lookup) {
             return lookup.tile_axis < 0 && lookup.indices.strides[along] == 0;
           });
  }

  std::span<const Lookup> lookups() const { return std::span(lookups_).first(lookup_count_); }

  /// The same row in the tile, the mask and memory.
  struct Row {
    std::byte *tile, *mask, *memory;
    std::int64_t tile_step, mask_step, memory_step;

    bool enabled(std::int64_t i) const { return element<std::uint8_t>(mask + i * mask_step) != 0; }
  };

  /// A lookup that differs from one element of a row to the next.
  struct Varying {
    std::byte* indices;
    std::int64_t step, size, stride;
    std::int64_t start, slope;  // Element i has the coordinate `index + start + i * slope`.
  };

  void run_row(Direction direction, const Strided& tile, const Axes& position, int along) const {
    Row row{tile.at(position, along), mask_.at(position, along), memory_.at(position, along),
            tile.strides[along],      mask_.strides[along],      memory_.strides[along]};
    Span span = box_[along];
    std::array<Varying, max_rank> varying;
    int varying_count = 0;
    for (int i = 0; i < lookup_count_; ++i) {
      const auto& [indices, size, stride, tile_axis] = lookups_[i];
      const std::int64_t start = tile_axis < 0 ? 0 : position[tile_axis];
      std::byte* first = indices.at(position, along);
      if (indices.strides[along] != 0) {
        varying[varying_count++] = {first, indices.strides[along], size, stride, start, tile_axis == along ? 1 : 0};
        continue;
      }
      const std::int64_t index = read_index(first);
      if (tile_axis == along) span.clip(index, size);
      if (tile_axis == along ? span.empty() : index < -start || index >= size - start) return;
      row.memory += index * stride;
    }
    if (varying_count == 0) return move_runs(direction, row, span);
    with_word(form_.itemsize, [&]<class T>(T) {
      const auto move = access_.index_dtype == int32 ? move_elements<T, std::int32_t> : move_elements<T, std::int64_t>;
      move(direction, row, span, {varying.data(), static_cast<std::size_t>(varying_count)});
    });
  }

  /// Where the rows from `position` on, along `axis`, start in memory. One that is skipped gets null.
  template <class Index>
  void find_rows(std::span<std::byte*> rows, const Axes& position, int axis) const {
    std::byte* start = memory_.at(position, form_.rank);
    const std::int64_t pitch = memory_.strides[axis];
    for (std::size_t i = 0; i < rows.size(); ++i, start += pitch) rows[i] = start;
    for (const Lookup& lookup : lookups()) {
      const auto [indices, size, stride, tile_axis] = lookup;  // A copy, which no store can change.
      std::byte* next = indices.at(position, form_.rank);
      for (std::byte*& row : rows) {
        const std::int64_t index = element<Index>(std::exchange(next, next + indices.strides[axis]));
        row = row != nullptr && within(index, size) ? row + index * stride : nullptr;
      }
    }
  }

  /// The rows along the axis before `along`, each at a place of its own.
  void run_picked_rows(Direction direction, const Strided& tile, Axes position, int along) const {
    const int axis = along - 1;
    std::array<std::byte*, 256> starts;
    position[along] = box_[along].begin;
    for (position[axis] = box_[axis].begin; position[axis] < box_[axis].end; position[axis] += std::ssize(starts)) {
      const std::span rows = std::span(starts).first(std::min(std::ssize(starts), box_[axis].end - position[axis]));
      access_.index_dtype == int32 ? find_rows<std::int32_t>(rows, position, axis)
                                   : find_rows<std::int64_t>(rows, position, axis);
      move_rows(direction, tile, rows, position, along);
    }
  }

  /// Rows that lie side by side, as the places of an image do, move together. The processor cannot guess where the
  /// others lie, so it is told.
  void move_rows(Direction direction, const Strided& tile, std::span<std::byte* const> rows, const Axes& position,
                 int along) const {
    constexpr std::int64_t lead = 8, worth_joining = 4;
    const std::int64_t count = box_[along].end - box_[along].begin;
    const std::int64_t step = memory_.strides[along];
    const std::int64_t pitch = step == form_.itemsize ? count * step : form_.itemsize;
    const Axes inside_strides{tile.strides[along - 1], tile.strides[along]};
    std::byte* const first = tile.at(position, form_.rank);
    std::byte* const fill = data_.at(position, form_.rank);
    for (std::int64_t i = 0, ahead = 0, height = 0; i < std::ssize(rows); i += height) {
      std::byte* inside = first + i * inside_strides[0];
      height = 1;
      if (rows[i] == nullptr) {
        if (direction == Direction::store) continue;
        move_row(direction, inside, inside_strides[1], fill + i * data_.strides[along - 1], data_.strides[along],
                 count);
        continue;
      }
      while (i + height < std::ssize(rows) && rows[i + height] == rows[i] + height * pitch) ++height;
      if (height >= worth_joining) {
        const Strided own{inside, inside_strides}, outside{rows[i], {pitch, step}};
        const Form form{2, form_.itemsize, {height, count}};
        direction == Direction::load ? copy(own, outside, form) : copy(outside, own, form);
        continue;
      }
      height = 1;
      for (ahead = std::max(ahead, i + 1); ahead < std::min(i + lead + 1, std::ssize(rows)); ++ahead) {
        if (rows[ahead] != nullptr) prefetch(rows[ahead], count * form_.itemsize);
      }
      move_row(direction, inside, inside_strides[1], rows[i], step, count);
    }
  }

  void move_row(Direction direction, std::byte* inside, std::int64_t inside_step, std::byte* outside,
                std::int64_t outside_step, std::int64_t count) const {
    if (direction == Direction::load) {
      copy_row(inside, inside_step, outside, outside_step, count, form_.itemsize);
    } else {
      copy_row(outside, outside_step, inside, inside_step, count, form_.itemsize);
    }
  }

  /// Moves each stretch that the mask enables at once.
  void move_runs(Direction direction, const Row& row, Span span) const {
    for (std::int64_t begin = span.begin, end = 0; begin < span.end; begin = end) {
      const bool enabled = row.enabled(begin);
      end = row.mask_step == 0 ? span.end : begin + 1;
      while (end < span.end && row.enabled(end) == enabled) ++end;
      if (!enabled) continue;
      move_row(direction, row.tile + begin * row.tile_step, row.tile_step, row.memory + begin * row.memory_step,
               row.memory_step, end - begin);
    }
  }

  template <class T, class Index>
  static void move_elements(Direction direction, Row row, Span span, std::span<const Varying> lookups) {
    for (std::int64_t i = span.begin; i < span.end; ++i) {
      bool enabled = row.enabled(i);
      std::byte* outside = row.memory + i * row.memory_step;
      for (const auto& [indices, step, size, stride, start, slope] : lookups) {
        const std::int64_t index = element<Index>(indices + i * step);
        const std::int64_t shift = start + i * slope;
        enabled = enabled && index >= -shift && index < size - shift;
        if (enabled) outside += index * stride;
      }
      if (!enabled) continue;
      T& inside = element<T>(row.tile + i * row.tile_step);
      if (direction == Direction::load) {
        inside = element<T>(outside);
      } else {
        element<T>(outside) = inside;
      }
    }
  }

  const Access& access_;
  const Form& form_;
  Strided mask_, data_;
  Strided memory_;
  std::array<Span, max_rank> box_;
  std::array<Lookup, max_rank> lookups_;
  int lookup_count_ = 0;
  bool masked_;
  bool empty_;
};

}  // namespace

Step load_step(Access access, const Home& home) {
  return [access = std::move(access), home](Frame& frame) {
    const Transfer transfer(access, frame);
    const bool whole = transfer.whole();
    if (whole && frame.memories[access.memory].constant) {
      frame.tiles[home.index] = transfer.memory();
      return;
    }
    const Strided& tile = frame.settle(home);
    if (!whole) transfer.pad(tile);
    transfer.run(Direction::load, tile);
  };
}

Step store_step(Access access) {
  return [access = std::move(access)](Frame& frame) {
    Transfer(access, frame).run(Direction::store, frame.view(access.data));
  };
}

Step atomic_step(Access access, ir::Atomic atomic, Dtype dtype, Register expected, const std::optional<Home>& home) {
  return [access = std::move(access), atomic, dtype, expected, home](Frame& frame) {
    const int rank = access.form.rank;
    const Strided values = frame.view(access.data);
    const Strided wanted = frame.view(expected);
    std::uint64_t discarded = 0;
    const Strided previous = home ? frame.settle(*home) : Strided{reinterpret_cast<std::byte*>(&discarded), {}};
    if (home) std::fill_n(previous.data, access.form.bytes(), std::byte{});
    Transfer(access, frame).for_each_element([&](const Axes& at, std::byte* address) {
      perform(atomic, dtype, address, values.at(at, rank), wanted.at(at, rank), previous.at(at, rank));
    });
  };
}

void for_each_address(const Access& access, const Frame& frame, const std::function<void(std::byte*)>& visit) {
  Transfer(access, frame).for_each_element([&](const Axes& /*position*/, std::byte* address) { visit(address); });
}

}  // namespace tegula::cpu
