// Brings the operands of each product to where its threads will read them.
#include <algorithm>
#include <utility>

#include "codegen/passes/packed_operands.h"
#include "codegen/passes/passes.h"
#include "codegen/passes/rewrite.h"
#include "core/bits.h"
#include "core/extent.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;
using ir::Value;

class Stager {
 public:
  Stager(ir::Kernel& kernel, const ThreadBlock& block, bool in_pieces)
      : kernel_(kernel),
        original_(kernel),
        facts_(original_),
        block_(block),
        in_pieces_(in_pieces),
        dequantised_(dequantised_in_registers(original_, facts_, block)),
        depths_(kernel.types.size()) {}

  void visit(ir::Region& region) {
    open_.push_back(&region);
    for (const Value argument : region.arguments) depths_[argument.id] = open_.size() - 1;
    for (ir::Op& op : std::exchange(region.ops, {})) {
      for (ir::Region& inner : op.regions) visit(inner);
      for (const Value result : op.results) depths_[result.id] = open_.size() - 1;
      if (op.code == Opcode::dot) {
        stage_dot(op);
      } else {
        region.ops.push_back(std::move(op));
      }
    }
    open_.pop_back();
  }

 private:
  void stage_dot(const ir::Op& dot) {
    Rewriter out(kernel_, open_.back()->ops, dot.location);
    const MatrixInstruction* mma = block_.instruction_for(kernel_, dot);
    const bool by_unit = mma != nullptr;
    const Dtype wide = out.type(dot.result()).dtype;
    const auto operand = [&](int index) {
      const Value value = dot.operands[index];
      if (by_unit && index == 0 && facts_.follows_dot(value) && !block_.splits_columns(kernel_, dot)) return value;
      if (by_unit && index == 0 && (dequantised_.contains(dot.result()) || stays_in_registers(dot, *mma))) return value;
      if (by_unit && mma->needs_k_contiguous) return stage_along_k(value, index, out, dot.location);
      if (!by_unit && in_pieces_) return out.cast(value, wide);
      if (!by_unit && index == 1 && turns_in_registers(value, wide)) return stage_as_it_is(value, wide, dot.location);
      return stage(value, by_unit ? out.type(value).dtype : wide, out, dot.location);
    };
    const std::vector<Value> operands = {operand(0), operand(1), dot.operands[2]};
    out.keep({.code = Opcode::dot,
              .operands = operands,
              .results = dot.results,
              .attributes = dot.attributes,
              .location = dot.location});
  }

  /// Threads multiply fastest by a right operand whose rows are adjacent. One that is loaded by columns can be staged
  /// so for nothing, if there is a square of four by four for every second thread at least.
  bool turns_in_registers(Value value, Dtype dtype) const {
    const ir::Op* transpose = facts_.defined_by(value, Opcode::transpose);
    const Shape& shape = original_.type(value).shape;
    return transpose != nullptr && facts_.defined_by(transpose->operands[0], Opcode::load) != nullptr &&
           itemsize(dtype) == 4 && std::min(shape[0], shape[1]) >= 4 && element_count(shape) >= 8 * block_.threads;
  }

  Value stage(Value value, Dtype dtype, Rewriter& here, ir::Location location) {
    if (const ir::Op* transpose = facts_.defined_by(value, Opcode::transpose)) {
      const Value staged = stage(transpose->operands[0], dtype, here, location);
      return transpose->attributes[0] == 0 ? staged : here.transpose(staged);
    }
    return stage_as_it_is(value, dtype, location);
  }

  /// Padded tiles leave shared memory little room, so there a small left operand that the region around the product
  /// does not change, such as attention's queries, is not staged.
  bool stays_in_registers(const ir::Op& dot, const MatrixInstruction& mma) const {
    constexpr int most_bytes = 128;  // Of each thread.
    return !mma.has_matrix_loads && depths_[dot.operands[0].id] + 1 < open_.size() &&
           block_.operand_layout(kernel_, dot, 0).register_count() * itemsize(mma.left) <= most_bytes;
  }

  /// With k last, whichever way it was loaded.
  Value stage_along_k(Value value, int operand, Rewriter& here, ir::Location location) {
    const Dtype dtype = here.type(value).dtype;
    if (operand == 0) return stage_as_it_is(value, dtype, location);
    const ir::Op* transpose = facts_.defined_by(value, Opcode::transpose);
    if (transpose != nullptr && transpose->attributes[0] == 1) {
      return here.transpose(stage_as_it_is(transpose->operands[0], dtype, location));
    }
    Rewriter out(kernel_, open_[depths_[value.id]]->ops, location);
    const Value turned = out.transpose(value);
    return here.transpose(out.make(Opcode::stage, out.type(turned), {turned}));
  }

  Value stage_as_it_is(Value value, Dtype dtype, ir::Location location) {
    const auto [entry, is_new] = staged_.try_emplace({value, dtype});
    if (is_new) {
      Rewriter out(kernel_, open_[depths_[value.id]]->ops, location);
      const Value wide = out.cast(value, dtype);
      entry->second = out.make(Opcode::stage, out.type(wide), {wide});
    }
    return entry->second;
  }

  ir::Kernel& kernel_;
  const ir::Kernel original_;
  const Facts facts_;
  ThreadBlock block_;
  bool in_pieces_;
  std::set<Value> dequantised_;
  std::vector<std::size_t> depths_;
  std::vector<ir::Region*> open_;
  std::map<std::pair<Value, Dtype>, Value> staged_;
};

}  // namespace

void stage_operands(ir::Kernel& kernel, const ThreadBlock& block, bool in_pieces) {
  Stager(kernel, block, in_pieces).visit(kernel.body);
}

}  // namespace tegula::codegen
