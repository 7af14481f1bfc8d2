#pragma once

#include <initializer_list>
#include <optional>
#include <utility>
#include <vector>

namespace tegula {

/// One axis, several, or by default all of them.
class Axes {
 public:
  Axes() = default;
  Axes(int axis) : list_(std::vector<int>{axis}) {}
  Axes(std::initializer_list<int> axes) : list_(axes) {}
  Axes(std::vector<int> axes) : list_(std::move(axes)) {}

  /// Nothing stands for all.
  const std::optional<std::vector<int>>& list() const { return list_; }

 private:
  std::optional<std::vector<int>> list_;
};

}  // namespace tegula
