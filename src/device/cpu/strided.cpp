#include "device/cpu/strided.h"

#include <hwy/highway.h>

#include <algorithm>
#include <cstring>

#include "core/extent.h"
#include "core/text.h"

namespace tegula::cpu {
namespace {

// Copies are bound by memory, so the vectors that every processor has are wide enough.
namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::FixedTag<std::uint32_t, 4> four;

hn::Vec<decltype(four)> load_four(std::byte* from) { return hn::LoadU(four, &element<std::uint32_t>(from)); }
void store_four(hn::Vec<decltype(four)> words, std::byte* to) { hn::StoreU(words, four, &element<std::uint32_t>(to)); }

void transpose_4x4(std::byte* to, std::int64_t to_step, std::byte* from, std::int64_t from_step) {
  const auto a = load_four(from), b = load_four(from + from_step);
  const auto c = load_four(from + 2 * from_step), d = load_four(from + 3 * from_step);
  const auto upper_ac = hn::InterleaveLower(four, a, c), upper_bd = hn::InterleaveLower(four, b, d);
  const auto lower_ac = hn::InterleaveUpper(four, a, c), lower_bd = hn::InterleaveUpper(four, b, d);
  store_four(hn::InterleaveLower(four, upper_ac, upper_bd), to);
  store_four(hn::InterleaveUpper(four, upper_ac, upper_bd), to + to_step);
  store_four(hn::InterleaveLower(four, lower_ac, lower_bd), to + 2 * to_step);
  store_four(hn::InterleaveUpper(four, lower_ac, lower_bd), to + 3 * to_step);
}

/// An axis of a copy.
struct Run {
  std::int64_t count, to_step, from_step;
};

constexpr std::int64_t lines_at_once = 16;
constexpr std::int64_t page_bytes = 4096;

template <class T>
void copy_run(std::byte* to, std::byte* from, Run run) {
  constexpr std::int64_t size = sizeof(T);
  if (run.to_step == size && run.from_step == size) {
    std::memcpy(to, from, run.count * size);
  } else if (run.to_step == size && run.from_step == 0) {
    const T value = element<T>(from);
    // Accumulators start as zeros, which the C library writes by whole cache lines.
    if (value == 0 && run.count * size >= page_bytes) {
      std::memset(to, 0, run.count * size);
    } else {
      std::fill_n(&element<T>(to), run.count, value);
    }
  } else {
    if (size == 4 && run.to_step == 4 && run.from_step == 8) {
      // The last element is left to the loop below, since what follows it may not be memory.
      for (; run.count > 4; run.count -= 4, to += 16, from += 32)
        store_four(hn::ConcatEven(four, load_four(from + 16), load_four(from)), to);
    }
    for (; run.count > 0; --run.count, to += run.to_step, from += run.from_step) element<T>(to) = element<T>(from);
  }
}

template <class T>
void copy_runs(std::byte* to, std::byte* from, Run outer, Run inner) {
  constexpr std::int64_t short_run = 8;
  if (inner.count < short_run && outer.count > inner.count) std::swap(outer, inner);
  // Where each element of a run has a cache line to itself, the next run should find those lines still there.
  const bool transposing = outer.count > 1 && std::max(inner.to_step, inner.from_step) >= 64;
  const std::int64_t band = transposing ? lines_at_once : inner.count;
  for (std::int64_t first = 0; first < inner.count; first += band) {
    const Run run{std::min(band, inner.count - first), inner.to_step, inner.from_step};
    for (std::int64_t i = 0; i < outer.count; ++i) {
      copy_run<T>(to + i * outer.to_step + first * inner.to_step, from + i * outer.from_step + first * inner.from_step,
                  run);
    }
  }
}

/// For words that are adjacent along `down` in `from`, and along `across` in `to`.
void transpose_words(std::byte* to, std::byte* from, Run down, Run across) {
  const std::int64_t rows = down.count / 4 * 4;
  const std::int64_t columns = across.count / 4 * 4;
  for (std::int64_t left = 0; left < columns; left += lines_at_once) {
    for (std::int64_t i = 0; i < rows; i += 4) {
      for (std::int64_t j = left; j < std::min(left + lines_at_once, columns); j += 4) {
        transpose_4x4(to + i * down.to_step + j * 4, down.to_step, from + i * 4 + j * across.from_step,
                      across.from_step);
      }
    }
  }
  copy_runs<std::uint32_t>(to + rows * down.to_step, from + rows * 4, {down.count - rows, down.to_step, 4}, across);
  copy_runs<std::uint32_t>(to + columns * 4, from + columns * across.from_step, {rows, down.to_step, 4},
                           {across.count - columns, 4, across.from_step});
}

/// A tile's rows are too short for the processor to prefetch the array that they go to, and a store waits for its line.
void copy_to_distant_rows(std::byte* to, std::byte* from, Run rows, std::int64_t bytes) {
  const std::int64_t lead = ceil_div(page_bytes, bytes);
  for (std::int64_t i = 0; i < rows.count; ++i, to += rows.to_step, from += rows.from_step) {
    if (i + lead < rows.count) prefetch(to + lead * rows.to_step, bytes);
    std::memcpy(to, from, bytes);
  }
}

template <class T>
void copy_plane(std::byte* to, std::byte* from, Run outer, Run inner) {
  const std::int64_t size = sizeof(T), bytes = inner.count * size;
  if (inner.to_step == size && inner.from_step == size && bytes >= cache_line && outer.to_step >= 2 * bytes &&
      outer.to_step >= page_bytes / 4) {
    return copy_to_distant_rows(to, from, outer, bytes);
  }
  if (sizeof(T) == 4 && std::min(outer.count, inner.count) >= 4) {
    if (outer.from_step == 4 && inner.to_step == 4 && inner.from_step > 4)
      return transpose_words(to, from, outer, inner);
    if (inner.from_step == 4 && outer.to_step == 4) return transpose_words(to, from, inner, outer);
  }
  copy_runs<T>(to, from, outer, inner);
}

}  // namespace

Form Form::of(const Shape& shape, Dtype dtype) {
  if (shape.size() > max_rank) fail(ErrorCode::unsupported, "a tile of shape ", shape, " has over ", max_rank, " axes");
  Form form{.rank = std::max(static_cast<int>(shape.size()), 1), .itemsize = tegula::itemsize(dtype)};
  std::ranges::copy(shape, form.extents.begin());
  return form;
}

std::int64_t Form::count() const {
  std::int64_t product = 1;
  for (int axis = 0; axis < rank; ++axis) product *= extents[axis];
  return product;
}

Axes Form::dense_strides() const {
  Axes strides{};
  std::int64_t stride = itemsize;
  for (int axis = rank - 1; axis >= 0; stride *= extents[axis--]) strides[axis] = stride;
  return strides;
}

int Form::dense_from(const Strided& tile) const {
  int axis = rank;
  for (std::int64_t stride = itemsize; axis > 0; stride *= extents[--axis]) {
    if (extents[axis - 1] > 1 && tile.strides[axis - 1] != stride) break;
  }
  return axis;
}

int Form::uniform_from(const Strided& tile) const {
  int axis = rank;
  while (axis > 0 && (extents[axis - 1] == 1 || tile.strides[axis - 1] == 0)) --axis;
  return axis;
}

int Form::row_axis() const {
  int axis = rank - 1;
  while (axis > 0 && extents[axis] == 1) --axis;
  return axis;
}

void copy_row(std::byte* to, std::int64_t to_step, std::byte* from, std::int64_t from_step, std::int64_t count,
              int itemsize) {
  with_word(itemsize, [&]<class T>(T) { copy_run<T>(to, from, {count, to_step, from_step}); });
}

void copy(const Strided& to, const Strided& from, const Form& form) {
  // Innermost first, with neighbours merged where both sides allow it.
  std::array<Run, max_rank> runs;
  runs[0] = runs[1] = {1, 0, 0};
  int rank = 0;
  for (int axis = form.rank - 1; axis >= 0; --axis) {
    const Run run{form.extents[axis], to.strides[axis], from.strides[axis]};
    if (run.count == 1) continue;
    Run& inner = runs[std::max(rank - 1, 0)];
    if (rank > 0 && run.to_step == inner.count * inner.to_step && run.from_step == inner.count * inner.from_step) {
      inner.count *= run.count;
    } else {
      runs[rank++] = run;
    }
  }
  const auto plane = with_word(form.itemsize, []<class T>(T) { return &copy_plane<T>; });
  if (rank <= 2) return plane(to.data, from.data, runs[1], runs[0]);

  const int outer_rank = rank - 2;
  Axes extents{};
  Strided to_planes{to.data, {}};
  Strided from_planes{from.data, {}};
  for (int axis = 0; axis < outer_rank; ++axis) {
    const Run& run = runs[rank - 1 - axis];
    extents[axis] = run.count;
    to_planes.strides[axis] = run.to_step;
    from_planes.strides[axis] = run.from_step;
  }
  for_each_position(extents, outer_rank, [&](const Axes& position) {
    plane(to_planes.at(position, outer_rank), from_planes.at(position, outer_rank), runs[1], runs[0]);
  });
}

}  // namespace tegula::cpu
