// Views under the transforms. Each is a selection: a layout over the row-major elements of what it views.
#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "tensor/apply.h"
#include "tensor/transforms/tape.h"

namespace tegula::tensor {

/// Its `vjp` is `CotangentSum::add`, which needs to see the views of one tensor together.
class Selection : public Mark {
 public:
  explicit Selection(Layout layout) : layout_(std::move(layout)) {}

  const Layout& layout() const { return layout_; }

  std::string name() const override { return "view"; }
  std::vector<Tensor> jvp(const graph::Forward& call) const override;
  std::vector<Tensor> batch(const graph::Batch& call) const override;

 private:
  Layout layout_;
};

/// `selection` of each of `count` arrays of `elements`, which lie one after another.
Layout for_each_example(Layout selection, std::int64_t count, std::int64_t elements);

/// `target` with `update` in the place of `selection`, which reaches no element twice.
Tensor overwrite(const Tensor& target, const Tensor& update, const Layout& selection);

/// The cotangent of one tensor, gathered from its uses.
class CotangentSum {
 public:
  explicit CotangentSum(Shape shape) : shape_(std::move(shape)) {}

  void add(const Tensor& cotangent);
  /// The cotangent of a view.
  void add(Tensor cotangent, Layout selection);
  /// Nothing stands for zeros.
  Tensor total() &&;

 private:
  /// By their start and stop. They wait for each other, so that those of a `split` become one `concat`.
  using Slices = std::map<std::pair<std::int64_t, std::int64_t>, Tensor>;

  bool add_if_slice(const Tensor& cotangent, const Layout& selection);
  Tensor join_disjoint(Slices& slices, int axis) const;

  Shape shape_;
  Tensor sum_;
  std::map<int, Slices> slices_;  // By axis.
};

}  // namespace tegula::tensor
