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

/// Holds each row back for a few more, while its memory is on the way.
template <class Combine>
class RowQueue {
 public:
  RowQueue(const Combine& combine, std::int64_t count, int cell_size, int value_size)
      : combine_(combine), count_(count), cell_bytes_(count * cell_size), value_bytes_(count * value_size) {}
  RowQueue(const RowQueue&) = delete;
  RowQueue& operator=(const RowQueue&) = delete;
  ~RowQueue() {
    for (std::size_t i = 0; i < rows_.size(); ++i) exchange({});
  }

  void push(std::byte* cells, std::byte* values) {
    prefetch(cells, cell_bytes_);
    prefetch(values, value_bytes_);
    exchange({cells, values});
  }

 private:
  void exchange(std::pair<std::byte*, std::byte*> row) {
    std::swap(row, rows_[next_++ % rows_.size()]);
    if (row.first != nullptr) combine_(row.first, row.second, count_);
  }

  const Combine& combine_;
  std::int64_t count_, cell_bytes_, value_bytes_;
  std::array<std::pair<std::byte*, std::byte*>, 4> rows_{};
  std::size_t next_ = 0;
};

struct Cursor {
  std::byte* at;
  std::int64_t step;
};

/// All comes by value, since a store could otherwise be to any of it. The fewer instructions an element takes, the
/// more of them the processor has in flight.
template <class Visit>
[[gnu::noinline]] void scatter_line(Cursor cell, Cursor position, Cursor value, std::int64_t count, std::uint32_t size,
                                    std::int64_t stride, Visit visit) {
  for (; count > 0; --count, cell.at += cell.step, position.at += position.step, value.at += value.step) {
    const auto place = element<std::uint32_t>(position.at);
    if (place < size) visit(cell.at + place * stride, value.at);
  }
}

/// `combine(cells, values, count)` takes adjacent elements.
template <class Combine>
void scatter_rows(const Scatter& scatter, Frame& frame, const Combine& combine) {
  const Form& form = scatter.form;
  const int along = form.row_axis();
  const auto size = static_cast<std::uint32_t>(scatter.size);
  const Strided positions = frame.view(scatter.positions);
  const Strided values = frame.view(scatter.values);
  Strided table = frame.settle(scatter.table);
  const std::int64_t stride = std::exchange(table.strides[scatter.axis], 0);
  const auto for_each_value = [&](int inner, const auto& visit) {
    for_each_position(form.extents, inner, [&](const Axes& at) {
      const auto cursor = [&](const Strided& tile) { return Cursor{tile.at(at, inner), tile.strides[inner]}; };
      scatter_line(cursor(table), cursor(positions), cursor(values), form.extents[inner], size, stride, visit);
    });
  };
  const int cell_size = itemsize(scatter.dtype);
  if (along > 0 && positions.strides[along] == 0 && values.strides[along] == form.itemsize &&
      table.strides[along] == cell_size) {
    RowQueue queue(combine, form.extents[along], cell_size, form.itemsize);
    for_each_value(along - 1, [&](std::byte* cells, std::byte* row) { queue.push(cells, row); });
  } else {
    for_each_value(along, [&](std::byte* cell, std::byte* value) { combine(cell, value, 1); });
  }
}

template <class Cell, class Value>
Step adding_step(const Scatter& scatter) {
  return [=](Frame& frame) {
    scatter_rows(scatter, frame, [](std::byte* cells, std::byte* values, std::int64_t count) {
      Cell* __restrict sums = &element<Cell>(cells);
      const Value* __restrict terms = &element<Value>(values);
      for (std::int64_t i = 0; i < count; ++i) sums[i] += terms[i];
    });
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
  return [=](Frame& frame) {
    scatter_rows(scatter, frame, [&](std::byte* cells, std::byte* values, std::int64_t count) {
      (count == 1 ? scatter.for_one : scatter.for_rows)(cells, cells, values, nullptr, count);
    });
  };
}

}  // namespace tegula::cpu
