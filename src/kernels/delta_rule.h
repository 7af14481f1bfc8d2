// The gated delta rule. Each head has a state S [value size, key size], and each token does this to it:
//
//   S ← decay · S
//   S ← S + strength · (v - S k) kᵀ
//   result = S q / √(key size)
//
// Here k and q are first scaled to a length of 1. The kernels' operands are:
//
//   q, k                   [batch, key heads, tokens, key size]
//   v                      [batch, heads, tokens, value size]
//   log_decays, strengths  [batch, heads, tokens], in float32
//   state                  [batch, heads, value size, key size], in float32
//   out                    [batch, tokens, heads, value size]
#pragma once

#include <cstdint>

#include "tegula/lang.h"

namespace tegula::kernels {

struct DeltaRule {
  /// With `heads_in_turn`, head h has the key head h modulo their number. Otherwise neighbours share one.
  DeltaRule(const Shape& k, const Shape& v, Dtype dtype, bool heads_in_turn, const Target& target);

  /// Of what `delta_rule_chunks` leaves to `delta_rule_scan`.
  Shape matrices_shape() const;
  Shape factors_shape() const;

  std::int64_t key_heads, key_size, value_size;
  bool heads_in_turn;
  std::int64_t chunk;  ///< The tokens that are taken at once.
  std::int64_t rows;   ///< Of the state, in one block.
  Grid chunk_grid, state_grid;
};

/// For one token, on `state_grid`. A launch would cost more than its gates do, so it works them out itself: the
/// strength is `sigmoid(writing)`, and the log decay is `rate * softplus(forgetting + bias)`.
///
///   qkv                  [batch, channels]: the heads of q, of k and of v in turn
///   writing, forgetting  [batch, heads]
///   decay                [2, heads]: the rates and the biases
///   rows                 [batch]: each sequence's place in `states`
void delta_rule_step(const DeltaRule& plan, const lang::View& qkv, const lang::View& writing,
                     const lang::View& forgetting, const lang::View& decay, const lang::View& rows,
                     const lang::View& states, const lang::View& out);

/// For more, this works out how the tokens of each chunk act on each other, which does not depend on the state. It
/// runs on `chunk_grid`.
void delta_rule_chunks(const DeltaRule& plan, const lang::View& q, const lang::View& k, const lang::View& log_decays,
                       const lang::View& strengths, const lang::View& matrices, const lang::View& factors);
/// And this carries the state from chunk to chunk, with five products for each. It runs on `state_grid`.
void delta_rule_scan(const DeltaRule& plan, const lang::View& q, const lang::View& k, const lang::View& v,
                     const lang::View& matrices, const lang::View& factors, const lang::View& state,
                     const lang::View& out);

}  // namespace tegula::kernels
