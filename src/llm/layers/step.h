// One pass through a model, for a batch of sequences. Layers reach their state only through it.
#pragma once

#include <cstdint>
#include <map>
#include <span>

#include "llm/state.h"
#include "tegula/ops/nn.h"
#include "tegula/tensor.h"

namespace tegula::llm {

/// The new tokens of some sequences. Each has a place of its own in its text, and any number of tokens up to the width.
struct Batch {
  Tensor ids;     ///< [batch, width]. What follows a sequence's tokens is padding, which must not make a NaN.
  Tensor starts;  ///< int32 [batch]: how many tokens each sequence had before. Without state, one serves for all.
  Tensor counts;  ///< int32 [batch]
  /// No row of `ids` reaches past this position. Attention is planned for so many keys, so that how it rounds does not
  /// depend on how large the state's tensors are.
  std::int64_t span = 0;
  /// The texts are longer than `Decoder::short_context`.
  bool is_long = false;
};

class Step {
 public:
  /// `tensors` has one for each of `states`, and the step replaces them. With none, each sequence starts here and
  /// nothing is kept.
  Step(Batch batch, std::span<const State> states, std::span<Tensor> tensors);

  const Batch& batch() const { return batch_; }
  std::int64_t sequences() const { return batch_.ids.shape(0); }
  std::int64_t width() const { return batch_.ids.shape(1); }
  /// Of each token in its text: int32 [batch, width].
  const Tensor& positions() const { return positions_; }
  /// Whether each is a token rather than padding: [batch, width].
  Tensor is_token() const;

  /// Adds `entries` [batch, heads, width, size] to a history or a window.
  void append(int slot, const Tensor& entries);
  /// The entries that this step's tokens may see, their own included, once those are appended.
  const Tensor& visible(int slot) const { return visible_.at(slot); }
  /// Has attention to `visible(slot)` show each token the right ones.
  void mask(int slot, AttentionOptions& options) const;

  /// [batch, ...]. A layer assigns what it has become after each sequence's last token.
  Tensor& recurrent(int slot);

  /// The model's input [batch, width, hidden], for the layers that look at it again.
  Tensor embeddings;

 private:
  /// Until the text outgrows a window, its ring is a plain history.
  bool wraps(const State& state) const;

  Batch batch_;
  std::span<const State> states_;
  std::span<Tensor> tensors_;
  Tensor positions_, ends_;
  std::map<int, Tensor> visible_, unkept_;
};

}  // namespace tegula::llm
