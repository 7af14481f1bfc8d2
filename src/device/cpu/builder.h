// Assembles a program's steps, and decides where each value lives.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "device/cpu/chain.h"
#include "device/cpu/program.h"
#include "device/cpu/scratch.h"
#include "lang/ir.h"

namespace tegula::cpu {

/// Where a value lives.
struct Place {
  Register where;
  std::vector<ScratchPlan::Area> areas;  ///< Its elements may lie in any of these.
  bool fills = false;                    ///< It is dense, and all that its one area holds.
};

using Places = std::vector<Place>;

/// Every use of a value is either given to `elementwise` or is one call of `read`. That is how memory is known to be
/// free.
class Builder {
 public:
  Builder(const ir::Kernel& kernel, const InstructionSet& instructions);

  const ir::Type& type(ir::Value value) const { return kernel_.type(value); }
  Form form(ir::Value value) const { return Form::of(kernel_.type(value).shape, kernel_.type(value).dtype); }
  bool unused(ir::Value value) const { return uses_[value.id] == 0; }

  Register new_scalar(std::uint64_t bits = 0);
  Register new_tile() { return {program_.tiles++, false}; }
  /// A new register, and memory for it if `value` is a tile.
  Place allocate(ir::Value value);
  Home home(const Place& place, const Form& form) const;
  void define(ir::Value value, Place place);

  /// Computes `values`, if that was put off. It must come before any of them is read.
  void resolve(std::span<const ir::Value> values);
  const Place& read(ir::Value value);
  Places read(std::span<const ir::Value> values);

  /// `value` gives the type of both.
  void copy(const Place& to, Register from, ir::Value value);
  /// A place that holds `value`, which was read from `source`, and may be overwritten without harm to `others`.
  Place own_copy(ir::Value value, const Place& source, std::span<const Place> others);

  /// Puts the operation off, so that it can run with its neighbours.
  void elementwise(const ir::Op& op);
  void emit(Step step);
  /// Emits all that was put off.
  void flush();
  /// The steps emitted so far, which `steps` replace.
  Steps exchange_steps(Steps steps);

  ScratchPlan& scratch() { return scratch_; }
  Program finish() &&;

 private:
  using Ops = std::vector<const ir::Op*>;

  /// A new register on the memory of `place`, if nothing will read that again and none of `others` lies in it.
  std::optional<Place> take_over(const Place& place, std::span<const Place> others);
  void flush_scalars();
  void flush_chain(std::size_t index);
  Loop loop(const ir::Op& op) const;
  Place place_output(const Ops& ops, std::size_t position, std::span<const ir::Value> inputs, std::vector<bool>& taken);

  const ir::Kernel& kernel_;
  InstructionSet instructions_;
  Program program_;
  ScratchPlan scratch_;
  std::vector<int> uses_;  // By value id, as `places_`.
  std::vector<Place> places_;
  std::vector<Instruction> scalar_code_;
  std::vector<Ops> chains_;  // At most one for each shape.
};

}  // namespace tegula::cpu
