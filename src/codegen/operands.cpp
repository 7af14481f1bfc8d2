// Brings the operands of each product to where its threads will read them.
#include <algorithm>
#include <utility>

#include "codegen/passes.h"
#include "codegen/rewrite.h"
#include "core/bits.h"
#include "core/extent.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;
using ir::Value;

bool is_thin_dot(const ir::Kernel& kernel, const ir::Op& op) {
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

/// Makes `loop` carry the terms of the thin product `dot`, in place of its sum, and adds them up in `after`.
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

class Stager {
 public:
  Stager(ir::Kernel& kernel, const Team& team, bool in_pieces)
      : kernel_(kernel),
        original_(kernel),
        facts_(original_),
        team_(team),
        in_pieces_(in_pieces),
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
    const bool by_unit = team_.unit_for(kernel_, dot) != MatrixUnit::none;
    const Dtype wide = out.type(dot.result()).dtype;
    const auto operand = [&](int index) {
      const Value value = dot.operands[index];
      if (by_unit && index == 0 && facts_.follows_dot(value)) return value;
      if (!by_unit && in_pieces_) return out.cast(value, wide);
      if (!by_unit && index == 1 && turns_in_registers(value, wide)) return stage_as_it_is(value, wide, dot.location);
      return stage(value, by_unit ? out.type(value).dtype : wide, out, dot.location);
    };
    const std::vector<Value> operands = {operand(0), operand(1), dot.operands[2]};
    out.keep({.code = Opcode::dot, .operands = operands, .results = dot.results, .location = dot.location});
  }

  /// Threads multiply fastest by a right operand whose rows are adjacent. One that is loaded by columns can be staged
  /// so for nothing, if there is a square of four by four for every second thread at least.
  bool turns_in_registers(Value value, Dtype dtype) const {
    const ir::Op* transpose = facts_.defined_by(value, Opcode::transpose);
    const Shape& shape = original_.type(value).shape;
    return transpose != nullptr && facts_.defined_by(transpose->operands[0], Opcode::load) != nullptr &&
           itemsize(dtype) == 4 && std::min(shape[0], shape[1]) >= 4 && element_count(shape) >= 8 * team_.threads;
  }

  Value stage(Value value, Dtype dtype, Rewriter& here, ir::Location location) {
    if (const ir::Op* transpose = facts_.defined_by(value, Opcode::transpose)) {
      const Value staged = stage(transpose->operands[0], dtype, here, location);
      return transpose->attributes[0] == 0 ? staged : here.transpose(staged);
    }
    return stage_as_it_is(value, dtype, location);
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
  Team team_;
  bool in_pieces_;
  std::vector<std::size_t> depths_;
  std::vector<ir::Region*> open_;
  std::map<std::pair<Value, Dtype>, Value> staged_;
};

}  // namespace

void orient_loads(ir::Kernel& kernel) {
  const ir::Kernel original = kernel;
  const Facts facts(original);
  rewrite(kernel, kernel.body, [&](Rewriter& out, ir::Op& op) {
    if (op.code != Opcode::load || out.type(op.result()).shape.size() != 2) return out.keep(std::move(op));
    ir::Access access = ir::Access::of(op);
    const auto along = facts.contiguous_axis(access);
    if (!along || along->tile_axis == 1) return out.keep(std::move(op));
    for (ir::Access::Axis& axis : access.axes) axis.tile_axis = axis.tile_axis < 0 ? -1 : 1 - axis.tile_axis;
    access.write_to(op);
    for (Value& operand : op.operands) {
      if (!out.type(operand).shape.empty()) operand = out.transpose(operand);
    }
    const auto [dtype, shape] = out.type(op.result());
    out.define(op.result(),
               out.transpose(out.make(op.code, {dtype, {shape[1], shape[0]}}, op.operands, op.attributes)));
  });
}

void expand_thin_dots(ir::Kernel& kernel) {
  const ir::Kernel original = kernel;
  const Facts facts(original);
  rewrite(kernel, kernel.body, [&](Rewriter& out, ir::Op& op) {
    std::vector<ir::Op> sums;
    if (op.code == Opcode::for_) {
      Rewriter after(kernel, sums, op.location);
      for (ir::Op& inner : std::exchange(op.regions[0].ops, {})) {
        if (const auto carried = is_thin_dot(kernel, inner) ? facts.running_sum(op, inner) : std::nullopt) {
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
    if (!is_thin_dot(kernel, op)) return out.keep(std::move(op));
    out.define(op.result(), add_terms(out, op.operands[2], terms(out, op)));
  });
}

void stage_operands(ir::Kernel& kernel, const Team& team, bool in_pieces) {
  Stager(kernel, team, in_pieces).visit(kernel.body);
}

}  // namespace tegula::codegen
