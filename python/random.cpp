// The module behind `tegula.random`.
#include "tegula/random.h"

#include "binding.h"

namespace tegula::python {

void bind_random(nb::module_& module) {
  module.def(
      "key",
      [](std::uint64_t seed, const std::optional<DeviceLike>& device) {
        return random::key(seed, tensor_options({}, device).device);
      },
      "seed"_a, nb::kw_only(), "device"_a = nb::none(), WithoutGil(),
      "A key: a uint32 tensor of shape (2,). Use each once: to draw from, or to derive others.");
  module.def("split", random::split, "key"_a, "count"_a = 2, WithoutGil(), "`count` keys with independent streams.");
  module.def("fold_in", random::fold_in, "key"_a, "index"_a, WithoutGil(),
             "The key that `split` would give at `index`, which may be a tensor.");

  const auto bind_distribution = [&](const char* name, decltype(&random::bits) draw, const char* doc) {
    module.def(
        name,
        [draw](const Tensor& key, const ShapeLike& shape, std::optional<Dtype> dtype,
               const std::optional<DeviceLike>& device) {
          return draw(key, to_shape(shape), tensor_options(dtype, device));
        },
        "key"_a, "shape"_a, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(), WithoutGil(), doc);
  };
  bind_distribution("bits", random::bits, "Unsigned integers: by default uint32, on the key's device.");
  bind_distribution("uniform", random::uniform, "Floats in [0, 1): by default float32, on the key's device.");
  bind_distribution("normal", random::normal,
                    "Floats of mean 0 and variance 1: by default float32, on the key's device.");

  using Where = std::optional<DeviceLike>;
  module.def(
      "randint",
      [](const Tensor& key, std::int64_t low, std::int64_t high, const ShapeLike& shape, std::optional<Dtype> dtype,
         const Where& device) {
        return random::randint(key, low, high, to_shape(shape), tensor_options(dtype, device));
      },
      "key"_a, "low"_a, "high"_a, "shape"_a, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(),
      WithoutGil(), "Integers in [low, high): by default int64, on the key's device.");
  module.def(
      "bernoulli",
      [](const Tensor& key, const TensorLike& p, const ShapeLike& shape, std::optional<Dtype> dtype,
         const Where& device) { return random::bernoulli(key, p, to_shape(shape), tensor_options(dtype, device)); },
      "key"_a, "p"_a, "shape"_a, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(), WithoutGil(),
      "Bools that are true with probability `p`, which broadcasts to `shape`.");
  module.def(
      "permutation",
      [](const Tensor& key, std::int64_t count, std::optional<Dtype> dtype, const Where& device) {
        return random::permutation(key, count, tensor_options(dtype, device));
      },
      "key"_a, "count"_a, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(), WithoutGil(),
      "The integers in [0, count) in a random order: by default int64, on the key's device.");
}

}  // namespace tegula::python
