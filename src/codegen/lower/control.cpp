// Loops and branches. Their conditions are scalars, so all the threads of a block take the same way.
#include <algorithm>

#include "codegen/lower/elements.h"
#include "codegen/lower/lowering.h"
#include "core/bits.h"
#include "core/extent.h"

namespace tegula::codegen {

using ir::Opcode;
using ir::Value;

namespace {

/// Whether each thread runs the regions of `branch` for itself: on single elements, from memory that nothing writes.
bool needs_no_barrier(const ir::Op& branch, const ir::Kernel& kernel, const Facts& facts) {
  const auto is_single = [&](Value value) { return element_count(kernel.type(value).shape) == 1; };
  bool alone = std::ranges::all_of(branch.results, is_single);
  for (const ir::Region& region : branch.regions) {
    ir::walk(region, [&](const ir::Op& op) {
      const bool loads = op.code == Opcode::load && !kernel.buffers[ir::Access::of(op).buffer].writable;
      const bool counts = op.code == Opcode::for_ && facts.steers_independently(op);
      const bool computes = ir::is_elementwise(op.code) || is_view(op.code) || op.operands.empty();
      alone &= (loads || counts || (computes && ir::effects(op).pure())) &&
               std::ranges::all_of(op.results, is_single) && std::ranges::all_of(op.operands, is_single);
    });
  }
  return alone;
}

}  // namespace

// Narrow floats travel packed: in fewer registers, and without waiting for a load in order to widen them.
Regs Lowering::carried_regs(const Carrier& carrier, Value value) {
  if (carrier.taken) return {shared_.at(value).slot, slots_taken_.at(value)};
  if (carrier.fetched) return {shared_.at(value).slot};
  const Dtype dtype = type(carrier.result).dtype;
  Regs regs = get(value, layouts_[carrier.result.id]).regs;
  return is_narrow_float(dtype) ? to_words(out_, regs, dtype) : regs;
}

std::vector<Lowering::Carrier> Lowering::open_carriers(const ir::Op& op, std::span<const Value> initial) {
  std::vector<Carrier> carriers;
  for (std::size_t i = 0; i < op.results.size(); ++i) {
    Carrier& carrier = carriers.emplace_back(op.results[i]);
    const Dtype dtype = type(carrier.result).dtype;
    if (initial.empty()) {
      const int count = layouts_[carrier.result.id].register_count();
      carrier.variables.assign(is_narrow_float(dtype) ? (count * itemsize(dtype) + 3) / 4 : count,
                               out_.constant(0, is_narrow_float(dtype) ? uint32 : register_dtype(dtype)));
    } else {
      carrier.fetched = find_shared(initial[i]);
      carrier.taken = slots_taken_.contains(initial[i]);
      carrier.variables = carried_regs(carrier, initial[i]);
    }
    for (Reg& reg : carrier.variables) reg = out_.variable(reg);
  }
  return carriers;
}

void Lowering::read_carriers(const std::vector<Carrier>& carriers, std::span<const Value> values) {
  for (std::size_t i = 0; i < carriers.size(); ++i) {
    const Carrier& carrier = carriers[i];
    Regs regs = carrier.variables;
    for (Reg& reg : regs) reg = out_.read(reg);
    const Dtype dtype = type(carrier.result).dtype;
    const Layout& layout = layouts_[carrier.result.id];
    if (carrier.fetched) {
      shared_[values[i]] = {carrier.fetched->arrangement, carrier.fetched->allocation, regs[0]};
      if (carrier.taken) slots_taken_[values[i]] = regs[1];
    } else {
      set(values[i], {layout, is_narrow_float(dtype) ? from_words(out_, regs, dtype, layout.register_count()) : regs});
    }
  }
}

void Lowering::assign_carriers(const std::vector<Carrier>& carriers, std::span<const Value> values) {
  for (std::size_t i = 0; i < carriers.size(); ++i) {
    const Regs regs = carried_regs(carriers[i], values[i]);
    for (std::size_t j = 0; j < regs.size(); ++j) out_.assign(carriers[i].variables[j], regs[j]);
  }
}

void Lowering::in_scope(const ir::Op& owner, const std::function<void()>& body) {
  const std::set<int> read = buffers_read_;
  const std::set<int> written = buffers_written_;
  if (owner.code != Opcode::if_) note_accesses(owner);
  cross_edge();
  awaited_ = false;
  scopes_.emplace_back();
  body();
  scopes_.pop_back();
  cross_edge();
  // The region may not have run, and its barriers with it.
  buffers_read_.insert(read.begin(), read.end());
  buffers_written_.insert(written.begin(), written.end());
  note_accesses(owner);
}

void Lowering::cross_edge() {
  // The producer meets no barrier: it touches shared memory only through its rings.
  if (!producing_) memory_.cross_edge();
}

Reg Lowering::uniform(Value value) {
  const Reg reg = scalar(value);
  if (!target_.proves_uniformity || facts_.is_independent(value)) return reg;
  return out_.effect({Kind::uniform, {reg}}, 1, out_.dtype(reg))[0];
}

void Lowering::count(const ir::Op& loop, const std::function<void()>& body) {
  const Reg start = uniform(loop.operands[0]);
  const Reg step = uniform(loop.operands[2]);
  const Reg stop = uniform(loop.operands[1]);
  const Dtype dtype = out_.dtype(start);
  const Reg forward = out_.compute(Opcode::less, {out_.constant(0, dtype), step});
  const Reg counter = out_.variable(out_.select(forward, start, stop));
  const Value argument = loop.regions[0].arguments[0];
  out_.loop([&] {
    const Reg now = out_.read(counter);
    out_.break_unless(out_.compute(Opcode::less, {now, stop}));
    scopes_.push_back({{argument, {{layouts_[argument.id], {now}}}}});
    body();
    scopes_.pop_back();
    // Never past `stop`, where the counter could wrap.
    const Dtype distance = itemsize(dtype) == 8 ? uint64 : uint32;
    const Reg left = out_.bitcast(out_.compute(Opcode::subtract, {stop, now}), distance);
    const Reg stride = out_.compute(Opcode::minimum, {left, out_.bitcast(step, distance)});
    out_.assign(counter, out_.add(now, out_.bitcast(stride, dtype)));
  });
}

// A tile from outside that the steps need in another layout goes through shared memory once, not in each of them.
void Lowering::convert_invariants(const ir::Region& body) {
  constexpr int most_registers = 64;
  const auto is_known = [&](Value value) {
    return std::ranges::any_of(scopes_, [&](const auto& scope) { return scope.contains(value); });
  };
  for (const ir::Op& op : body.ops) {
    if (op.code == Opcode::dot && is_known(op.operands[0]) && block_.unit_for(kernel_, op) == MatrixUnit::warp) {
      get(op.operands[0], block_.operand_layout(kernel_, op, 0));
    }
    if (!ir::is_elementwise(op.code) || is_lazy(op)) continue;
    const Layout& layout = layouts_[op.result().id];
    for (Value operand : op.operands) {
      Layout needed = layout;
      for (const ir::Op* view = facts_.definition(operand); view != nullptr && is_view(view->code);
           view = facts_.definition(operand)) {
        needed = needed.to_inner(view_embedding(kernel_, *view));
        operand = view->operands[0];
      }
      if (is_known(operand) && !facts_.is_free(operand) && needed.register_count() <= most_registers)
        get(operand, needed);
    }
  }
}

// They read nothing, but still write zeros.
void Lowering::await_last_fetches(const std::vector<Carrier>& carriers) {
  if (std::ranges::any_of(carriers, [](const Carrier& carrier) { return carrier.fetched && !carrier.taken; })) {
    out_.command(Kind::copy_wait_all);
  }
}

void Lowering::lower_for(const ir::Op& op) {
  const ir::Region& body = op.regions[0];
  producing_ ? hoist_indices(op) : convert_invariants(body);
  const std::vector<Carrier> carriers = open_carriers(op, std::span(op.operands).subspan(3));
  const std::vector<Allocation> places = place_stages(body);
  cross_edge();
  count(op, [&] {
    in_scope(op, [&] {
      read_carriers(carriers, std::span(body.arguments).subspan(1));
      lower(body);
      assign_carriers(carriers, body.yields);
    });
  });

  for (const Allocation& place : places) memory_.release(place);
  await_last_fetches(carriers);
  read_carriers(carriers, op.results);
}

void Lowering::lower_while(const ir::Op& op) {
  const ir::Region& test = op.regions[0];
  const ir::Region& body = op.regions[1];
  producing_ ? hoist_indices(op) : convert_invariants(body);
  const std::vector<Carrier> carriers = open_carriers(op, op.operands);
  cross_edge();
  out_.loop([&] {
    Reg goes_on;
    in_scope(op, [&] {
      read_carriers(carriers, test.arguments);
      lower(test);
      assign_carriers(carriers, std::span(test.yields).subspan(1));
      goes_on = uniform(test.yields[0]);
    });
    out_.break_unless(goes_on);
    in_scope(op, [&] {
      read_carriers(carriers, body.arguments);
      lower(body);
      assign_carriers(carriers, body.yields);
    });
  });
  await_last_fetches(carriers);
  read_carriers(carriers, op.results);
}

void Lowering::lower_if(const ir::Op& op) {
  const std::vector<Carrier> carriers = open_carriers(op, {});
  const auto branch = [&](const ir::Region& region) {
    in_scope(op, [&] {
      lower(region);
      assign_carriers(carriers, region.yields);
    });
  };
  const Reg condition = needs_no_barrier(op, kernel_, facts_) ? scalar(op.operands[0]) : uniform(op.operands[0]);
  cross_edge();
  out_.if_(condition, [&] { branch(op.regions[0]); }, [&] { branch(op.regions[1]); });
  read_carriers(carriers, op.results);
}

}  // namespace tegula::codegen
