#include "onnx/operators.h"

#include <algorithm>

#include "core/bits.h"
#include "core/extent.h"
#include "core/float_format.h"
#include "tegula/ops/elementwise.h"
#include "tegula/ops/manipulation.h"
#include "tegula/ops/reduction.h"

namespace tegula::onnx {
namespace {

using Table = std::map<std::string_view, const Operator*>;

const Table& table() {
  static const Table all = [] {
    Table rows;
    for (const Family family :
         {attention_operators(), control_operators(), convolution_operators(), creation_operators(),
          elementwise_operators(), indexing_operators(), layer_operators(), manipulation_operators(),
          quantization_operators(), recurrent_operators(), reduction_operators(), sampling_operators()}) {
      for (const Operator& op : family) rows[op.type] = &op;
    }
    return rows;
  }();
  return all;
}

}  // namespace

Names Operator::attribute_names() const {
  Names names;
  for (std::size_t start = 0; start < attributes.size(); start += names.back().size() + 1) {
    names.emplace_back(attributes.substr(start, attributes.find(' ', start) - start));
  }
  return names;
}

const Operator* find_operator(std::string_view type) {
  const auto found = table().find(type);
  return found != table().end() ? found->second : nullptr;
}

std::map<std::string, Names> supported_operators() {
  std::map<std::string, Names> supported;
  for (const auto& [type, op] : table()) supported.emplace(type, op->attribute_names());
  return supported;
}

Tensor cast(const Call& call, const Tensor& x, Dtype dtype) {
  if (!is_float8(dtype) || x.dtype() == dtype || call.integer("saturate", 1) == 0) return astype(x, dtype);
  const double largest = from_bits(FloatFormat::of(dtype).overflow - 1, dtype).to<double>();
  return astype(clip(wide(x), {-largest, largest}), dtype);
}

Tensor wide(const Tensor& x) { return is_narrow_float(x.dtype()) ? astype(x, float32) : x; }

Tensor largest_magnitude(const Tensor& x, const Axes& axes) {
  const Tensor largest = x.size() > 0 ? max(abs(x), {axes, true}) : sum(x, {axes, true});
  return where(largest > 0 && isfinite(largest), largest, 1);
}

std::int64_t extent_of(const Shape& shape, std::int64_t begin, std::int64_t end) {
  return element_count({shape.begin() + begin, shape.begin() + end});
}

Tensor along(const Tensor& vector, int axis, int rank) {
  Shape shape(rank, 1);
  shape[resolve_axis(axis, rank)] = vector.size();
  return reshape(vector, shape);
}

void require_rank(const Tensor& x, int least, int most) {
  require(x.ndim() >= least && x.ndim() <= most, "needs ", least == most ? str(least) : str(least, " to ", most),
          " axes, not shape ", x.shape());
}

Tensor over_softmax_axes(const Call& call, const Tensor& x, Tensor (*rows)(const Tensor&, int axis)) {
  if (call.opset() >= 13) return rows(x, call.axis(x.ndim(), -1));
  const int axis = call.axis(x.ndim(), 1);
  return reshape(rows(reshape(x, {extent_of(x.shape(), 0, axis), extent_of(x.shape(), axis, x.ndim())}), 1), x.shape());
}

}  // namespace tegula::onnx
