#include "codegen/lower/lowering.h"

#include <algorithm>

#include "codegen/concurrency.h"
#include "codegen/lower/elements.h"
#include "core/bits.h"
#include "core/extent.h"
#include "core/text.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;
using ir::Value;

// A thread with more than this would take minutes to compile, and keep most of it in memory.
constexpr int most_registers = 4096;

bool uses_warpgroups(const ir::Kernel& kernel, const ThreadBlock& block) {
  bool found = false;
  ir::walk(kernel.body, [&](const ir::Op& op) {
    found |= is_product(op.code) && block.unit_for(kernel, op) == MatrixUnit::warpgroup;
  });
  return found;
}

}  // namespace

Lowering::Lowering(const ir::Kernel& kernel, const ThreadBlock& block, const Rings& rings, const Target& target)
    : kernel_(kernel),
      block_(block),
      rings_(rings),
      target_(target),
      facts_(kernel),
      layouts_(assign_layouts(kernel, facts_, block)),
      program_{
          .threads = block.threads, .consumers = block.threads, .buffers = kernel.buffers, .scalars = kernel.scalars},
      out_(program_, target),
      memory_(out_, target, uses_warpgroups(kernel, block)) {}

Program Lowering::run() {
  program_.ticketed = draws_tickets(kernel_, facts_, target_);
  program_.starts_early = target_.early_launch;
  const std::vector<ir::Op>& ops = kernel_.body.ops;
  if (!ops.empty() && ops[0].code == Opcode::prologue) lower_prologue(ops[0]);
  // A block that draws no ticket can set its rings up while the launch before still runs.
  const bool waits_later = has_producer(kernel_) && !program_.ticketed;
  if (target_.has_addresses && !waits_later) out_.effect({Kind::await_turn});
  if (program_.ticketed) memory_.release(memory_.allocate(itemsize(uint32)));
  if (uses_warpgroups(kernel_, block_)) {
    // The shuffle changes nothing, but shows ptxas that a whole warp has one value.
    const Reg group = out_.compute(Opcode::shift_right, out_.thread_index(), exact_log2(warpgroup_threads));
    warpgroup_ = out_.bitcast(out_.effect({Kind::first_lane, {group}}, 1)[0], int32);
  }
  open_rings();
  if (has_producer(kernel_)) {
    split_roles(kernel_.body.ops[0].regions[0]);
  } else {
    compute();
  }
  program_.shared_bytes = {memory_.peak(vectors), memory_.peak(words)};
  out_.finish();
  drop_blocked_turns();
  return std::move(program_);
}

void Lowering::lower_prologue(const ir::Op& op) {
  block_index_ = out_.value({Kind::block_index}, int32);
  scopes_.assign(1, {});
  out_.if_(is_below(block_index_, out_.constant(op.attributes[0])), [&] { lower(op.regions[0]); });
}

void Lowering::open_rings() {
  ir::walk(kernel_.body, [&](const ir::Op& op) {
    if (op.code != Opcode::await) return;
    const Ring& ring = rings_.at(op.text);
    ring_tiles_[op.text].arrangement =
        ring.is_produced() ? Arrangement::panels(ring.type) : arrangement_of(op.result());
  });
  for (auto& [name, tile] : ring_tiles_) {
    tile.allocation = memory_.allocate(rings_.at(name).slots * tile.arrangement.bytes());
  }
  for (const auto& [name, ring] : rings_) {
    program_.cluster = std::max(program_.cluster, ring.cluster);
    if (ring.is_produced()) {
      bulk_rings_.try_emplace(name, out_, memory_, ring, ring_tiles_[name].allocation);
    } else {
      next_slots_[name] = out_.variable(out_.constant(0));
    }
  }
}

void Lowering::compute() {
  put_constant_tables();
  for_each_block([&] { lower(kernel_.body); });
  if (!store_buffers_.empty()) BulkStore::drain(out_);
}

Reg Lowering::launched_extent(int axis) {
  const Reg extent = out_.value({.kind = Kind::grid_size, .immediate = axis}, int32);
  if (axis > 0 || program_.cluster == 1) return extent;
  return out_.compute(Opcode::bit_and, out_.compute(Opcode::add, extent, program_.cluster - 1), -program_.cluster);
}

void Lowering::for_each_block(const std::function<void()>& body) {
  block_index_ = out_.value({Kind::block_index}, int32);
  scopes_.assign(1, {});
  if (!program_.persistent) return body();

  Reg blocks = out_.constant(1);
  for (int axis = 0; axis < kernel_.grid_rank; ++axis)
    blocks = out_.compute(Opcode::multiply, {blocks, launched_extent(axis)});
  const Reg next = out_.variable(block_index_);
  out_.loop([&] {
    block_index_ = out_.read(next);
    out_.break_unless(is_below(block_index_, blocks));
    cross_edge();
    body();
    cross_edge();
    out_.assign(next, out_.add(block_index_, out_.value({Kind::launched_blocks}, int32)));
  });
}

