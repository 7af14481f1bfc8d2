// Laziness, errors, users' kernels and shared memory.
#include "harness.h"

namespace tegula::test {
namespace {

TEGULA_ON_EACH_DEVICE(Tensors);

void scale_and_count(const lang::View& x, const lang::Tile& factor, std::int64_t width, const lang::View& y,
                     const lang::View& counts) {
  const lang::Tile start = lang::block_id(0) * width;
  store(y, {start}, load(x, {start}, {width}) * factor);
  store(counts, {lang::block_id(0)}, load(counts, {lang::block_id(0)}) + 1);
}

TEST_P(Tensors, AKernelIsAnOperator) {
  const auto run = [](const Tensor& x, const Tensor& counts) {
    return launch(scale_and_count, {2}, flip(x + 1), 0.5, 2, out({5}, float32, 7), inout(counts));
  };
  const Tensor x = list<float>({1, 3, 5, 7});
  const Tensor counts = list<int>({10, 20});
  for (const auto& [y, counted] : {run(x, counts), jit(run)(x, counts)}) {
    expect_close(y, {4, 3, 2, 1, 7});
    expect_close(counted, {11, 21});
  }
  expect_close(counts, {10, 20});
}

TEST_P(Tensors, BracesListPositionsAndAxes) {
  const Tensor x = list<float>({1, 2, 3, 4, 5, 6});
  EXPECT_EQ(split(x, {2}).front().size(), 2);
  EXPECT_EQ(split(x, 2).front().size(), 3);
  EXPECT_EQ(squeeze(reshape(x, {1, 6, 1, 1}), {0, 2}).shape(), (Shape{6, 1}));
}

TEST(Kernels, AreShownAndCheckedUnderTheirNames) {
  const auto race = [](const lang::View& y) { store(y, {1}, lang::block_id(0)); };
  const std::string place = "tensor_test.cpp:" + std::to_string(__LINE__ - 1);
  const auto [y] = launch({.name = "race", .device = device("cpu", {.checked = true})}, race, {2}, out({2}, int32, 0));
  for (const auto& [emit, words] :
       {std::pair(Emit::tile, "block_id"), {Emit::cuda, "__global__"}, {Emit::wgsl, "@compute"}}) {
    const std::string text = to_string(explain({y}, {.emit = emit}));
    EXPECT_NE(text.find(words, text.find("// race")), std::string::npos) << text;
  }
  expect_error([y = y] { y.to_vector<int>(); }, ErrorCode::invalid_argument,
               place + ": in kernel 'race', block [1] writes element [1] of argument 0, which block [0] writes");
}

TEST_P(Tensors, AFailedCheckSpoilsItsResultsForGood) {
  const Tensor table = list<float>({1, 2, 3});
  const Tensor bad = stored(take(table, list<int>({0, 3})));
  const Tensor derived = stored(bad * 2);
  const std::string words = "take: index 3 is out of range for an axis of length 3";
  expect_error([&] { synchronize(here()); }, ErrorCode::out_of_range, words);
  for (const Tensor& x : {bad, derived, bad + 1}) {
    expect_error([&] { x.to_vector<float>(); }, ErrorCode::out_of_range, words);
  }
  expect_close(take(table, list<int>({-1, 0})), {3, 1});
  expect_close(take(table, list<std::int64_t>({-1, 1, 1LL << 32}), {.mode = IndexMode::drop}), {0, 2, 0});
  expect_error([&] { update_slice(table, list<float>({0, 0}), {list<int>({2})}).to_vector<float>(); },
               ErrorCode::out_of_range, "offset 2 on axis 0 is not between 0 and 1");
}

TEST_P(Tensors, ComputedIndicesRaiseNothingBeyondTheirEnd) {
  expect_close(take(list<float>({1, 2, 3}), list<int>({10, 12, 11}) - 10), {1, 3, 2});
}

TEST_P(Tensors, EmptyAxesAndRankZero) {
  const Tensor empty = noise({3, 0});
  EXPECT_TRUE(exp(empty).to_vector<float>().empty());
  expect_close(sum(empty, {.axis = 1}) + 1, {1, 1, 1});
  expect_close(matmul(empty, noise({0, 1})) + 1, {1, 1, 1});
  expect_close(concat({empty, ones({3, 1}, {.device = here()}) * 2}, 1), {2, 2, 2});
  EXPECT_EQ((max(full({}, 4, {.device = here()})) * 2).item<int>(), 8);
  EXPECT_EQ(jit([](const Tensor& x) { return x * 2; })(empty).shape(), (Shape{3, 0}));
}

TEST_P(Tensors, AHeldValueIsComputedOnce) {
  const Tensor held = exp(noise({5}));
  eval({sum(held)});
  EXPECT_EQ(explain({held}).launches, 0);
}

TEST(Tensor, LongChainsOverflowNoStack) {
  const auto chain = [] {
    Tensor x = zeros({2}, {int32, "cpu"});
    const Tensor one = stored(ones_like(x));
    for (int i = 0; i < 100'000; ++i) x = x + one;
    return x;
  };
  chain();
  EXPECT_EQ(chain().to_vector<int>(), (std::vector{100'000, 100'000}));
}

TEST(Tensor, ErrorsNameTheOperatorAndTheValues) {
  const Tensor x = zeros({2, 3}, {.device = "cpu"});
  const auto refused = [](const std::function<void()>& action, const char* words) {
    expect_error(action, ErrorCode::invalid_argument, words);
  };
  refused([&] { x + matrix_transpose(x); }, "add: shapes [2, 3] and [3, 2] do not broadcast");
  refused([&] { matmul(x, x); }, "matmul: shapes [2, 3] and [2, 3]");
  refused([&] { sum(x, {.axis = 2}); }, "sum: axis 2 is out of range for rank 2");
  refused([&] { astype(x, uint8) + 300; }, "add: the number 300 does not fit in uint8");
  refused([&] { x* x.to_device(device("cpu", {.threads = 1})); }, "multiply: the tensors are on different devices");
  refused([] { Tensor().shape(); }, "holds nothing");
}

TEST(Tensor, BorrowedMemoryIsReadAtTheCallAndNeverWritten) {
  const auto values = std::make_shared<std::vector<float>>(std::vector<float>{0, 1, 2, 3});
  const auto bytes = std::as_bytes(std::span(*values).subspan(1));
  Tensor shared = from_dlpack(to_dlpack(from_bytes(bytes, values, float32, {3}, {.device = "cpu"})));
  const Tensor before = shared * 2;
  (*values)[1] = 5;
  expect_close(before, {2, 4, 6});

  const auto clear = jit([](const Tensor& x) { return update_slice(x, zeros({1}, {.device = "cpu"}), {1}); }, {{0}});
  expect_close(clear(std::move(shared)), {5, 0, 3});
  EXPECT_EQ((*values)[2], 2);
}

}  // namespace
}  // namespace tegula::test
