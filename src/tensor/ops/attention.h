// What attention and its derivative share.
#pragma once

#include <string>
#include <vector>

#include "graph/scheduler.h"
#include "kernels/attention.h"
#include "tegula/ops/nn.h"
#include "tensor/transforms/rules.h"

namespace tegula::tensor {

inline constexpr int mask_input = 3;

/// The first inputs of both are q, k, v, and those of the mask, the sinks, the key length and the page table that there
/// are. The mask has four axes, which are yet to be broadcast.
struct AttentionSettings {
  double scale;
  AttentionWindow window;
  std::optional<double> softcap;
  bool has_mask, has_sinks, has_key_length, has_pages;

  int sinks_input() const { return mask_input + has_mask; }
  int key_length_input() const { return sinks_input() + has_sinks; }
  int input_count() const { return key_length_input() + has_key_length + has_pages; }
  std::string to_string() const;
  kernels::Attention bind(const graph::Op& op, const graph::Use& out, const graph::Scheduler& scheduler) const;
  /// The inputs with the batch of `vmap` merged into their own. A mask that serves all alike stays so, if it may.
  std::vector<Tensor> fold(const Batch& call, bool may_share_mask) const;
};

/// Attention to keys and values that lie in pools of [pages, key_heads, keys of a page, dim]. `table` is [batch, most
/// pages] integers, of which those beyond `key_length` are not looked at. It has no derivative.
Tensor paged_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& table,
                       const AttentionOptions& options = {});

/// Of queries and the keys within their windows, if `key_length` cuts none off.
double count_pairs(const kernels::Attention& problem);

/// Results are [..., length, heads, dim], in which order the products on both sides want them. Kernels see them so.
lang::Operand heads_first(lang::Operand x);
graph::Use heads_first(graph::Use x);
graph::Type heads_last(const Tensor& x);

/// `operands`, and those of the score functions and the key length. The sinks are left to the kernel that reads them.
std::vector<lang::Operand> with_options(std::vector<lang::Operand> operands, const kernels::Attention& problem);

/// `inputs` are those of attention, the result of that, and the result's cotangent. Gives the cotangents of q, k and v
/// with their heads last, then that of the mask if it is asked for, and then each query's share of that of the sinks if
/// there are any.
std::vector<Tensor> attention_gradient(const AttentionSettings& settings, const std::vector<Tensor>& inputs,
                                       bool with_mask);

}  // namespace tegula::tensor
