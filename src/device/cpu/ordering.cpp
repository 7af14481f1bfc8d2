#include "device/cpu/ordering.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <type_traits>
#include <utility>

#include "core/extent.h"

namespace tegula::cpu {
namespace {

/// Calls `visit` with a number of a type that adds as `dtype` does, which has 32 or 64 bits.
template <class Visit>
auto with_summand(Dtype dtype, const Visit& visit) {
  if (is_floating(dtype)) return dtype == float32 ? visit(float{}) : visit(double{});
  return itemsize(dtype) == 4 ? visit(std::uint32_t{}) : visit(std::uint64_t{});
}

/// Visits the first position of each line along `axis`.
template <class Visit>
void for_each_line(const Form& form, int axis, const Visit& visit) {
  Axes extents = form.extents;
  extents[axis] = 1;
  for_each_position(extents, form.rank, visit);
}

template <class Key>
struct [[gnu::packed]] Item {
  Key key;
  std::int32_t position;
};

/// Sorts `items` by their low `bits`, and gives the one of the two spans that they end in.
template <class Key>
std::span<Item<Key>> sort_items(std::span<Item<Key>> items, std::span<Item<Key>> spare, int bits) {
  constexpr int widest_digit = 11;
  constexpr std::size_t few = 32;
  if (items.size() <= few) {
    const int unused = 8 * sizeof(Key) - bits;
    const auto rank = [=](const Item<Key>& item) { return static_cast<Key>(item.key << unused); };
    for (auto next = items.begin(); next != items.end(); ++next)
      std::rotate(std::ranges::upper_bound(items.begin(), next, rank(*next), {}, rank), next, next + 1);
    return items;
  }
  const auto passes = ceil_div(bits, std::min<int>(widest_digit, std::bit_width(items.size())));
  const auto width = static_cast<int>(ceil_div(bits, passes));
  std::array<std::int32_t, 1 << widest_digit> counts;
  for (int shift = 0; shift < bits; shift += width, std::swap(items, spare)) {
    const std::span places = std::span(counts).first(std::size_t{1} << std::min(width, bits - shift));
    const auto digit = [=](const Item<Key>& item) { return item.key >> shift & (places.size() - 1); };
    std::ranges::fill(places, 0);
    for (const Item<Key>& item : items) ++places[digit(item)];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), 0);
    for (const Item<Key>& item : items) spare[places[digit(item)]++] = item;
  }
  return items;
}

template <class Key>
void argsort(const Argsort& sort, Frame& frame) {
  const Strided keys = frame.view(sort.keys);
  const Strided order = frame.settle(sort.home);
  const auto length = static_cast<std::int32_t>(sort.form.extents[sort.axis]);
  const std::int64_t key_step = keys.strides[sort.axis];
  const std::int64_t order_step = order.strides[sort.axis];
  const std::span memory(reinterpret_cast<Item<Key>*>(frame.scratch + sort.spare), std::size_t{2} * length);
  for_each_line(sort.form, sort.axis, [&](const Axes& start) {
    std::byte* from = keys.at(start, sort.form.rank);
    for (std::int32_t i = 0; i < length; ++i, from += key_step) memory[i] = {element<Key>(from), i};
    std::byte* to = order.at(start, sort.form.rank);
    for (const Item<Key>& item : sort_items(memory.first(length), memory.last(length), sort.bits)) {
      element<std::int32_t>(to) = item.position;
      to += order_step;
    }
  });
}

struct Cursor {
  std::byte* at;
  std::int64_t step;

  std::byte* operator[](std::int64_t i) const { return at + i * step; }
};

/// The updates of a scatter along one axis. They go by value, since a store could otherwise be to any of this.
struct Updates {
  Cursor cells, positions, values;
  std::int64_t count;
  std::uint32_t size;   // Of the table's axis,
  std::int64_t stride;  // and its stride.

  std::uint32_t place(std::int64_t i) const { return element<std::uint32_t>(positions[i]); }
  std::byte* cell(std::int64_t i) const { return cells[i] + place(i) * stride; }
};

/// Asks for each cell well before its turn, if the table is too large for a core's cache.
template <class Combine>
[[gnu::always_inline]] inline void scatter_elements(Updates updates, Combine combine) {
  constexpr std::int64_t lead = 96, cached_bytes = 256 << 10;
  const std::int64_t early = updates.size * updates.stride > cached_bytes ? updates.count - lead : 0;
  for (std::int64_t i = 0; i < updates.count; ++i) {
    if (i < early && updates.place(i + lead) < updates.size) prefetch(updates.cell(i + lead));
    if (updates.place(i) < updates.size) combine(updates.cell(i), updates.values[i]);
  }
}

/// The fewer instructions an element takes, the more of them the processor has in flight. So a plain vector of updates
/// gets a loop that knows its steps.
template <int cell_size, int value_size, class Combine>
[[gnu::noinline]] void scatter_line(Updates updates, Combine combine) {
  const auto [cells, positions, values, count, size, stride] = updates;
  if (cells.step == 0 && positions.step == 4 && values.step == value_size && stride == cell_size)
    return scatter_elements({{cells.at, 0}, {positions.at, 4}, {values.at, value_size}, count, size, cell_size},
                            combine);
  scatter_elements(updates, combine);
}

