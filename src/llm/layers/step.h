// One pass through a model, for a batch of sequences. Layers reach their state only through it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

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

  // Without these, each sequence has the row of its own number in every state.
  /// int32 [batch, pages for `span`]: where each sequence's history lies, in pools of pages.
  std::optional<Tensor> pages;
  /// int32 [batch], for a width of 1: each sequence's row of the other states, or -1 if it has no token.
  std::optional<Tensor> rows;
};

class Step {
 public:
  /// `tensors` has one for each of `states`, and the step replaces them. With none, each sequence starts here and
  /// nothing is kept.
  Step(Batch batch, std::span<const State> states, std::span<Tensor> tensors = {});

  const Batch& batch() const { return batch_; }
  std::int64_t sequences() const { return batch_.ids.shape(0); }
  std::int64_t width() const { return batch_.ids.shape(1); }
  /// Of each token in its text: int32 [batch, width].
  const Tensor& positions() const { return positions_; }
  /// Whether each is a token rather than padding: [batch, width].
  Tensor is_token() const;

  /// Adds `entries`, each [batch, heads, width, size], to histories or windows that are all alike.
  void append(const std::vector<int>& slots, const std::vector<Tensor>& entries);
  /// Causal attention to the entries of two slots, once this step's are appended. Only the first `value_size` elements
  /// of a value count.
  Tensor attend(const Tensor& queries, int keys, int values, AttentionOptions options,
                std::optional<std::int64_t> value_size = {}) const;

  /// [rows, ...]. A layer updates each sequence's row to what it has become after its last token.
  Tensor& recurrent(int slot);
  /// int32 [batch]: each sequence's row of a recurrent state, or -1 if it has no token.
  const Tensor& rows() const { return rows_; }

  /// The model's input [batch, width, hidden], for the layers that look at it again.
  Tensor embeddings;

 private:
  /// The table of the slot's pages, if the sequences do not simply have its first rows.
  std::optional<Tensor> pages_of(const State& state) const;
  void append_to_rows(int slot, const Tensor& entries);
  /// Until the text outgrows a window, its ring is a plain history.
  bool wraps(const State& state) const;

  Batch batch_;
  std::span<const State> states_;
  std::span<Tensor> tensors_;
  Tensor positions_, ends_, rows_;
  std::map<int, Tensor> visible_, unkept_;
};

}  // namespace tegula::llm
