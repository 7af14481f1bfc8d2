// The forms that branches and loops take in C++. The rules are tested from Python, against PyTorch.
#include "tegula/control_flow.h"

#include <map>

#include "harness.h"

namespace tegula::test {
namespace {

Tensor on_cpu(const std::vector<float>& values) { return asarray(values, {std::ssize(values)}, {.device = "cpu"}); }

TEST(ControlFlow, LoopsCarryTrees) {
  using Pair = std::map<std::string, Tensor>;
  const auto next = [](const Pair& x) { return Pair{{"a", x.at("b")}, {"b", x.at("a") + x.at("b")}}; };
  const Pair start{{"a", on_cpu({0})}, {"b", on_cpu({1})}};
  expect_close(fori_loop(0, 10, [&](const Tensor&, const Pair& x) { return next(x); }, start).at("a"), {55});
  expect_close(while_loop([](const Pair& x) { return x.at("a") < 100; }, next, start).at("a"), {144});
}

TEST(ControlFlow, ComposesWithTheTransforms) {
  const auto product = [](const Tensor& xs) {
    const auto step = [](const Tensor& total, const Tensor& x) { return std::pair(total * x, total); };
    const Tensor all = scan(step, on_cpu({1}), xs, {.reverse = true}).first;
    const auto twice = remat([](const Tensor& x) { return 2 * x; });
    return sum(cond(all > 0, twice, [](const Tensor& x) { return -x; }, all));
  };
  const auto gradient = jit(grad(product));
  expect_close(gradient(on_cpu({2, 3, 4})), {24, 16, 12});
  expect_close(gradient(on_cpu({2, -3, 4})), {12, -8, 6});
}

}  // namespace
}  // namespace tegula::test