/// Most may be meant for other tables, so it first lists its own, without a branch. Then it knows which rows to ask
/// for.
template <class Combine>
[[gnu::noinline]] void scatter_rows(Updates updates, std::int64_t cell_bytes, std::int64_t value_bytes,
                                    Combine combine) {
  constexpr std::int64_t lead = 6, batch = 4096;
  std::array<std::uint16_t, batch> own;
  for (std::int64_t first = 0; first < updates.count; first += batch) {
    std::int64_t found = 0;
    for (std::int64_t i = 0; i < std::min(batch, updates.count - first); ++i) {
      own[found] = static_cast<std::uint16_t>(i);
      found += updates.place(first + i) < updates.size ? 1 : 0;
    }
    for (std::int64_t i = -lead; i < found; ++i) {
      if (i + lead < found) {
        prefetch(updates.values[first + own[i + lead]], value_bytes);
        prefetch(updates.cell(first + own[i + lead]), cell_bytes);
      }
      if (i >= 0) combine(updates.cell(first + own[i]), updates.values[first + own[i]]);
    }
  }
}

/// `combine(cell, value)` takes one element. The types say only how large those are.
template <class Cell, class Value, class Combine>
void run_scatter(const Scatter& scatter, Frame& frame, const Combine& combine) {
  const Form& form = scatter.form;
  const int along = form.row_axis();
  const Strided positions = frame.view(scatter.positions);
  const Strided values = frame.view(scatter.values);
  Strided table = frame.settle(scatter.table);
  const std::int64_t stride = std::exchange(table.strides[scatter.axis], 0);
  const std::int64_t width = form.extents[along];
  constexpr int cell_size = sizeof(Cell), value_size = sizeof(Value);
  const bool by_rows = along > 0 && positions.strides[along] == 0 && values.strides[along] == value_size &&
                       table.strides[along] == cell_size;
  const auto combine_rows = [&, loop = scatter.for_rows](std::byte* cells, std::byte* row) {
    constexpr std::int64_t worth_vectors = 8;
    if (width >= worth_vectors) return loop(cells, cells, row, nullptr, width);
    for (std::int64_t i = 0; i < width; ++i) combine(cells + i * cell_size, row + i * value_size);
  };
  const int inner = by_rows ? along - 1 : along;
  for_each_position(form.extents, inner, [&](const Axes& at) {
    const auto cursor = [&](const Strided& tile) { return Cursor{tile.at(at, inner), tile.strides[inner]}; };
    const Updates updates{
        cursor(table), cursor(positions), cursor(values), form.extents[inner], static_cast<std::uint32_t>(scatter.size),
        stride};
    by_rows ? scatter_rows(updates, width * cell_size, width * value_size, combine_rows)
            : scatter_line<cell_size, value_size>(updates, combine);
  });
}

template <class Cell, class Value>
Step adding_step(const Scatter& scatter) {
  return [=](Frame& frame) {
    run_scatter<Cell, Value>(scatter, frame,
                             [](std::byte* cell, std::byte* value) { element<Cell>(cell) += element<Value>(value); });
  };
}

}  // namespace

Step cumsum_step(const Home& home, const Form& form, Dtype dtype, int axis, Loop add) {
  return with_summand(dtype, [&]<class T>(T) -> Step {
    return [=](Frame& frame) {
      const Strided tile = frame.settle(home);
      const std::int64_t length = form.extents[axis];
      const std::int64_t width = tile.strides[axis] / form.itemsize;
      for_each_position(form.extents, axis, [&](const Axes& position) {
        T* line = &element<T>(tile.at(position, axis));
        if (width > 1) {
          for (T* row = line + width; row != line + length * width; row += width)
            add(row, row - width, row, nullptr, width);
          return;
        }
        // A wider sum keeps the error of a long line as low as a tree would.
        std::conditional_t<std::is_floating_point_v<T>, double, T> sum = line[0];
        for (std::int64_t i = 1; i < length; ++i) line[i] = static_cast<T>(sum += line[i]);
      });
    };
  });
}

Step argsort_step(const Argsort& sort) {
  const auto run = sort.form.itemsize == 4 ? argsort<std::uint32_t> : argsort<std::uint64_t>;
  return [=](Frame& frame) { run(sort, frame); };
}

Step scatter_step(const Scatter& scatter) {
  if (scatter.form.itemsize < itemsize(scatter.dtype)) return adding_step<double, float>(scatter);
  if (scatter.combination == ir::Opcode::add)
    return with_summand(scatter.dtype, [&]<class T>(T) { return adding_step<T, T>(scatter); });
  return with_word(scatter.form.itemsize, [&]<class T>(T) -> Step {
    return [=](Frame& frame) {
      run_scatter<T, T>(scatter, frame, [loop = scatter.for_one](std::byte* cell, std::byte* value) {
        loop(cell, cell, value, nullptr, 1);
      });
    };
  });
}

}  // namespace tegula::cpu