void Lowering::lower(const ir::Region& region) {
  // A staged tile keeps its memory until the last operation of its own region that uses it.
  std::map<Value, const ir::Op*> last_uses;
  for (const ir::Op& op : region.ops) {
    if (op.code == Opcode::stage && op.text.empty() && !placed_.contains(op.result())) last_uses[op.result()] = &op;
    for (auto& [staged, last] : last_uses) {
      if (facts_.reads(op, staged)) last = &op;
    }
  }
  for (const ir::Op& op : region.ops) {
    if (op.code == Opcode::gather) lower_gathers({&op, std::to_address(region.ops.end())});
    lower(op);
    for (const auto& [staged, last] : last_uses) {
      if (last == &op) memory_.release(shared_.at(staged).allocation);
    }
  }
}

void Lowering::lower(const ir::Op& op) {
  if (is_lazy(op)) return;
  check_registers(op);
  switch (op.code) {
    case Opcode::constant:
    case Opcode::parameter:
    case Opcode::block_id:
    case Opcode::grid_size:
    case Opcode::assume_multiple: set(op.result(), {layouts_[op.result().id], {lower_source(op)}}); break;
    case Opcode::gather: break;  // Its region has lowered it, with its neighbours.
    case Opcode::reduce: lower_reduce(op); break;
    case Opcode::scan: lower_scan(op); break;
    case Opcode::argsort: lower_argsort(op); break;
    case Opcode::scatter: lower_scatter(op); break;
    case Opcode::dot: lower_dot(op); break;
    case Opcode::store: lower_store(op); break;
    case Opcode::atomic: lower_atomic(op); break;
    case Opcode::check: lower_check(op); break;
    case Opcode::for_: lower_for(op); break;
    case Opcode::if_: lower_if(op); break;
    case Opcode::while_: lower_while(op); break;
    case Opcode::stage: lower_stage(op); break;
    case Opcode::unstage: lower_unstage(op); break;
    case Opcode::fetch:
    case Opcode::multicast: lower_fetch(op); break;
    case Opcode::await: lower_await(op); break;
    case Opcode::release: bulk_rings_.at(op.text).give_back(slots_taken_.at(op.operands[0])); break;
    case Opcode::no_slot: lower_no_slot(op); break;
    case Opcode::producer:
    case Opcode::prologue: return;  // `run` has placed them.
    case Opcode::prefetch: lower_prefetch(op); break;
    case Opcode::accumulator: lower_accumulator(op); break;
    case Opcode::start_dot: lower_start_dot(op); break;
    case Opcode::await_dots: lower_await_dots(op); break;
    case Opcode::take_turn:
    case Opcode::pass_turn: lower_turn(op); break;
    default: set(op.result(), evaluate(op, layouts_[op.result().id]));
  }
  if (!overflow_ && memory_.peak(vectors) + memory_.peak(words) > target_.local_bytes) overflow_ = op.location;
}

void Lowering::check_registers(const ir::Op& op) const {
  for (const Value value : op.code == Opcode::store ? op.operands : op.results) {
    if (element_count(type(value).shape) > std::int64_t{most_registers} * block_.threads) {
      fail(ErrorCode::unsupported, ir::to_string(op.location), "a tile of shape ", type(value).shape, " in kernel '",
           kernel_.name, "' is too large for the registers of ", block_.threads, " threads; use smaller tiles");
    }
  }
}

Reg Lowering::lower_source(const ir::Op& op) {
  const Dtype dtype = type(op.result()).dtype;
  const std::int64_t attribute = op.attributes[0];
  switch (op.code) {
    case Opcode::constant: return constant_element(out_, attribute, dtype);
    case Opcode::parameter: {
      const bool wide = itemsize(dtype) == 8;
      const Reg bits = out_.value({.kind = Kind::parameter, .immediate = attribute}, wide ? uint64 : uint32);
      return wide ? out_.bitcast(bits, dtype) : from_words(out_, {&bits, 1}, dtype, 1)[0];
    }
    case Opcode::grid_size:
      if (attribute >= kernel_.grid_rank) return out_.constant(1, dtype);
      return out_.cast(out_.value({.kind = Kind::grid_size, .immediate = attribute}, int32), dtype);
    case Opcode::block_id: {
      if (attribute >= kernel_.grid_rank) return out_.constant(0, dtype);
      Reg id = out_.bitcast(block_index_, uint32);
      for (int axis = 0; axis < attribute; ++axis)
        id = out_.compute(Opcode::divide, {id, out_.bitcast(launched_extent(axis), uint32)});
      if (attribute + 1 < kernel_.grid_rank)
        id = out_.compute(Opcode::remainder, {id, out_.bitcast(launched_extent(static_cast<int>(attribute)), uint32)});
      return out_.cast(id, dtype);
    }
    default: return scalar(op.operands[0]);
  }
}

