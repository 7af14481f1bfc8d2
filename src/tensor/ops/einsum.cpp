#include "tegula/ops/einsum.h"

#include <algorithm>

#include "core/extent.h"
#include "tegula/ops.h"
#include "tensor/apply.h"
#include "tensor/promotion.h"

namespace tegula {

using namespace tensor;

namespace {

/// Axes under an ellipsis are labelled with the last of these, so that they align from the right.
constexpr std::string_view broadcast_labels = "01234567";

bool has(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }

/// A tensor with a label for each axis.
struct Term {
  Tensor tensor;
  std::string labels;

  /// Those of `wanted` that it has, in that order.
  Tensor arranged(std::string_view wanted) const {
    std::vector<int> axes;
    for (const char label : wanted) axes.push_back(static_cast<int>(labels.find(label)));
    return permute_dims(tensor, axes);
  }

  Shape extents(std::string_view wanted) const {
    Shape shape;
    for (const char label : wanted) shape.push_back(tensor.shape()[labels.find(label)]);
    return shape;
  }
};

std::string spell_out(std::string_view subscripts, std::string labels, std::int64_t broadcast_rank) {
  const std::size_t dots = labels.find("...");
  if (dots != std::string::npos) labels.erase(dots, 3);
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  require(std::ranges::all_of(labels, is_letter), "einsum: subscripts are letters and one ellipsis, not '", subscripts,
          "'");
  if (dots == std::string::npos || broadcast_rank <= 0) return labels;
  return labels.insert(dots, broadcast_labels.substr(broadcast_labels.size() - broadcast_rank));
}

/// Axes of one label become their diagonal, which is a view.
Term without_repeats(const Term& term) {
  const Layout whole = Layout::row_major(term.tensor.shape());
  Layout diagonal;
  std::string labels;
  for (std::size_t axis = 0; axis < term.labels.size(); ++axis) {
    const std::size_t first = labels.find(term.labels[axis]);
    if (first == std::string::npos) {
      labels += term.labels[axis];
      diagonal.shape.push_back(whole.shape[axis]);
      diagonal.strides.push_back(whole.strides[axis]);
      continue;
    }
    require(diagonal.shape[first] == whole.shape[axis], "einsum: the axes '", term.labels[axis], "' of shape ",
            whole.shape, " differ");
    diagonal.strides[first] += whole.strides[axis];
  }
  if (labels == term.labels) return term;
  return {view(term.tensor, Layout::of(diagonal.shape, diagonal.strides, 0)), labels};
}

Term summed_but_for(const Term& term, std::string_view needed) {
  std::vector<int> axes;
  std::string kept;
  for (int axis = 0; axis < term.tensor.ndim(); ++axis) {
    has(needed, term.labels[axis]) ? kept.push_back(term.labels[axis]) : axes.push_back(axis);
  }
  if (axes.empty()) return term;
  return {astype(sum(term.tensor, {.axis = axes}), term.tensor.dtype()), kept};
}

Term multiplied(Term a, Term b, const std::string& needed) {
  a = summed_but_for(a, needed + b.labels);
  b = summed_but_for(b, needed + a.labels);
  std::string batch, rows, inner, columns;
  for (const char label : a.labels) (!has(b.labels, label) ? rows : has(needed, label) ? batch : inner) += label;
  for (const char label : b.labels) {
    if (!has(a.labels, label)) columns += label;
  }
  const Shape batches = tensor::broadcast_shapes("einsum", a.extents(batch), b.extents(batch));
  const Shape terms = tensor::broadcast_shapes("einsum", a.extents(inner), b.extents(inner));
  const auto joined = [&](const Shape& first, const Shape& second) {
    Shape shape = batches;
    for (const Shape* part : {&first, &second}) shape.insert(shape.end(), part->begin(), part->end());
    return shape;
  };
  const auto matrices = [&](const Tensor& x, const Shape& down, const Shape& across) {
    return reshape(broadcast_to(x, joined(down, across)),
                   {element_count(batches), element_count(down), element_count(across)});
  };
  const Tensor left = matrices(a.arranged(batch + rows + inner), a.extents(rows), terms);
  const Tensor right = matrices(b.arranged(batch + inner + columns), terms, b.extents(columns));
  return {reshape(inner.empty() ? left * right : matmul(left, right), joined(a.extents(rows), b.extents(columns))),
          batch + rows + columns};
}

}  // namespace

Tensor einsum(std::string_view subscripts, const std::vector<Tensor>& operands) {
  std::string text(subscripts);
  std::erase(text, ' ');
  const std::size_t arrow = std::min(text.find("->"), text.size());
  require(std::count(text.begin(), text.end(), ',') + 1 == std::ssize(operands), "einsum: '", subscripts,
          "' does not describe ", operands.size(), " operands");

  std::vector<Term> terms;
  std::string all;
  std::size_t start = 0;
  const std::vector<Tensor> met = meet("einsum", Domain::any, {operands.begin(), operands.end()});
  const Dtype dtype = met.front().dtype();
  for (const Tensor& narrow : met) {
    // FP8 is too coarse for partial results.
    const Tensor operand = is_float8(dtype) ? astype(narrow, float32) : narrow;
    const std::size_t end = std::min(text.find(',', start), arrow);
    const std::string given = text.substr(std::min(start, end), end - std::min(start, end));
    const std::string labels = spell_out(subscripts, given, operand.ndim() + 3 - std::ssize(given));
    require(std::ssize(labels) == operand.ndim(), "einsum: '", given, "' does not describe shape ", operand.shape());
    terms.push_back(without_repeats({operand, labels}));
    all += labels;
    start = end + 1;
  }

  std::ranges::sort(all);
  const auto broadcast_rank = std::ranges::count_if(broadcast_labels, [&](char label) { return has(all, label); });
  std::string result = spell_out(subscripts, arrow < text.size() ? text.substr(arrow + 2) : "...", broadcast_rank);
  for (const char label : all) {
    if (has(broadcast_labels, label)) {
      require(has(result, label), "einsum: the result of '", subscripts, "' needs an ellipsis");
    } else if (arrow == text.size() && std::ranges::count(all, label) == 1) {
      result += label;
    }
  }
  for (const char label : result) {
    require(has(all, label) && std::ranges::count(result, label) == 1, "einsum: '", label, "' in the result of '",
            subscripts, "' is repeated, or is in no operand");
  }

  Term product = terms.front();
  for (std::size_t i = 1; i < terms.size(); ++i) {
    std::string needed = result;
    for (std::size_t later = i + 1; later < terms.size(); ++later) needed += terms[later].labels;
    product = multiplied(product, terms[i], needed);
  }
  const Tensor sums = summed_but_for(product, result).arranged(result);
  return is_float8(dtype) ? astype(sums, dtype) : sums;
}

}  // namespace tegula
