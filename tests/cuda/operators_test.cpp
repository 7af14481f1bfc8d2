// Compiles the kernels of each family of operators for real cards, which takes no GPU.
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>

#include "core/text.h"
#include "device/cuda/compiler.h"
#include "device/disk_cache.h"
#include "tegula/jit.h"
#include "tegula/linalg.h"
#include "tegula/ops.h"
#include "tegula/optim.h"
#include "tegula/transforms.h"
#include "tensor/ops/packed.h"

namespace tegula::cuda {
namespace {

using Tensors = std::vector<Tensor>;

struct Operand {
  Dtype dtype;
  Shape shape;
  bool donated = false;
};

struct Family {
  const char* name;
  std::vector<Operand> operands;
  std::function<Tensor(const Tensors&)> compute;
  /// The operands whose gradients are the results, if any.
  std::vector<int> differentiated;
  /// Whether its derivative has kernels of its own. Then only those count, since other families have the rest.
  bool has_training_kernels = false;
};

template <GeluApproximation Approximation>
Tensor after_gelu(const Tensors& x) {
  return matmul(gelu(x[0], {Approximation}), matrix_transpose(x[1]));
}
Tensor normalized(const Tensors& x) { return layer_norm(x[0], {.weight = x[1]}); }
Tensor product(const Tensors& x) { return matmul(x[0], x[1]); }
Tensor linear(const Tensors& x) { return matmul(x[0], matrix_transpose(x[1])); }
Tensor grouped(const Tensors& x) { return grouped_matmul(x[0], x[1], x[2]); }
Tensor gated(const Tensors& x) {
  const auto project = [&](const Tensor& w) { return grouped_matmul(x[0], matrix_transpose(w), x[2]); };
  const Tensors both = split(x[1], 2, 1);
  return silu(project(both[0])) * project(both[1]);
}
Tensor scattered(const Tensors& x) { return scatter_add(x[0], x[1], x[2]); }
Tensor in_any_order(const Tensors& x) { return scatter_add(x[0], x[1], x[2], {.deterministic = false}); }
Tensor eigenvectors(const Tensors& x) { return linalg::eigh(x[0]).second; }
Tensor causal(const Tensors& x) { return attention(x[0], x[1], x[2], {.causal = true}); }
Tensor cached(const Tensors& x) { return attention(x[0], x[1], x[2], {.causal = true, .key_length = x[3]}); }
Tensor masked(const Tensors& x) { return attention(x[0], x[1], x[2], {.mask = x[3], .window = {.left = 256}}); }

Tensor strided(const Tensors& x) { return gelu(conv1d(x[0], x[1], {.bias = x[2], .stride = 2, .padding = 1})); }
Tensor same_size(const Tensors& x) { return conv2d(x[0], x[1], {.padding = Padding::same()}); }
Tensor depthwise(const Tensors& x) { return conv1d(x[0], x[1], {.padding = 3, .groups = x[0].shape(1)}); }
Tensor upsampled(const Tensors& x) { return conv_transpose1d(x[0], x[1], {.stride = 8, .padding = 4}); }

Tensor adamw(const Tensors& x) {
  return optim::AdamW().update(x[0], optim::clip_grad_norm(x[1], 1).first, {x[2], {{x[3]}, {x[4]}}}).first;
}

Tensor pooled(const Tensors& x) { return max_pool2d(x[0], 3, {.stride = 2}); }
Tensor loss(const Tensors& x) { return cross_entropy(x[0], x[1]); }

/// If it is differentiated, the last of `arguments` is the cotangent of its result.
Tensors results_of(const Family& family, const Tensors& arguments) {
  if (family.differentiated.empty()) return {family.compute(arguments)};
  Tensors primals;
  primals.reserve(family.differentiated.size());
  for (const int place : family.differentiated) primals.push_back(arguments[place]);
  const auto of_primals = [&](const Tensors& given) {
    Tensors x = arguments;
    for (std::size_t i = 0; i < given.size(); ++i) x[family.differentiated[i]] = given[i];
    return Tensors{family.compute(x)};
  };
  return flat::vjp(of_primals, primals).second({arguments.back()});
}

std::vector<Operand> heads(Dtype dtype, std::int64_t queries, std::int64_t keys, std::int64_t dim,
                           const std::optional<Operand>& extra = {}) {
  std::vector<Operand> operands{{dtype, {1, 32, queries, dim}}, {dtype, {1, 8, keys, dim}}, {dtype, {1, 8, keys, dim}}};
  if (extra) operands.push_back(*extra);
  return operands;
}

std::vector<Operand> experts(Dtype dtype, const Shape& ids) {
  return {{dtype, {ids[0], 2048}}, {dtype, {128, 2048, 2048}}, {int32, ids}};
}

constexpr Packing q4_0 = packing_named("Q4_0"), q8_0 = packing_named("Q8_0"), mxfp4 = packing_named("MXFP4");
constexpr Packing q4_k = packing_named("Q4_K"), q6_k = packing_named("Q6_K");

/// `rows` of activations, two packed weights [experts..., 8192, 2048], and perhaps the experts' ids.
std::vector<Operand> packed(const Packing& packing, std::int64_t rows, Shape experts = {}) {
  experts.insert(experts.end(), {8192, packing.row(2048).end / 4});
  return {{bfloat16, {rows, 2048}}, {uint32, experts}, {uint32, experts}, {int32, {rows, 2}}};
}
template <const Packing& packing>
Tensor packed_linear(const Tensors& x) {
  return tensor::linear(x[0], {x[1], packing, 2048});
}
template <const Packing& packing>
Tensor packed_gated(const Tensors& x) {
  const Tensor normed = rms_norm(x[0]);
  return silu(packed_linear<packing>({normed, x[1]})) * packed_linear<packing>({normed, x[2]});
}
Tensor packed_grouped(const Tensors& x) { return tensor::grouped_linear(x[0], {x[1], q4_k, 2048}, x[3]); }
Tensor unpacked(const Tensors& x) { return tensor::unpack({x[1], q6_k, 2048}, bfloat16); }

std::vector<Family> families() {
  const Shape square{4096, 4096};
  const Operand row{bfloat16, {1, 4096}};
  const Operand weight{bfloat16, {14336, 4096}};
  const Operand length{int32, {1}};
  const Operand halves{bfloat16, square};
  const Operand many_indices{int64, {1 << 20}};
  const Operand many_floats{float32, {1 << 20}};
  return {
      {"elementwise", {{bfloat16, square}, row}, [](const Tensors& x) { return gelu(x[0]) * silu(x[1]) + 1; }},
      {"integers", {{int64, {999}}, {int8, {999}}}, [](const Tensors& x) { return floor_divide(x[0], x[1]) << 3; }},
      {"transpose", {{float32, square}}, [](const Tensors& x) { return contiguous(matrix_transpose(x[0])); }},
      {"concat", {weight, row}, [](const Tensors& x) { return concat(x); }},
      {"take", {weight, {int64, {512}}}, [](const Tensors& x) { return take(x[0], x[1], {.axis = 0}); }},
      {"take_along_axis", {row, {int32, {1, 64}}}, [](const Tensors& x) { return take_along_axis(x[0], x[1]); }},
      {"update_slice", {weight, row, length}, [](const Tensors& x) { return update_slice(x[0], x[1], {x[2], 0}); }},
      {"sum", {{float32, square}}, [](const Tensors& x) { return sum(x[0]); }},
      {"max_of_columns", {{float32, square}}, [](const Tensors& x) { return max(x[0], {.axis = 0}); }},
      {"argmax", {{float32, {1, 128256}}}, [](const Tensors& x) { return argmax(x[0], {.axis = 1}); }},
      {"softmax", {{bfloat16, square}}, [](const Tensors& x) { return softmax(x[0]); }},
      {"softmax_long", {{float32, {4, 128256}}}, [](const Tensors& x) { return softmax(x[0]); }},
      {"rms_norm", {row, {bfloat16, {4096}}}, [](const Tensors& x) { return rms_norm(x[0], {.weight = x[1]}); }},
      {"layer_norm", {{float32, {512, 768}}}, [](const Tensors& x) { return layer_norm(x[0]); }},
      {"rope",
       {{bfloat16, {1, 32, 512, 128}}, {int32, {512}}, {float32, {64}}},
       [](const Tensors& x) { return rope(x[0], x[1], x[2]); }},
      {"matmul_bfloat16", {{bfloat16, square}, {bfloat16, square}}, product},
      {"matmul_float32", {{float32, square}, {float32, square}}, product},
      {"matmul_ragged", {{float16, {3, 1001, 999}}, {float16, {999, 1003}}}, product},
      {"linear", {{bfloat16, square}, weight}, linear},
      {"linear_fused",
       {{bfloat16, square}, weight, {bfloat16, {14336}}},
       [](const Tensors& x) { return gelu(linear(x) + x[2]); }},
      {"linear_of_few_blocks", {{bfloat16, {48, 4096}}, {bfloat16, {1536, 4096}}}, linear},
      {"linear_of_a_row", {row, weight}, linear},
      {"linear_of_a_few_rows", {{bfloat16, {16, 4096}}, weight}, linear},
      {"packed_row", packed(q6_k, 1), packed_linear<q6_k>},
      {"packed_row_of_bytes", packed(q8_0, 1), packed_linear<q8_0>},
      {"packed_row_gated", packed(q4_k, 1), packed_gated<q4_k>},
      {"packed_batch", packed(q4_k, 8), packed_gated<q4_k>},
      {"packed_table", packed(mxfp4, 1), packed_linear<mxfp4>},
      {"packed_prefill", packed(q6_k, 256), packed_linear<q6_k>},
      {"packed_prefill_gated", packed(q4_0, 256), packed_gated<q4_0>},
      {"packed_experts", packed(q4_k, 256, {8}), packed_grouped},
      {"unpack", packed(q6_k, 1), unpacked},
      {"gradient_through_gelu", {halves, halves}, after_gelu<GeluApproximation::none>, {0}},
      {"gradient_through_gelu_tanh", {halves, halves}, after_gelu<GeluApproximation::tanh>, {0}},
      {"gradient_of_a_weight", {halves, halves}, linear, {1}},
      {"gradient_through_a_norm", {halves, {float32, {4096}}}, normalized, {0}},
      {"gradient_of_a_scale", {halves, {float32, {4096}}}, normalized, {1}},
      {"grouped_bfloat16", experts(bfloat16, {32768}), grouped},
      {"grouped_float32", experts(float32, {32768}), grouped},
      {"grouped_narrow", {{bfloat16, {32768, 2048}}, {bfloat16, {8, 2048, 64}}, {int32, {32768}}}, grouped},
      {"grouped_of_a_few_rows", experts(bfloat16, {8}), grouped},
      {"grouped_gated", experts(bfloat16, {4096, 8}), gated},
      {"grouped_gated_prefill", experts(bfloat16, {256, 8}), gated},
      {"scatter_rows", {weight, {int64, {16384}}, {bfloat16, {16384, 4096}}}, scattered},
      {"scatter_in_tables", {{float32, {256}}, many_indices, many_floats}, in_any_order},
      {"scatter_atomically", {many_floats, many_indices, many_floats}, in_any_order},
      {"adamw", {{float32, {1 << 20}, true}, many_floats, {int32, {}}, many_floats, many_floats}, adamw},
      {"top_k", {{float32, {64, 128}}}, [](const Tensors& x) { return top_k(x[0], 8).indices; }},
      {"eigh_32", {{float32, {4096, 32, 32}}}, eigenvectors},
      {"eigh_128", {{float32, {128, 128, 128}}}, eigenvectors},
      {"eigh_float64", {{float64, {64, 64}}}, eigenvectors},
      {"eigh_in_bands", {{float32, {256, 256}}}, eigenvectors},
      {"conv1d", {{bfloat16, {16, 1280, 3000}}, {bfloat16, {1280, 1280, 3}}, {bfloat16, {1280}}}, strided},
      {"conv1d_ragged", {{bfloat16, {16, 253, 2997}}, {bfloat16, {253, 253, 3}}, {bfloat16, {253}}}, strided},
      {"conv2d", {{float16, {32, 256, 28, 28}}, {float16, {256, 256, 3, 3}}}, same_size},
      {"conv2d_of_colours", {{float32, {32, 3, 224, 224}}, {float32, {64, 3, 7, 7}}}, same_size},
      {"conv_depthwise", {{bfloat16, {8, 4096, 4096}}, {bfloat16, {4096, 1, 4}}}, depthwise},
      {"conv_transpose", {{float32, {1, 256, 2000}}, {float32, {256, 128, 16}}}, upsampled},
      {"max_pool", {{float32, {32, 64, 112, 112}}}, pooled},
      {"attention_2048", heads(bfloat16, 2048, 2048, 128), causal},
      {"attention_8192", heads(bfloat16, 8192, 8192, 128), causal},
      {"attention_dim_80", heads(float16, 1000, 1000, 80), causal},
      {"attention_dim_256", heads(bfloat16, 1024, 1024, 256), causal},
      {"attention_float32", heads(float32, 512, 512, 64), causal},
      {"attention_masked", heads(bfloat16, 1024, 1024, 64, Operand{bool_, {1024, 1024}}), masked},
      {"attention_prefill", heads(bfloat16, 512, 4096, 64, length), cached},
      {"attention_long_decode", heads(bfloat16, 1, 32768, 128), causal},
      {"attention_decode", heads(bfloat16, 1, 4096, 64, length), cached},
      {"attention_gradient", heads(bfloat16, 2048, 2048, 128), causal, {0, 1, 2}, true},
      {"attention_gradient_dim_64", heads(bfloat16, 1024, 1024, 64), causal, {0, 1, 2}, true},
      {"attention_gradient_masked",
       heads(bfloat16, 1024, 1024, 64, Operand{float32, {1024, 1024}}),
       masked,
       {0, 1, 2, 3},
       true},
      {"conv1d_gradient",
       {{bfloat16, {16, 1280, 3000}}, {bfloat16, {1280, 1280, 3}}, {bfloat16, {1280}}},
       strided,
       {0, 1},
       true},
      {"conv2d_gradient", {{float16, {32, 256, 14, 10}}, {float16, {256, 256, 3, 3}}}, same_size, {0, 1}, true},
      {"max_pool_gradient", {{float32, {32, 64, 112, 112}}}, pooled, {0}, true},
      {"grouped_gradient", experts(bfloat16, {4096, 8}), grouped, {0, 1}, true},
      {"cross_entropy_gradient", {{bfloat16, {16384, 50257}}, {int64, {16384}}}, loss, {0}, true},
  };
}

bool is_for_training(const std::string& kernel) {
  return kernel.ends_with("gradient") || kernel == "choose_taps" || kernel == "cross_entropy";
}

using Case = std::tuple<Family, int>;
struct Operators : testing::TestWithParam<Case> {};

TEST_P(Operators, CompileWithoutSpillsOrWarnings) {
  const Family& family = std::get<Family>(GetParam());
  const Architecture architecture{std::get<int>(GetParam())};
  Tensors operands;
  std::vector<JitCache::Argument> arguments;
  arguments.reserve(family.operands.size() + 1);
  for (const auto& [dtype, shape, donated] : family.operands) {
    arguments.push_back({operands.emplace_back(zeros(shape, {.dtype = dtype, .device = "cpu"})), donated});
  }
  if (!family.differentiated.empty()) arguments.push_back({zeros_like(family.compute(operands))});
  const auto body = [&](const Tensors& x) { return JitCache::Results{results_of(family, x)}; };
  const Explanation program = JitCache::explain(arguments, body, {.emit = Emit::cuda, .target = architecture.target()});

  ASSERT_FALSE(program.kernels.empty());
  ASSERT_TRUE(!family.has_training_kernels ||
              std::ranges::any_of(program.kernels, is_for_training, &Explanation::Kernel::name));
  backend::DiskCache cache(std::nullopt);
  for (const Explanation::Kernel& kernel : program.kernels) {
    if (family.has_training_kernels && !is_for_training(kernel.name)) continue;
    const Cubin cubin = compile(kernel.source, architecture, &cache);
    EXPECT_TRUE(Diagnostics::parse(cubin.log).clean()) << kernel.name << '\n' << cubin.log;
  }
}

std::string case_name(const testing::TestParamInfo<Case>& info) {
  return str(std::get<Family>(info.param).name, '_', Architecture{std::get<int>(info.param)}.name());
}

INSTANTIATE_TEST_SUITE_P(Cuda, Operators, testing::Combine(testing::ValuesIn(families()), testing::Values(80, 90)),
                         case_name);

}  // namespace
}  // namespace tegula::cuda