bool Lowering::is_lazy(const ir::Op& op) const {
  if (is_view(op.code) || op.code == Opcode::iota) return true;
  if (producing_) return op.regions.empty() && ir::effects(op.code).removable() && !type(op.result()).shape.empty();
  return ir::is_elementwise(op.code) && facts_.is_free(op.result()) && layouts_[op.result().id].bits > 0;
}

Fragment Lowering::get(Value value, const Layout& layout) {
  const Fragment* other = nullptr;
  for (const auto& scope : scopes_) {
    const auto found = scope.find(value);
    if (found == scope.end()) continue;
    for (const Fragment& fragment : found->second) {
      // A scalar is the same in all threads, however many there are.
      if (fragment.layout == layout || layout.bits == 0) return {layout, fragment.regs};
      if (other == nullptr) other = &fragment;
    }
  }
  const ir::Op* definition = facts_.definition(value);
  const bool lazy = definition != nullptr && is_lazy(*definition);
  if (!lazy && other == nullptr)
    fail(ErrorCode::internal, "value ", value.id, " of kernel '", kernel_.name, "' is not in registers");
  Fragment fragment = lazy ? evaluate(*definition, layout) : memory_.convert(*other, layout);
  set(value, fragment);
  return fragment;
}

Regs Lowering::get_each(Value value, const Layout& layout) {
  return type(value).shape.empty() ? Regs(layout.register_count(), scalar(value)) : get(value, layout).regs;
}

Reg Lowering::thread_position(const Layout& layout, const AxisBits& axis) {
  std::vector<std::int64_t> weights;
  weights.reserve(layout.threads.size());
  for (const int bit : layout.threads) weights.push_back(axis.holds(bit) ? std::int64_t{1} << (bit - axis.first) : 0);
  return out_.scatter_bits(out_.thread_index(), weights);
}

Fragment Lowering::evaluate(const ir::Op& op, const Layout& layout) {
  if (op.code == Opcode::load) return load(op, layout);
  const ir::Type& result = type(op.result());
  Fragment fragment{layout};
  const auto rounds_and_widens = [&](const ir::Op& cast) {
    return cast.code == Opcode::cast && result.dtype == float32 && is_half(type(cast.operands[0]).dtype) &&
           facts_.defined_by(cast.operands[0], Opcode::cast) != nullptr && facts_.uses(cast.operands[0]) > 1 &&
           facts_.follows_dot(cast.result()) && target_.converts_half;
  };
  const auto fill = [&](const std::function<Reg(int)>& element) {
    for (int index = 0; index < layout.register_count(); ++index) fragment.regs.push_back(element(index));
  };
  if (op.code == Opcode::iota) {
    const AxisBits axis(result.shape, static_cast<int>(op.attributes[0]));
    const Reg first = thread_position(layout, axis);
    fill([&](int index) {
      const Reg position = out_.compute(Opcode::add, first, axis.position(layout.element(index)));
      return compute_element(out_, Opcode::cast, int32, result.dtype, {position});
    });
  } else if (is_view(op.code)) {
    const Embedding embedding = view_embedding(kernel_, op);
    const Fragment inner = get(op.operands[0], layout.to_inner(embedding));
    fill([&](int index) { return inner.at(embedding.to_inner(layout.element(index))); });
  } else if (rounds_and_widens(op) && layout.register_count() > 1) {
    // In the pairs that a matrix unit takes, so that one instruction serves both.
    const Dtype narrow = type(op.operands[0]).dtype;
    fragment.regs =
        from_words(out_, to_words(out_, get(op.operands[0], layout).regs, narrow), narrow, layout.register_count());
  } else {
    std::vector<Regs> operands;
    operands.reserve(op.operands.size());
    for (const Value operand : op.operands) operands.push_back(get(operand, layout).regs);
    fill([&](int index) {
      Regs arguments;
      for (const Regs& operand : operands) arguments.push_back(operand[index]);
      return compute_element(out_, op.code, type(op.operands.back()).dtype, result.dtype, arguments);
    });
  }
  return fragment;
}

}  // namespace tegula::codegen
