// Counter-based random numbers (Threefry-2x32). A key stands for a whole stream, and nothing else has state: the same
// key gives the same bits on every device, and within `jit` a key is an argument like any other.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tegula/tensor.h"

namespace tegula::random {

/// A key is a uint32 tensor of shape `[2]`. Use each once: to draw from, or to derive others.
Tensor key(std::uint64_t seed, const std::optional<Device>& device = {});
/// `count` keys with independent streams.
std::vector<Tensor> split(const Tensor& key, std::int64_t count = 2);
/// The key that `split` would give at `index`: an integer, or an integer tensor of size 1, taken modulo 2³².
Tensor fold_in(const Tensor& key, const TensorLike& index);

// These draw on the key's device by default. An element depends only on the key, the dtype and its row-major position.

/// Unsigned integers: uint32 by default.
Tensor bits(const Tensor& key, const Shape& shape, const TensorOptions& options = {});
/// Floats in `[0, 1)`: float32 by default.
Tensor uniform(const Tensor& key, const Shape& shape, const TensorOptions& options = {});
/// Floats of mean 0 and variance 1: float32 by default. Devices agree on them up to rounding.
Tensor normal(const Tensor& key, const Shape& shape, const TensorOptions& options = {});
/// Integers in `[low, high)`: int64 by default. Every dtype that holds them gets the same ones.
Tensor randint(const Tensor& key, std::int64_t low, std::int64_t high, const Shape& shape,
               const TensorOptions& options = {});
/// Bools that are true with probability `p`, which broadcasts to `shape`, in steps of 2⁻²⁴.
Tensor bernoulli(const Tensor& key, const TensorLike& p, const Shape& shape, const TensorOptions& options = {});

/// The integers in `[0, count)` in a random order: int64 by default.
Tensor permutation(const Tensor& key, std::int64_t count, const TensorOptions& options = {});

namespace detail {

/// Whether `jit` or `vmap` will repeat what this thread computes now, so that a key made here would serve every call
/// or every example.
bool keys_would_repeat();

}  // namespace detail

}  // namespace tegula::random
