// The kernel of elementwise maths, copies, lookups and normalised rows.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "kernels/formula.h"

namespace tegula::kernels {

/// Stores each result of a formula.
struct Map {
  /// Moves the outputs along one more axis, by an integer in memory.
  struct Shift {
    lang::Operand amount;  ///< Of rank 0.
    IndexedAxis axis;
    std::string complaint;  ///< Raised, with the amount and its bound for "{}", if it is out of range.
  };

  Formula formula;
  std::vector<lang::Operand> outputs;  ///< Of the formula's shape.
  std::vector<Shift> shifts;

  /// Those of the formula, and the outputs.
  std::vector<lang::Operand*> arrays();
  /// The arrays that take a binding, as they are bound.
  std::vector<lang::Operand> sources() const;
  std::vector<lang::Operand> destinations() const;
  void regroup(const Regrouping& groups);
};

/// Records a map at the windows that a kernel gives it, so it serves as an `Epilogue`. Make it outside control flow.
class Writer {
 public:
  explicit Writer(const Map& map);

  Evaluator& evaluator() { return evaluator_; }
  void operator()(const Window& window, const std::vector<lang::Tile>& given = {}) const;

 private:
  Evaluator evaluator_;
  std::vector<lang::View> outputs_;
  std::vector<lang::Tile> shifts_;
};

/// Records one kernel, within `lang::trace`, in which each of `maps` has blocks of its own. None may be empty.
Grid map(std::span<const Map> maps);

}  // namespace tegula::kernels
