// The forms that the transforms take in C++. The rules are tested from Python, against PyTorch.
#include <cmath>
#include <map>

#include "harness.h"

namespace tegula::test {
namespace {

Tensor on_cpu(const std::vector<float>& values, const Shape& shape = {2}) {
  return asarray(values, shape, {.device = "cpu"});
}

Tensor cubes(const Tensor& x) { return sum(x * x * x); }

TEST(Transforms, GradientsHaveTheContainersOfTheirParameters) {
  using Model = std::map<std::string, std::vector<Tensor>>;
  const auto loss = [](const Model& model, int power, const Tensor& x) {
    return std::pair(sum(model.at("weights")[0] * pow(x, power)), std::string("aux"));
  };
  const Model model{{"weights", {on_cpu({1, 2}), on_cpu({0, 0})}}};
  const auto [result, gradients] = value_and_grad<0, 2>(loss)(model, 2, on_cpu({3, 4}));
  expect_close(result.first, {41});
  expect_close(std::get<0>(gradients).at("weights")[0], {9, 16});
  expect_close(std::get<0>(gradients).at("weights")[1] + 1, {1, 1});
  expect_close(std::get<1>(gradients), {6, 16});

  const auto [by_x, aux] = grad<2>(loss)(model, 1, on_cpu({3, 4}));
  expect_close(by_x, {1, 2});
  EXPECT_EQ(aux, "aux");
}

TEST(Transforms, TheyComposeWithEachOtherAndWithJit) {
  const Tensor x = on_cpu({1, 2});
  expect_close(jit(grad(cubes))(x), {3, 12});
  expect_close(grad(jit(cubes))(x), {3, 12});
  expect_close(jit(vmap(grad(grad(cubes))))(x), {6, 12});
  expect_close(jvp(grad(cubes), std::tuple(x), std::tuple(x)).second, {6, 24});
  const auto [y, pull_back] = vjp(grad(cubes), x);
  expect_close(y, {3, 12});
  expect_close(std::get<0>(pull_back(x)), {6, 24});
}

TEST(Transforms, VmapTakesAnAxisForEachParameterAndResult) {
  const auto both = [](const Tensor& column, const Tensor& shared) { return std::pair(column * shared, shared); };
  const Tensor matrix = on_cpu({1, 2, 3, 4}, {2, 2});
  const auto [scaled, same] = vmap(both, {{1, std::nullopt}, {0, std::nullopt}})(matrix, on_cpu({1, 10}));
  expect_close(scaled, {1, 30, 2, 40});
  expect_close(same, {1, 10});
  expect_error([&] { vmap(both, {.in_axes = {0, 0, 0}})(matrix, matrix); }, ErrorCode::invalid_argument,
               "3 axes for 2");
}

TEST(Transforms, AKernelTakesItsOwnDerivative) {
  const auto kernel = [](const lang::View& x, const lang::View& y) { store(y, {0}, lang::exp(load(x, {0}, {2}))); };
  const auto bare = [&](const Tensor& x) { return launch(kernel, {1}, x, out(x.shape(), x.dtype()))[0]; };
  const auto own = custom_vjp(bare, [](const auto&, const Tensor& y, const Tensor& g) { return std::tuple(g * y); });
  const Tensor x = on_cpu({0, 1});
  expect_close(grad([&](const Tensor& a) { return sum(own(a) + stop_gradient(a)); })(x), {1, std::exp(1.0)});
  expect_error([&] { grad([&](const Tensor& a) { return sum(bare(a)); })(x); }, ErrorCode::unsupported,
               "kernel: has no derivative");
}

}  // namespace
}  // namespace tegula::test
