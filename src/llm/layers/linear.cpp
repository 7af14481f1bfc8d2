#include "llm/layers/linear.h"

#include <span>

#include "tegula/ops.h"

namespace tegula::llm {
namespace {

using tensor::PackedMatrix;

Weight weight_of(const Projection& projection, std::int64_t inputs, const LinearOptions& options) {
  const auto& [name, outputs, reorder] = projection;
  return {name + ".weight", options.transposed ? Shape{inputs, outputs} : Shape{outputs, inputs}, options.transposed,
          reorder};
}

bool is_biased(const Loader& loader, const Projection& projection, const LinearOptions& options) {
  return loader.is_gguf() ? loader.has(projection.name + ".bias") : options.bias;
}

Linear load_joined(const Loader& loader, std::span<const Projection> projections, std::int64_t inputs,
                   const LinearOptions& options, bool biased) {
  std::vector<Weight> weights, biases;
  for (const Projection& projection : projections) {
    weights.push_back(weight_of(projection, inputs, options));
    biases.push_back({.name = projection.name + ".bias", .shape = {projection.outputs}, .prepare = projection.reorder});
  }
  Linear module = make_linear(loader, loader.matrix(weights));
  if (biased) module.bias = loader.tensor(biases);
  return module;
}

}  // namespace

Tensor linear(const Tensor& x, const Matrix& w) {
  const auto* packed = std::get_if<PackedMatrix>(&w);
  return packed != nullptr ? tensor::linear(x, *packed) : matmul(x, matrix_transpose(std::get<Tensor>(w)));
}

Tensor wide_linear(const Tensor& x, const Matrix& w) {
  return std::visit([&](const auto& weights) { return tensor::wide_linear(x, weights); }, w);
}

Tensor look_up(const Matrix& table, const Tensor& ids, Dtype dtype) {
  const auto* packed = std::get_if<PackedMatrix>(&table);
  if (packed == nullptr) return take(std::get<Tensor>(table), ids, {.axis = 0});
  return tensor::unpack({take(packed->words, ids, {.axis = 0}), packed->packing, packed->length}, dtype);
}

Tensor scaled(const Tensor& x, double factor) {
  return factor == 1 ? x : astype(astype(x, float32) * factor, x.dtype());
}

Tensor Linear::operator()(const Tensor& x) const {
  const Tensor product = narrowing.multiply(x, weight, linear);
  return bias ? product + *bias : product;
}

Linear make_linear(const Loader& loader, Matrix weight) {
  const Narrowing narrowing(loader, weight);
  return {std::move(weight), {}, narrowing};
}

Linear load_linear(const Loader& loader, const Projection& projection, std::int64_t inputs,
                   const LinearOptions& options) {
  return load_joined(loader, {&projection, 1}, inputs, options, is_biased(loader, projection, options));
}

std::vector<Tensor> Projections::operator()(const Tensor& x) const {
  std::vector<Tensor> results;
  for (const Linear& product : products) {
    const Tensor joined = product(x);
    for (std::int64_t start = 0; start < joined.shape(-1); start += results.back().shape(-1)) {
      results.push_back(slice(joined, -1, {start, start + sizes[results.size()]}));
    }
  }
  return results;
}

Projections load_projections(const Loader& loader, const std::vector<Projection>& projections, std::int64_t inputs,
                             const LinearOptions& options) {
  const bool biased = is_biased(loader, projections.front(), options);
  const auto weight = [&](const Projection& projection) { return weight_of(projection, inputs, options); };
  Projections result;
  for (auto first = projections.begin(), end = first; first != projections.end(); first = end) {
    for (; end != projections.end() && loader.are_packed_alike(weight(*first), weight(*end)); ++end) {
      result.sizes.push_back(end->outputs);
    }
    result.products.push_back(load_joined(loader, {first, end}, inputs, options, biased));
  }
  return result;
}

}  // namespace tegula::llm
