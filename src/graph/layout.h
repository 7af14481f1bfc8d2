// Where the elements of a view lie. Every view is one layout over the row-major elements of what it views.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tegula/shape.h"

namespace tegula::graph {

/// In elements. An axis of extent 1 has stride 0, and an empty layout has no other stride or offset, so that layouts
/// which reach the same elements are equal.
struct Layout {
  Shape shape;
  Strides strides;
  std::int64_t offset = 0;

  static Layout of(Shape shape, Strides strides, std::int64_t offset = 0);
  static Layout row_major(const Shape& shape);

  std::int64_t size() const;
  /// Its elements, less those that broadcasting repeats.
  std::int64_t distinct_size() const;
  /// The first element in memory that it reaches, and the one after the last.
  std::int64_t begin() const;
  std::int64_t end() const;
  /// Whether it walks adjacent elements in order, from wherever it starts.
  bool is_row_major() const;

  friend bool operator==(const Layout&, const Layout&) = default;
};

/// The layout of the view that `selection` takes of the row-major elements of `inner`, if strides can express it.
std::optional<Layout> compose(const Layout& selection, const Layout& inner);

/// Makes two axes of one, the second of extent `inner_extent`.
struct AxisSplit {
  int axis = 0;
  std::int64_t inner_extent = 1;
};
Layout split_axis(Layout layout, AxisSplit split);

/// A split of an axis of `selection` that runs across several of `inner`, and so keeps them from composing.
std::optional<AxisSplit> find_split(const Layout& selection, const Layout& inner);

/// Appends the bytes of a number or a list to the key of a cache.
void append_key(std::string& key, std::int64_t number);
void append_key(std::string& key, const Layout& layout, std::int64_t added_offset = 0);

}  // namespace tegula::graph
