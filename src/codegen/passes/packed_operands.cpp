// A matrix unit takes only its left operand from registers. Weights that are dequantised there never pass through
// shared memory in full, and no barrier parts one warp's unpacking from another's product. So they change sides:
//
//   for (...) acc = dot(x, transpose(w), acc)    =>    for (...) turned = dot(w, transpose(x), turned)
//                                                      acc = transpose(turned)
#include "codegen/passes/packed_operands.h"

#include <algorithm>
#include <utility>

#include "codegen/passes/passes.h"
#include "codegen/passes/rewrite.h"
#include "core/bits.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;
using ir::Value;

/// Whether `tile` takes more unpacking than a cast.
bool is_dequantised(const ir::Kernel& kernel, const Facts& facts, const ir::Region& region, Value tile) {
  return facts.widened_load(tile) == nullptr && !packed_loads(kernel, facts, region, tile).empty();
}

/// Whether the product's operand `plain` is in half precision, and only its other one is dequantised.
bool has_packed_operand(const ir::Kernel& kernel, const Facts& facts, const ir::Region& region, const ir::Op& dot,
                        int plain) {
  const Value other = dot.operands[plain];
  return is_half(kernel.type(other).dtype) && !facts.follows_dot(other) &&
         packed_loads(kernel, facts, region, other).empty() &&
         is_dequantised(kernel, facts, region, dot.operands[1 - plain]);
}

/// Within each `2 * half` rows, puts the even ones before the odd ones, or with `back` undoes that.
Value part_rows(Rewriter& out, Value matrix, std::int64_t half, bool back) {
  const auto [dtype, shape] = out.type(matrix);
  const std::int64_t runs = shape[0] / (2 * half), outer = back ? 2 : half, inner = back ? half : 2;
  const Value split = out.reshape(matrix, {runs, outer, inner, shape[1]});
  return out.reshape(out.make(Opcode::transpose, {dtype, {runs, inner, outer, shape[1]}}, {split}, {0, 2, 1, 3}),
                     shape);
}

class Swapper {
 public:
  Swapper(ir::Kernel& kernel, const Facts& facts, const MatrixInstruction& mma)
      : kernel_(kernel), facts_(facts), mma_(mma) {}

  /// Gives how many products it has swapped.
  std::size_t run() {
    rewrite(kernel_, kernel_.body, [&](Rewriter& before, ir::Op& op) {
      std::vector<ir::Op> after;
      if (op.code == Opcode::for_) swap_all(op, before, after);
      before.keep(std::move(op));
      for (ir::Op& later : after) before.keep(std::move(later));
    });
    return swapped_;
  }

 private:
  void swap_all(ir::Op& loop, Rewriter& before, std::vector<ir::Op>& later) {
    const ir::Region body = loop.regions[0];
    loop.regions[0].ops.clear();
    for (const ir::Op& op : body.ops) {
      const bool suits = op.code == Opcode::dot && facts_.defined_by(op.operands[1], Opcode::transpose) != nullptr &&
                         kernel_.type(op.result()).shape[1] >= mma_.m &&
                         has_packed_operand(kernel_, facts_, body, op, 0);
      if (const auto carried = suits ? facts_.carried_accumulator(loop, op) : std::nullopt) {
        Rewriter after(kernel_, later, op.location);
        swap(loop, op, *carried, before, after);
      } else {
        loop.regions[0].ops.push_back(op);
      }
    }
  }

  // Of the instruction's rows, a thread holds two that lie half of them apart. A tall result gives it neighbouring
  // weights for those, so that it stores pairs. A short one has too few stores to repay the conflicts between banks.
  void swap(ir::Op& loop, const ir::Op& dot, std::size_t carried, Rewriter& before, Rewriter& after) {
    ir::Region& body = loop.regions[0];
    Rewriter inside(kernel_, body.ops, dot.location);
    const auto [dtype, shape] = kernel_.type(dot.result());
    const ir::Type turned{dtype, {shape[1], shape[0]}};
    const std::int64_t half = shape[0] >= 4 * mma_.m ? mma_.m / 2 : 1;

    Value& initial = loop.operands[3 + carried];
    initial = part_rows(before, before.transpose(initial), half, false);
    body.arguments[1 + carried] = kernel_.new_value(turned);
    const Value weights = part_rows(inside, inside.transpose(dot.operands[1]), half, false);
    const Value plain = inside.transpose(dot.operands[0]);
    body.yields[carried] =
        inside.make(Opcode::dot, turned, {weights, plain, body.arguments[1 + carried]}, dot.attributes);
    const Value result = std::exchange(loop.results[carried], kernel_.new_value(turned));
    after.define(result, after.transpose(part_rows(after, loop.results[carried], half, true)));
    ++swapped_;
  }

  ir::Kernel& kernel_;
  const Facts& facts_;
  const MatrixInstruction& mma_;
  std::size_t swapped_ = 0;
};

}  // namespace

std::vector<Value> packed_loads(const ir::Kernel& kernel, const Facts& facts, const ir::Region& region, Value tile) {
  std::vector<Value> loads = facts.loads_behind(tile, region);
  std::int64_t bytes = 0;
  for (const Value load : loads) bytes += bytes_of(kernel.type(load));
  const auto holds_codes = [&](Value load) {
    const Dtype dtype = kernel.type(load).dtype;
    return is_integer(dtype) || is_float8(dtype);
  };
  if (bytes >= bytes_of(kernel.type(tile)) || std::ranges::none_of(loads, holds_codes)) loads.clear();
  return loads;
}

std::set<Value> dequantised_in_registers(const ir::Kernel& kernel, const Facts& facts, const ThreadBlock& block) {
  std::set<Value> products;
  ir::walk(kernel.body, [&](const ir::Op& loop) {
    if (!is_loop(loop.code)) return;
    for (const ir::Op& op : loop.regions.back().ops) {
      const MatrixInstruction* mma = op.code == Opcode::dot ? block.instruction_for(kernel, op) : nullptr;
      // Subgroups that shared rows would each dequantise them.
      if (mma != nullptr && mma->has_matrix_loads && !block.operand_layout(kernel, op, 0).has_copies() &&
          has_packed_operand(kernel, facts, loop.regions.back(), op, 1)) {
        products.insert(op.result());
      }
    }
  });
  return products;
}

void swap_packed_operands(ir::Kernel& kernel, const Target& target) {
  const auto mma = std::ranges::find_if(target.matrix_instructions, &MatrixInstruction::has_matrix_loads);
  if (mma == target.matrix_instructions.end()) return;
  ir::Kernel swapped = kernel;
  const std::size_t count = Swapper(swapped, Facts(kernel), *mma).run();
  if (count == 0) return;
  ir::simplify(swapped);
  if (dequantised_in_registers(swapped, Facts(swapped), ThreadBlock::choose(swapped, target)).size() >= count)
    kernel = std::move(swapped);
}

}  // namespace tegula::codegen
