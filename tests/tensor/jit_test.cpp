#include <map>
#include <thread>

#include "device/kernel_cache.h"
#include "graph/node.h"
#include "harness.h"

namespace tegula::test {
namespace {

TEGULA_ON_EACH_DEVICE(Jit);

const void* memory_of(const Tensor& x) { return stored(x).node()->value->storage->buffer.get(); }

auto make_writer() {
  return jit([](const Tensor& cache, const Tensor& row, const Tensor& at) { return update_slice(cache, row, {at}); },
             {.donate = {0}});
}

TEST_P(Jit, TracesOnceForEachShapeAndForgetsTheOldest) {
  int traces = 0;
  const auto twice = jit([&](const Tensor& x) { return ++traces, x * 2; }, {.cache_capacity = 2});
  for (const std::int64_t length : {1, 2, 1, 3, 1, 2}) {
    expect_close(twice(ones({length}, {.device = here()})), std::vector(length, 2.0));
  }
  EXPECT_EQ(traces, 4);
  EXPECT_EQ(twice.cache_size(), 2);
}

TEST(JitTrees, KeysAndLengthsChooseTheProgram) {
  using Tree = std::map<std::string, std::vector<Tensor>>;
  const auto twice = jit([](const Tree& tree) { return tree_map([](const Tensor& x) { return x + x; }, tree); });
  const Tensor one = ones({1}, {int32, "cpu"});
  EXPECT_EQ(twice({{"a", {one}}}).at("a")[0].item<int>(), 2);
  EXPECT_EQ(twice({{"a", {one + 1}}}).at("a")[0].item<int>(), 4);
  EXPECT_EQ(twice({{"b", {one}}}).at("b")[0].item<int>(), 2);
  EXPECT_EQ(twice({{"b", {one}}, {"c", {}}}).size(), 2);
  EXPECT_EQ(twice.cache_size(), 3);
}

TEST_P(Jit, RowsOfAMatrixShareATrace) {
  const auto both = jit([](const Tensor& x) { return std::pair(x + 1, flip(x)); });
  const Tensor numbers = arange(12, {float32, here()});
  for (const double first : {0, 4, 8}) {
    const auto start = static_cast<std::int64_t>(first);
    const auto [next, reversed] = both(slice(numbers, 0, {start, start + 2}));
    expect_close(next, {first + 1, first + 2});
    expect_close(reversed, {first + 1, first});
  }
  EXPECT_EQ(both.cache_size(), 1);
}

TEST_P(Jit, NumbersAreWeakRunTimeValues) {
  const auto scale = jit([](const Tensor& x, const Tensor& factor) { return x * (factor + 1) - factor; });
  const Tensor x = astype(list<float>({1, 2}), bfloat16);
  EXPECT_EQ(scale(x, 0.5).dtype(), bfloat16);
  expect_close(scale(x, 0.5), {1, 2.5});
  expect_close(scale(x, 3.0), {1, 5});
  EXPECT_EQ(scale.cache_size(), 1);
}

TEST_P(Jit, OtherConstantsCompileNothing) {
  const Tensor x = list<float>({1, 2});
  eval({x * 0.25});
  const std::size_t compilations = here().kernels().compilations();
  expect_close(x * 7.0, {7, 14});
  EXPECT_EQ(here().kernels().compilations(), compilations);
}

TEST_P(Jit, CapturedTensorsAreComputedOnceAndFunctionsNest) {
  const Tensor weight = matmul(noise({3, 3}), noise({3, 3}));
  const auto inner = jit([&](const Tensor& x, const Tensor& bias) { return matmul(x, weight) + bias; });
  const auto outer = jit([&](const Tensor& x) { return relu(inner(x, 1)); });
  const Tensor x = noise({2, 3});
  EXPECT_EQ(outer.explain(x).launches, 1);
  expect_close(outer(x), relu(matmul(x, weight) + 1));
}

TEST_P(Jit, NoReplayOverwritesALiveResult) {
  const auto next = jit([](const Tensor& x) { return x + 1; });
  std::vector<Tensor> results{list<float>({0})};
  for (int i = 0; i < 4; ++i) results.push_back(next(results.back()));
  expect_close(concat(results), {0, 1, 2, 3, 4});
}

TEST_P(Jit, ADonatedTensorIsUpdatedInPlace) {
  const auto write = make_writer();
  Tensor cache = zeros({4}, {.device = here()});
  const void* memory = memory_of(cache);
  for (const int at : {0, 1, 3}) cache = write(std::move(cache), list<float>({at + 1.0F}), at);
  EXPECT_EQ(memory_of(cache), memory);
  expect_close(cache, {1, 2, 0, 4});
}

TEST_P(Jit, ADonatedTensorThatIsStillHeldIsCopied) {
  const auto write = make_writer();
  const Tensor row = list<float>({9});
  for (const auto hold : {+[](const Tensor& x) { return x; }, +[](const Tensor& x) { return reshape(x, {1, 2}); },
                          +[](const Tensor& x) { return x * 1; }}) {
    Tensor cache = list<float>({1, 2});
    const Tensor held = hold(cache);
    expect_close(write(std::move(cache), row, 0), {9, 2});
    expect_close(held, {1, 2});
  }
}

TEST_P(Jit, AnUpdateLeavesTheOldValueToItsLaterReaders) {
  const auto shift = jit(
      [](const Tensor& x) {
        const Tensor moved = update_slice(x, slice(x, 0, {0, 3}), {1});
        return std::pair(moved, moved - x);
      },
      {.donate = {0}});
  const auto [moved, change] = shift(list<float>({1, 2, 4, 8}));
  expect_close(moved, {1, 1, 2, 4});
  expect_close(change, {0, -1, -2, -4});
}

TEST_P(Jit, ThreadsShareFunctionsAndLazyTensors) {
  const auto total = jit([](const Tensor& x, const Tensor& more) { return sum(x + more); });
  const Tensor shared = arange(100, {float32, here()}) * 2;
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&, i] {
      for (int call = 0; call < 10; ++call) EXPECT_EQ(total(shared, i).item<int>(), 9900 + 100 * i);
    });
  }
}

TEST_P(Jit, StandInsCannotBeReadOrKept) {
  Tensor escaped;
  const Tensor x = noise({1});
  expect_error([&] { jit([&](const Tensor& a) { return a * (escaped = a).item<float>(); })(x); },
               ErrorCode::invalid_argument, "no values to read");
  expect_error([&] { escaped + x; }, ErrorCode::invalid_argument, "escaped");
  expect_error([&] { jit([&](const Tensor&) { return escaped; })(x); }, ErrorCode::invalid_argument, "escaped");
}

}  // namespace
}  // namespace tegula::test
