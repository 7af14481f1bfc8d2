#include <algorithm>
#include <utility>

#include "codegen/passes/passes.h"
#include "codegen/passes/rewrite.h"
#include "core/extent.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;
using ir::Value;

bool is_skinny_dot(const ir::Kernel& kernel, const ir::Op& op) {
  if (op.code != Opcode::dot) return false;
  const std::int64_t rows = kernel.type(op.operands[0]).shape[0];
  return rows <= 8 && rows * element_count(kernel.type(op.operands[1]).shape) <= 65536;
}

/// The terms of a product, as [m, k, n].
Value terms(Rewriter& out, const ir::Op& dot) {
  const auto [dtype, sum] = out.type(dot.result());
  const std::int64_t depth = out.type(dot.operands[0]).shape[1];
  const auto spread = [&](Value operand, const Shape& shape) {
    return out.broadcast(out.reshape(out.cast(operand, dtype), shape), {sum[0], depth, sum[1]});
  };
  return out.apply(Opcode::multiply,
                   {spread(dot.operands[0], {sum[0], depth, 1}), spread(dot.operands[1], {1, depth, sum[1]})});
}

Value add_terms(Rewriter& out, Value sum, Value terms) {
  return out.apply(Opcode::add, {sum, out.reshape(out.sum(terms, 1), out.type(sum).shape)});
}

/// The terms of a product, with those along k that one thread holds added up. Of a transposed operand it holds one
/// vector, or elements a block apart if the load is misaligned.
Value sum_own_terms(const ir::Kernel& kernel, const Facts& facts, Rewriter& out, const ir::Op& dot) {
  const Value all = terms(out, dot);
  const ir::Op* transpose = facts.defined_by(dot.operands[1], Opcode::transpose);
  if (transpose == nullptr) return all;
  const Shape shape = out.type(all).shape;
  const std::int64_t m = shape[0], k = shape[1], n = shape[2];
  const Dtype dtype = out.type(dot.operands[1]).dtype;
  const ir::Op* load = facts.defined_by(transpose->operands[0], Opcode::load);
  const bool apart = load != nullptr && facts.aligned_run(ir::Access::of(*load), dtype) == 1;
  const std::int64_t threads = kernel.hints.threads > 0 ? kernel.hints.threads : 256;
  const std::int64_t own = std::clamp<std::int64_t>(apart ? k / threads : k, 1, 16 / itemsize(dtype));
  const Value sums =
      apart ? out.sum(out.reshape(all, {m, own, k / own, n}), 1) : out.sum(out.reshape(all, {m, k / own, own, n}), 2);
  return out.reshape(sums, {m, k / own, n});
}

/// Makes `loop` carry the terms of the skinny product `dot`, in place of its sum, and adds them up in `after`.
void defer_sum(ir::Kernel& kernel, const Facts& facts, ir::Op& loop, const ir::Op& dot, std::size_t carried,
               Rewriter& before, Rewriter& after) {
  ir::Region& body = loop.regions[0];
  Rewriter inside(kernel, body.ops, dot.location);
  const Value step = sum_own_terms(kernel, facts, inside, dot);
  const auto [dtype, shape] = kernel.type(step);
  const Value initial = std::exchange(loop.operands[3 + carried], before.broadcast(before.constant(0, dtype), shape));
  body.arguments[1 + carried] = kernel.new_value({dtype, shape});
  body.yields[carried] = inside.apply(Opcode::add, {body.arguments[1 + carried], step});
  const Value result = std::exchange(loop.results[carried], kernel.new_value({dtype, shape}));
  after.define(result, add_terms(after, initial, loop.results[carried]));
}

}  // namespace

void expand_skinny_dots(ir::Kernel& kernel, Remarks& remarks) {
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (is_skinny_dot(kernel, op))
      remarks.push_back({op.location, "a skinny product is made of multiply-adds, on operands in registers"});
  });
  const ir::Kernel original = kernel;
  const Facts facts(original);
  rewrite(kernel, kernel.body, [&](Rewriter& out, ir::Op& op) {
    std::vector<ir::Op> sums;
    if (op.code == Opcode::for_) {
      Rewriter after(kernel, sums, op.location);
      for (ir::Op& inner : std::exchange(op.regions[0].ops, {})) {
        if (const auto carried = is_skinny_dot(kernel, inner) ? facts.carried_accumulator(op, inner) : std::nullopt) {
          defer_sum(kernel, facts, op, inner, *carried, out, after);
        } else {
          op.regions[0].ops.push_back(std::move(inner));
        }
      }
    }
    out.keep(std::move(op));
    for (ir::Op& sum : sums) out.keep(std::move(sum));
  });
  rewrite(kernel, kernel.body, [&](Rewriter& out, ir::Op& op) {
    if (!is_skinny_dot(kernel, op)) return out.keep(std::move(op));
    out.define(op.result(), add_terms(out, op.operands[2], terms(out, op)));
  });
}

}  // namespace tegula::codegen
