// Fused operations, as a kernel sees them: a recipe for any tile of an array.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "kernels/axes.h"
#include "kernels/window.h"
#include "lang/trace.h"

namespace tegula::kernels {

/// A way to combine tuples that is associative and commutative.
struct Reducer {
  std::vector<Dtype> dtypes;
  std::vector<Scalar> identities;
  lang::Combiner combine;
  /// With these it reduces one array to one. Each term makes a part of the tuple from an element, and `finish` makes
  /// the result from their totals. The parts meet separately, and the others count only where the first is not finite.
  std::vector<std::function<lang::Tile(const lang::Tile&)>> terms;
  std::function<lang::Tile(const std::vector<lang::Tile>&)> finish;

  /// The tuple that the elements of the inputs give.
  std::vector<lang::Tile> enter(const std::vector<lang::Tile>& inputs) const;
  std::vector<lang::Tile> fold(const std::vector<lang::Tile>& tuple, const lang::ReduceOptions& options) const;
  std::vector<lang::Tile> identity_tiles(const Shape& extent) const;
  /// `tiles` at the whole of `window`, with identities from position `length` of the tile's `axis` on. Where tiles
  /// divide the length, there is no need to give it.
  std::vector<lang::Tile> pad(const std::vector<lang::Tile>& tiles, const Window& window, int axis,
                              const std::optional<lang::Tile>& length) const;
};

/// `window`, moved along its last axis.
Window at_column(const Window& window, const lang::Tile& column);

/// The position that `index` names on an axis of `extent`, as int32 or int64, or -1. With an operator's name, a
/// negative index counts from the end, and one out of range is an error unless it is `unused`.
lang::Tile checked_index(const lang::Tile& index, std::int64_t extent, const std::string& raising_operator,
                         const lang::Tile& unused);

/// An axis of an array that a kernel addresses by a value that it computes, rather than by its window.
struct IndexedAxis {
  std::int64_t extent = 1;
  std::int64_t stride = 0;
};
/// `array` with `axis` before its own.
lang::Operand prepend(IndexedAxis axis, lang::Operand array);

/// Every array in it has its `shape`, and a term comes after its arguments.
struct Formula {
  struct Load {
    lang::Operand array;
  };
  /// Where an element of `array` would lie, in its dtype. It has no memory.
  struct Position {
    lang::Operand array;
  };
  /// A load whose one argument is the position on a further axis. It gives zero out of range.
  struct Lookup {
    lang::Operand array;
    IndexedAxis axis;
    /// If set, negative positions count from the end, and one out of range raises an error in this operator's name.
    std::string raising_operator;
  };
  /// One of the tiles that the kernel hands to an epilogue.
  struct Given {
    int index = 0;
  };
  /// An elementwise function of the arguments, which broadcast.
  using Apply = std::function<lang::Tile(const std::vector<lang::Tile>&)>;
  /// The one argument, reduced along the whole of the last axis.
  struct RowReduction {
    Reducer reducer;
  };

  struct Term {
    std::variant<Load, Position, Lookup, Given, Apply, RowReduction> kind;
    std::vector<int> arguments;

    /// Null if it has none.
    lang::Operand* array();
    const lang::Operand* array() const;
  };

  Shape shape;
  std::vector<Term> terms;
  std::vector<int> results;

  /// Gives the new term's number.
  int add(Term term);
  std::vector<lang::Operand*> arrays();
  /// The arrays that take a binding.
  std::vector<lang::Operand> memory() const;
  bool reduces_rows() const;
  void regroup(const Regrouping& groups);
};

/// The formula whose results are the elements of `arrays`.
Formula load_formula(const std::vector<lang::Operand>& arrays);

/// Records a formula, within `lang::trace`. Make it outside all control flow.
class Evaluator {
 public:
  explicit Evaluator(Formula formula);

  /// Finds the row reductions for the rows of `window`, in passes of its width. Without this, windows span whole rows.
  void reduce_rows(const Window& window);

  /// The results, each of the window's extent.
  std::vector<lang::Tile> at(const Window& window, const std::vector<lang::Tile>& given = {}) const;
  /// The same, but no load waits for a row reduction to end. Each holds its registers for longer.
  std::vector<lang::Tile> at_with_loads_first(const Window& window) const;

 private:
  class Pass;
  std::optional<lang::Tile> ragged_row_length(const Window& window) const;

  Formula formula_;
  std::vector<std::optional<lang::View>> views_;  // By term.
  std::vector<std::optional<lang::Tile>> known_;  // By term: constants, and row reductions once they are found.
};

}  // namespace tegula::kernels
