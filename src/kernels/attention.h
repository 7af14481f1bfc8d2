#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "lang/trace.h"

namespace tegula::kernels {

/// A function that attention applies to each scaled score.
struct ScoreFunction {
  std::optional<lang::Operand> operand;  ///< [batch, heads, queries, keys]
  /// `own` is the operand's tile at the place of `scores`. A result of -inf hides a key.
  std::function<lang::Tile(const lang::Tile& scores, const std::optional<lang::Tile>& own)> apply;
  /// Its derivative. There is none if that is 1, and then softmax ignores what is added to all keys alike.
  std::function<lang::Tile(const lang::Tile& scores)> slope;
  /// It leaves a score as it is or hides it, so the scale may come after it.
  bool only_hides = false;
};

/// `cap * tanh(score / cap)`.
ScoreFunction soft_cap(double cap);
/// Bools keep a score where they are true, and floats are added to it.
ScoreFunction score_mask(const lang::Operand& mask);

/// The keys and the values of one head, within a kernel.
struct KeyReader {
  /// The tile of `shape` that starts at a key and a column, with zeros outside.
  using Load = std::function<lang::Tile(const lang::Tile& key, const lang::Tile& column, const Shape& shape)>;
  Load keys, values;
  /// Checks that the keys from `first` to before `end` can be found.
  std::function<void(const lang::Tile& first, const lang::Tile& end)> check;
};

/// Where attention finds `count` keys and values for each row of the batch and each of `heads`.
struct KeySource {
  std::int64_t heads = 1, count = 0, dim = 1, value_dim = 1;
  std::vector<lang::Operand> operands;  ///< All that it reads.
  bool aligned = false;                 ///< Each key and each value starts on 16 bytes.
  /// If not 0, only runs of so many keys lie together. A tile whose keys divide that is a rectangle of the page that
  /// holds its last key, with zeros for those before the page.
  std::int64_t page = 0;
  /// Nothing from `length` on is read.
  std::function<KeyReader(const lang::Tile& batch, const lang::Tile& head, const std::optional<lang::Tile>& length)>
      open;

  bool has_rectangles_of(std::int64_t keys) const { return page % keys == 0; }
};

/// `k` is [batch, heads, keys, dim], and `v` has `value_dim` last.
KeySource strided_keys(const lang::Operand& k, const lang::Operand& v);
/// `k` is [pages, heads, keys of a page, dim], and `v` likewise. Each row of `table` has the pages of a row of the
/// batch.
KeySource paged_keys(const lang::Operand& k, const lang::Operand& v, const lang::Operand& table);

/// All but the keys' count are at least 1, and `heads` is a multiple of the keys' heads.
struct Attention {
  lang::Operand q;  ///< [batch, heads, queries, dim], of a floating dtype that keys, values and `out` share
  KeySource keys;
  lang::Operand out;                           ///< [batch, heads, queries, value_dim]
  std::vector<ScoreFunction> score_functions;  ///< In the order in which they apply.
  std::optional<lang::Operand> sinks;          ///< [batch, heads]: one more score for each query, whose value is zero
  std::optional<lang::Operand> key_length;     ///< [batch] integers, checked against `keys`
  double scale = 1;
  /// How many keys a query sees before and after the one it is aligned with. Causal attention has `right` 0.
  std::optional<std::int64_t> left, right;
  /// Where keys are split, what each split found: of `partial_attention_shape`, in the dtype of the sums.
  std::optional<lang::Operand> partial;
};

/// The shape of `Attention::partial`, if the keys are to be split.
std::optional<Shape> partial_attention_shape(const Attention& problem, const Target& target);

/// Records flash attention, within `lang::trace`. It writes `partial` if there is one, and otherwise `out`.
Grid attention(const Attention& problem);
/// Records the kernel that makes `out` of `partial`.
Grid merge_attention(const Attention& problem);

}  // namespace tegula::kernels
