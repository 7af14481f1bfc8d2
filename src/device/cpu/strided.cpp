#include "device/cpu/strided.h"

#include <algorithm>
#include <cstring>

#include "core/text.h"

namespace tegula::cpu {
namespace {

/// An axis of a copy.
struct Run {
  std::int64_t count, to_step, from_step;
};

template <class T>
void copy_run(std::byte* to, std::byte* from, Run run) {
  constexpr std::int64_t size = sizeof(T);
  if (run.to_step == size && run.from_step == size) {
    std::memcpy(to, from, run.count * size);
  } else if (run.to_step == size && run.from_step == 0) {
    std::fill_n(&element<T>(to), run.count, T{element<T>(from)});
  } else {
    for (; run.count > 0; --run.count, to += run.to_step, from += run.from_step) element<T>(to) = element<T>(from);
  }
}

template <class T>
void copy_plane(std::byte* to, std::byte* from, Run outer, Run inner) {
  constexpr std::int64_t short_run = 8;
  constexpr std::int64_t lines_at_once = 16;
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
