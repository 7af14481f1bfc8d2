// How many launches a computation takes, and that fusing it changes no values.
#include <cmath>

#include "harness.h"

namespace tegula::test {
namespace {

TEGULA_ON_EACH_DEVICE(Fusion);

using Inputs = const std::vector<Tensor>&;
/// `cut` marks the places where the unfused form goes through memory.
using Cut = Tensor (*)(const Tensor&);
using Function = std::function<Tensor(Inputs, Cut)>;

const Target gpu{.execution = Execution::threads,
                 .compute_units = 132,
                 .max_threads = 1024,
                 .block_threads = 256,
                 .resident_threads = 2048,
                 .lanes = 32,
                 .local_bytes = 96 << 10,
                 .rates = {.flops = 6e13, .launch_seconds = 2e-6},
                 .converts_half = true};

void expect_launches(int launches, Inputs inputs, const Function& function) {
  const auto fused = jit([&](Inputs x) { return function(x, [](const Tensor& same) { return same; }); });
  const Explanation explanation = fused.explain(inputs, {.target = gpu});
  EXPECT_EQ(explanation.launches, launches) << explanation.graph;
  expect_close(fused(inputs), function(inputs, stored));
}

Tensor linear(const Tensor& x, const Tensor& weight) { return matmul(x, matrix_transpose(weight)); }

TEST_P(Fusion, ChainsCrossViews) {
  expect_launches(1, {noise({6, 35}), noise({35, 6}), noise({7})}, [](Inputs x, Cut cut) {
    const Tensor sum = cut(exp(x[0]) + matrix_transpose(x[1]));
    const Tensor gated = cut(sum * sigmoid(sum));
    return flip(cut(reshape(gated, {6, 5, 7}) - x[2]), 1) * 2;
  });
}

TEST_P(Fusion, MoreInputsThanBindings) {
  std::vector<Tensor> inputs;
  std::vector<double> want(9);
  for (int i = 0; i < 70; ++i) {
    const std::vector<double> values = inputs.emplace_back(noise({9})).to_vector<double>();
    for (std::size_t j = 0; j < want.size(); ++j) want[j] += values[j];
  }
  Tensor total = inputs.front();
  for (std::size_t i = 1; i < inputs.size(); ++i) total = total + inputs[i];
  expect_close(total, want);
  expect_close(sum(stack(inputs), {.axis = 0}), want);
}

TEST_P(Fusion, ReductionsTakeProducersAndConsumers) {
  expect_launches(1, {noise({5, 9, 33}), noise({33})},
                  [](Inputs x, Cut cut) { return sqrt(cut(mean(cut(square(x[0] - x[1])), {.axis = {0, 2}}))); });
  expect_launches(2, {noise({100'003})}, [](Inputs x, Cut cut) { return argmax(cut(abs(x[0]))); });
}

TEST_P(Fusion, LongSumsKeepTheirPrecision) {
  constexpr std::int64_t count = 3'000'001;
  expect_close(sum(full({count}, 0.1, {.device = here()})), {count * double{0.1F}}, 2e-6);
}

TEST_P(Fusion, RowsOfAnyLengthTakeOneKernel) {
  for (const std::int64_t length : {5, 1024, 20'001}) {
    const std::vector inputs{noise({3, length}), noise({length}), noise({length})};
    expect_launches(1, inputs, [](Inputs x, Cut cut) { return softmax(cut(x[0] * x[1])); });
    expect_launches(1, inputs, [](Inputs x, Cut) { return layer_norm(x[0], {.weight = x[1], .bias = x[2]}); });

    std::vector<double> want = inputs[1].to_vector<double>();
    double total = 0;
    for (const double value : want) total += std::exp(value);
    for (double& value : want) value -= std::log(total);
    expect_close(log_softmax(inputs[1]), want);
  }
}

TEST_P(Fusion, ProductsTakeEpiloguesThroughReshapes) {
  expect_launches(1, {noise({2, 11, 24}), noise({40, 24}), noise({40}), noise({2, 11, 40})},
                  [](Inputs x, Cut cut) { return gelu(cut(linear(x[0], x[1])) + x[2]) + x[3]; });
}

TEST_P(Fusion, AStoredProductIsNotTakenFromItsOtherReader) {
  expect_launches(2, {noise({12, 12}), noise({12, 12})}, [](Inputs x, Cut cut) {
    const Tensor product = cut(matmul(x[0], x[1]));
    return product + matrix_transpose(product);
  });
}

TEST_P(Fusion, AStoredValueFeedsItsFirstReader) {
  expect_launches(2, {noise({40, 24}), noise({24, 24}), noise({24})}, [](Inputs x, Cut cut) {
    const Tensor before = cut(cut(linear(x[0], x[1])) + x[2]);
    return cut(linear(cut(tanh(before)), x[1])) * before;
  });
}

TEST_P(Fusion, AGatedLayerOfOneTokenTakesTwoLaunches) {
  const std::vector inputs{noise({1, 1, 72}), noise({72}), noise({50, 72}), noise({50, 72}), noise({72, 50})};
  expect_launches(2, inputs, [](Inputs x, Cut cut) {
    const Tensor normed = cut(rms_norm(x[0], {.weight = x[1]}));
    const Tensor gated = cut(silu(cut(linear(normed, x[2]))) * cut(linear(normed, x[3])));
    return x[0] + cut(linear(gated, x[4]));
  });
}

TEST_P(Fusion, RepeatedAndUnusedOperationsCostNothing) {
  expect_launches(1, {noise({4, 4})}, [](Inputs x, Cut) {
    const Tensor unused = matmul(x[0], exp(x[0]));
    return matmul(x[0], x[0]) * matmul(x[0], x[0]);
  });
}

TEST_P(Fusion, ADecoderLayerTakesSixLaunches) {
  constexpr std::int64_t layers = 3, heads = 4, key_heads = 2, dim = 16, width = heads * dim, capacity = 1024;
  const Tensor scale = noise({width}), frequencies = noise({dim / 2}), qkv = noise({2 * width, width});
  const Tensor mix = noise({width, width}), gate = noise({96, width}), up = noise({96, width});
  const Tensor down = noise({width, 96});
  const auto step = [&](Tensor x, const Tensor& position, std::vector<Tensor> cache) {
    for (std::size_t i = 0; i < cache.size(); i += 2) {
      const Tensor projected = reshape(linear(rms_norm(x, {.weight = scale}), qkv), {1, 1, -1, dim});
      const auto parts = split(swapaxes(projected, 1, 2), std::vector{heads, heads + key_heads}, 1);
      cache[i] = update_slice(cache[i], rope(parts[1], position, frequencies), {0, 0, position, 0});
      cache[i + 1] = update_slice(cache[i + 1], parts[2], {0, 0, position, 0});
      const Tensor mixed = attention(rope(parts[0], position, frequencies), cache[i], cache[i + 1],
                                     {.causal = true, .key_length = position + 1});
      x = x + linear(reshape(swapaxes(mixed, 1, 2), {1, 1, width}), mix);
      const Tensor normed = rms_norm(x, {.weight = scale});
      x = x + linear(silu(linear(normed, gate)) * linear(normed, up), down);
    }
    return std::pair(x, cache);
  };
  const auto compiled = jit(step, {.donate = {2}});
  const Tensor x = noise({1, 1, width}), position = list<int>({5});
  std::vector<Tensor> cache(2 * layers);
  for (Tensor& part : cache) part = noise({1, key_heads, capacity, dim});

  const Explanation explanation = compiled.explain(x, position, cache, {.target = gpu});
  EXPECT_LE(explanation.launches, 6 * layers + 1) << explanation.graph;
  EXPECT_LT(explanation.arena_bytes, 4096);
  const auto [want, want_cache] = step(x, position, cache);
  eval({want});
  const auto [got, got_cache] = compiled(x, position, std::move(cache));
  expect_close(got, want);
  expect_close(got_cache.back(), want_cache.back());
}

TEST_P(Fusion, OtherSizesShareKernels) {
  const auto function = jit([](const Tensor& x) { return sum(softmax(x * 3), {.axis = 0}); });
  const auto source = [&](const Shape& shape) {
    return to_string(function.explain(noise(shape), {.emit = Emit::tile, .target = gpu}));
  };
  EXPECT_EQ(source({21, 901}), source({23, 1001}));
}

TEST(Explain, ShowsGroupsAndSources) {
  const Tensor x = stored(ones({64, 64}, {.device = "cpu"}));
  const Tensor y = relu(matmul(x, x));
  const auto shows = [&](Emit emit, const char* words) {
    const std::string text = to_string(explain({y}, {.emit = emit}));
    EXPECT_NE(text.find(words), std::string::npos) << text;
  };
  shows(Emit::graph, "launch 0: matmul_relu");
  shows(Emit::tile, "dot");
  shows(Emit::cuda, "__global__");
  shows(Emit::wgsl, "@compute");
}

}  // namespace
}  // namespace tegula::test
