#include "kernels/delta_rule.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/extent.h"

namespace tegula::kernels {
namespace {

using namespace lang;

/// A chunk's matrices [token, earlier token]: the one that turns errors into corrections, and the one by which
/// queries read those.
enum Matrices : std::uint8_t { correcting, reading, matrix_count };
/// For each token: what scales its query and its key against the state at the start of the chunk, what scales its key
/// in the state at the end, and the decay since the start.
enum Factors : std::uint8_t { query_at_start, key_at_start, key_at_end, decay_so_far, factor_count };

/// A block's place: its sequence, its head, and the head of its queries and keys.
struct Head {
  explicit Head(const DeltaRule& plan)
      : sequence(block_id(2)),
        own(block_id(1)),
        of_keys(plan.heads_in_turn ? own % plan.key_heads : own / (plan.state_grid.y / plan.key_heads)) {}

  View in(const View& x) const { return x[sequence][own]; }
  View in_keys(const View& x) const { return x[sequence][of_keys]; }

  Tile sequence, own, of_keys;
};

/// [rows, 1]
Tile inverse_length(const Tile& rows) {
  const Tile wide = astype(rows, float32);
  return rsqrt(sum(wide * wide, {.axis = 1, .keepdims = true}) + 1e-6);
}

double query_scale(const DeltaRule& plan) { return 1 / std::sqrt(static_cast<double>(plan.key_size)); }

/// The inverse of `1 + below`, where `below` is 0 on and above the diagonal. Each round joins the inverses of two
/// diagonal blocks. A power series would take as many products, but its terms grow huge where keys are alike.
Tile invert_triangle(const Tile& below) {
  const std::int64_t size = below.shape(0);
  const Tile distance = iota({size, 1}, 0) ^ iota({1, size}, 1);
  Tile inverse = astype(distance == 0, float32) - where(distance == 1, below, 0);
  for (const Tile& round : range(1, std::countr_zero(static_cast<std::uint64_t>(size)))) {
    inverse -= dot(dot(inverse, where(distance >> astype(round, int32) == 1, below, 0)), inverse);
  }
  return inverse;
}

}  // namespace

DeltaRule::DeltaRule(const Shape& k, const Shape& v, Dtype dtype, bool in_turn, const Target& target)
    : key_heads(k[1]), key_size(k[3]), value_size(v[3]), heads_in_turn(in_turn) {
  // A longer chunk shortens the scan, but its inverse costs the cube of its length. The scan holds two steps' queries
  // and keys on chip.
  constexpr std::int64_t longest = 32;
  const bool fits = 8 * longest * ceil_pow2(key_size) * itemsize(dtype) <= target.local_bytes;
  chunk = fits ? longest : longest / 2;
  // The rows of a state are independent, so a GPU shares them out to have a block for each compute unit.
  rows = std::min<std::int64_t>(ceil_pow2(v[3]), target.has_threads() ? 64 : 128);
  const auto blocks = [&] { return v[0] * v[1] * ceil_div(v[3], rows); };
  const auto is_too_large = [&] { return 4 * rows * ceil_pow2(key_size) * itemsize(dtype) > target.local_bytes; };
  while (target.has_threads() && rows > 16 && (2 * blocks() <= target.compute_units || is_too_large())) rows /= 2;
  chunk_grid = {ceil_div(v[2], chunk), v[1], v[0]};
  state_grid = {ceil_div(v[3], rows), v[1], v[0]};
}

Shape DeltaRule::matrices_shape() const {
  return {chunk_grid.z, chunk_grid.y, matrix_count, chunk_grid.x * chunk, chunk};
}

Shape DeltaRule::factors_shape() const { return {chunk_grid.z, chunk_grid.y, factor_count, chunk_grid.x * chunk}; }

void delta_rule_step(const DeltaRule& plan, const View& qkv, const View& writing, const View& forgetting,
                     const View& decay, const View& rows, const View& states, const View& out) {
  const Head head(plan);
  const Tile row = block_id(0) * plan.rows;
  const View state = states[load(rows, {head.sequence})][head.own], channels = qkv[head.sequence];
  const auto unit = [&](const Tile& which) {
    const Tile vector = expand_dims(load(channels, {which * plan.key_size}, {plan.key_size}), 0);
    return astype(vector, float32) * inverse_length(vector);
  };
  const Tile query = unit(head.of_keys) * query_scale(plan), key = unit(plan.key_heads + head.of_keys);
  const Tile first_value = 2 * plan.key_heads * plan.key_size + head.own * plan.value_size;
  const Tile value = astype(load(channels.narrow(0, first_value, plan.value_size), {row}, {plan.rows}), float32);

  const auto gate = [&](const View& x) { return astype(load(x, {head.sequence, head.own}), float32); };
  const Tile strength = 1 / (1 + exp(-gate(writing))), biased = gate(forgetting) + load(decay, {1, head.own});
  const Tile log_decay = load(decay, {0, head.own}) * (maximum(biased, 0) + log1p(exp(-abs(biased))));

  Tile memory = load(state, {row, 0}, {plan.rows, plan.key_size}) * exp(log_decay);
  const Tile correction = (value - sum(memory * key, {.axis = 1})) * strength;
  memory += expand_dims(correction, 1) * key;
  store(state, {row, 0}, memory);
  store(out, {head.sequence, 0, head.own, row}, sum(memory * query, {.axis = 1}));
}

void delta_rule_chunks(const DeltaRule& plan, const View& q, const View& k, const View& log_decays,
                       const View& strengths, const View& matrices, const View& factors) {
  const Head head(plan);
  const std::int64_t size = plan.chunk;
  const Tile first = block_id(0) * size, token = iota({size, 1}, 0), earlier = iota({1, size}, 1);
  const Tile queries = load(head.in_keys(q), {first, 0}, {size, plan.key_size});
  const Tile keys = load(head.in_keys(k), {first, 0}, {size, plan.key_size});
  const Tile query_factor = inverse_length(queries) * query_scale(plan), key_factor = inverse_length(keys);
  const Tile log_decay = expand_dims(load(head.in(log_decays), {first}, {size}), 1);
  const Tile strength = expand_dims(load(head.in(strengths), {first}, {size}), 1);

  // Each stretch is summed by itself: a difference of two running sums would lose digits after a strong decay.
  const Tile between = where(token > earlier, log_decay, 0);
  const Tile weight = exp(cumsum(between, 0)) * transpose(key_factor);
  const Tile overlap = where(token > earlier, dot(keys, transpose(keys)) * weight * (key_factor * strength), 0);
  store(head.in(matrices), {+correcting, first, 0}, invert_triangle(overlap) * transpose(strength));
  store(head.in(matrices), {+reading, first, 0},
        where(token >= earlier, dot(queries, transpose(keys)) * weight * query_factor, 0));

  const Tile decay = exp(cumsum(log_decay, 0));
  const auto put = [&](int which, const Tile& column) {
    store(head.in(factors), {which, first}, reshape(column, {size}));
  };
  put(query_at_start, query_factor * decay);
  put(key_at_start, key_factor * decay);
  put(key_at_end, key_factor * expand_dims(exp(sum(between, {.axis = 0})), 1));
  put(decay_so_far, decay);
}

// Tokens run along the columns here, so that each product's left operand is an accumulator as it stands.
void delta_rule_scan(const DeltaRule& plan, const View& q, const View& k, const View& v, const View& matrices,
                     const View& factors, const View& state, const View& out) {
  hint({.stages = 2});
  const Head head(plan);
  const std::int64_t size = plan.chunk;
  const Tile row = block_id(0) * plan.rows;
  const auto narrow = [&](const Tile& x) { return astype(x, v.dtype()); };

  Tile memory = load(head.in(state), {row, 0}, {plan.rows, plan.key_size});
  for (const Tile& first : range(0, v.shape(2), size)) {
    const auto matrix = [&](int which) { return transpose(load(head.in(matrices), {which, first, 0}, {size, size})); };
    const auto factor = [&](int which) { return load(head.in(factors), {which, first}, {1, size}); };
    const Tile queries = load(head.in_keys(q), {first, 0}, {size, plan.key_size});
    const Tile keys = load(head.in_keys(k), {first, 0}, {size, plan.key_size});
    const Tile values = transpose(load(head.in(v), {first, row}, {size, plan.rows}));

    const Tile errors = astype(values, float32) - dot(narrow(memory), transpose(keys)) * factor(key_at_start);
    const Tile corrections = dot(narrow(errors), matrix(correcting));
    const Tile recalled = dot(narrow(memory), transpose(queries)) * factor(query_at_start);
    const Tile results = dot(narrow(corrections), matrix(reading), recalled);
    store(out, {head.sequence, first, head.own, row}, expand_dims(transpose(results), 1));

    const Tile decay = load(head.in(factors), {+decay_so_far, first + (size - 1)});
    memory = dot(narrow(corrections * factor(key_at_end)), keys, memory * decay);
  }
  store(head.in(state), {row, 0}, memory);
}

}  // namespace tegula::kernels
