// Products, and the tiles in shared memory that feed them.
#include <algorithm>

#include "codegen/lower/lowering.h"
#include "codegen/lower/products.h"

namespace tegula::codegen {

using ir::Opcode;
using ir::Value;

std::optional<SharedTile> Lowering::find_shared(Value value) const {
  const ir::Op* transpose = facts_.defined_by(value, Opcode::transpose);
  if (transpose == nullptr) return shared_.contains(value) ? std::optional(shared_.at(value)) : std::nullopt;
  std::optional<SharedTile> tile = find_shared(transpose->operands[0]);
  if (!tile) return tile;
  const std::vector<std::int64_t> steps = tile->arrangement.steps;
  const Embedding embedding = view_embedding(kernel_, *transpose);
  for (std::size_t bit = 0; bit < steps.size(); ++bit) tile->arrangement.steps[embedding.places[bit]] = steps[bit];
  return tile;
}

// A tile is read after a barrier, and may be written again only after another. Where a step stages tiles in several
// turns, the first barrier of each turn is the second of the one before.
std::vector<Allocation> Lowering::place_stages(const ir::Region& body) {
  if (!block_.chained) return {};  // Elsewhere the memory is better spent on more blocks.
  std::vector<Value> staged;
  std::int64_t bytes = 0;
  int turns = 0;
  for (auto op = body.ops.begin(); op != body.ops.end(); ++op) {
    if (op->code != Opcode::stage) continue;
    const Arrangement arrangement = arrangement_of(op->result());
    if (!op->text.empty() || arrangement.padded_row_bytes == 0) return {};
    const auto reads_earlier = [&](const ir::Op& later) {
      return std::ranges::any_of(staged, [&](Value tile) { return facts_.reads(later, tile); });
    };
    turns += std::none_of(op, body.ops.end(), reads_earlier) ? 1 : 0;
    staged.push_back(op->result());
    bytes += arrangement.bytes();
  }
  if (turns < 2 || 8 * bytes > 7 * memory_.room()) return {};
  std::vector<Allocation> places;
  for (const Value tile : staged) {
    const Arrangement arrangement = arrangement_of(tile);
    memory_.before_write(places.emplace_back(memory_.allocate(arrangement.bytes())));
    shared_[tile] = {arrangement, places.back(), out_.constant(0)};
    placed_.insert(tile);
  }
  return places;
}

void Lowering::lower_stage(const ir::Op& op) {
  const ir::Type& tile = type(op.result());
  const Value source = op.operands[0];
  const Layout writer = facts_.is_free(source)
                            ? Layout::blocked(tile.shape, 1, 16 / itemsize(tile.dtype), block_.threads)
                            : layouts_[source.id];
  const Fragment fragment = get(source, writer);
  if (placed_.contains(op.result())) return memory_.put_in(shared_.at(op.result()), fragment);
  if (op.text.empty()) {
    shared_[op.result()] = memory_.put(fragment, arrangement_of(op.result()));
    return memory_.publish();
  }
  // The last `await` has shown that no product reads this slot any more.
  const SharedTile& slot = shared_[op.result()] = next_slot(op.text);
  out_.if_(is_owner(out_, writer), [&] { memory_.write(slot, fragment); });
  awaited_ = false;
}

void Lowering::lower_unstage(const ir::Op& op) {
  const SharedTile& tile = shared_.at(op.operands[0]);
  Fragment fragment{layouts_[op.result().id]};
  memory_.before_read({tile.allocation});
  SharedMemory::Reader reader(memory_, tile, fragment.layout);
  for (int i = 0; i < fragment.layout.register_count(); ++i)
    fragment.regs.push_back(reader.at(fragment.layout.element(i)));
  set(op.result(), fragment);
}

SharedTile Lowering::next_slot(const std::string& ring) {
  SharedTile tile = ring_tiles_.at(ring);
  const Reg next = next_slots_.at(ring);
  tile.slot = out_.read(next);
  const Reg following = out_.compute(Opcode::add, tile.slot, tile.arrangement.bytes());
  const Reg wraps = out_.compute(Opcode::equal, following, rings_.at(ring).slots * tile.arrangement.bytes());
  out_.assign(next, out_.select(wraps, out_.constant(0), following));
  return tile;
}

Arrangement Lowering::arrangement_of(Value staged) const {
  const ir::Type& tile = type(staged);
  bool for_matrix_unit = false;
  ir::walk(kernel_.body, [&](const ir::Op& op) {
    for_matrix_unit |= is_product(op.code) && block_.unit_for(kernel_, op) != MatrixUnit::none &&
                       (facts_.untransposed(op.operands[0]) == staged || facts_.untransposed(op.operands[1]) == staged);
  });
  if (!for_matrix_unit) return Arrangement::for_reader(tile.dtype, layouts_[staged.id]);
  return block_.instructions.front().has_matrix_loads ? Arrangement::panels(tile) : Arrangement::padded_rows(tile);
}

void Lowering::lower_fetch(const ir::Op& op) {
  const Ring& ring = rings_.at(op.text);
  if (ring.is_produced()) return ring.means == Ring::tma ? start_bulk_copy(op) : start_gather(op);

  const SharedTile& tile = shared_[op.result()] = next_slot(op.text);
  memory_.before_write(tile.allocation);
  start_copies(op, tile, access_layout(ir::Access::of(op), ring.type, facts_, block_));
  out_.command(Kind::copy_commit);
  awaited_ = false;
}

void Lowering::start_copies(const ir::Op& fetch, const SharedTile& tile, const Layout& layout) {
  const ir::Access access = ir::Access::of(fetch);
  const ir::Type& fetched = type(fetch.result());
  const std::vector<Transfer> transfers = plan_transfers(access, fetched, layout);
  out_.if_(is_owner(out_, layout), [&] {
    for (const Transfer& transfer : transfers) {
      const Reg from = address_of(transfer, access, fetched.dtype);
      const int bytes = static_cast<int>(transfer.registers.size()) * itemsize(fetched.dtype);
      // A source of no bytes is not read, and fills the vector with zeros.
      const Regs arguments = {memory_.pointer(tile, layout, layout.element(transfer.registers[0])), from,
                              out_.select(transfer.guard, out_.constant(bytes), out_.constant(0))};
      out_.effect({.kind = Kind::copy_async, .arguments = arguments, .bytes = bytes});
    }
  });
}

void Lowering::lower_await(const ir::Op& op) {
  const Ring& ring = rings_.at(op.text);
  SharedTile& tile = shared_[op.result()] = ring.is_produced() ? ring_tiles_.at(op.text) : shared_.at(op.operands[0]);
  if (ring.is_produced()) {
    const BulkRing::Slot slot = bulk_rings_.at(op.text).take();
    tile.slot = slot.offset;
    slots_taken_[op.result()] = slot.empty;
  } else if (!awaited_) {
    // A step's tiles are awaited together, so one wait serves them all.
    if (ring.means == Ring::copies) out_.command(Kind::copy_wait, {}, ring.in_flight);
    memory_.publish();
    memory_.barrier();
    awaited_ = true;
  }
}

void Lowering::lower_no_slot(const ir::Op& op) {
  SharedTile& tile = shared_[op.result()] = ring_tiles_.at(op.text);
  tile.slot = slots_taken_[op.result()] = out_.constant(0);
}

Product Lowering::describe_product(const ir::Op& dot) const {
  const ir::Type& a = type(dot.operands[0]);
  return {.m = a.shape[0],
          .n = type(dot.result()).shape[1],
          .k = a.shape[1],
          .dtype = a.dtype,
          .instruction = block_.instruction_for(kernel_, dot),
          .a = find_shared(dot.operands[0]).value_or(SharedTile{}),
          .b = find_shared(dot.operands[1]).value_or(SharedTile{}),
          .a_layout = block_.operand_layout(kernel_, dot, 0),
          .b_layout = block_.operand_layout(kernel_, dot, 1),
          .accumulator = {block_.accumulator_layout(kernel_, dot)},
          .most_unrolled = target_.max_unroll};
}

void Lowering::lower_dot(const ir::Op& op) {
  const MatrixUnit unit = block_.unit_for(kernel_, op);
  Product product = describe_product(op);
  if (!find_shared(op.operands[1])) {
    product.accumulator = get(op.operands[2], product.accumulator.layout);
    const Fragment left = get(op.operands[0]);
    return set(op.result(),
               {product.accumulator.layout, multiply_in_pieces(out_, memory_, product, left, get(op.operands[1]))});
  }
  if (!find_shared(op.operands[0])) product.a = get(op.operands[0], product.a_layout);

  Regs& accumulators = product.accumulator.regs;
  accumulators = get(op.operands[2], product.accumulator.layout).regs;
  if (unit == MatrixUnit::none)
    return set(op.result(), {product.accumulator.layout, multiply_by_threads(out_, memory_, product)});
  if (product.instruction->most_terms > 0)
    return set(op.result(), {product.accumulator.layout, multiply_and_promote(out_, memory_, product, warpgroup_)});
  const bool from_zero = unit == MatrixUnit::warpgroup && facts_.constant(op.operands[2]) == 0;
  for (Reg& accumulator : accumulators)
    accumulator = from_zero ? out_.effect({Kind::variable}, 1, out_.dtype(accumulator))[0] : out_.variable(accumulator);
  if (unit == MatrixUnit::warp) {
    multiply_by_subgroups(out_, memory_, product);
  } else {
    start_warpgroup_product(out_, memory_, product, warpgroup_, !from_zero);
    wait_for_warpgroup(out_, 0);
    pin(out_, accumulators);
  }
  for (Reg& accumulator : accumulators) accumulator = out_.read(accumulator);
  set(op.result(), product.accumulator);
}

void Lowering::lower_accumulator(const ir::Op& op) {
  Regs& variables = accumulators_[op.result()] = get(op.operands[0], layouts_[op.result().id]).regs;
  for (Reg& variable : variables) variable = out_.variable(variable);
  // Left to itself, the compiler may set them while a product is under way, and ptxas then serialises the products.
  pin(out_, variables);
}

void Lowering::lower_start_dot(const ir::Op& op) {
  Product product = describe_product(op);
  if (!find_shared(op.operands[0])) product.a = get(op.operands[0], product.a_layout);
  Regs& variables = product.accumulator.regs;
  const bool accumulates = accumulators_.contains(op.operands[2]);
  if (accumulates) variables = accumulators_.at(op.operands[2]);
  while (std::ssize(variables) < product.accumulator.layout.register_count()) {
    variables.push_back(out_.effect({Kind::variable}, 1, product.instruction->accumulator)[0]);
  }
  start_warpgroup_product(out_, memory_, product, warpgroup_, accumulates);
  accumulators_[op.result()] = variables;
}

void Lowering::lower_await_dots(const ir::Op& op) {
  wait_for_warpgroup(out_, static_cast<int>(op.attributes[0]));
  for (std::size_t i = 0; i < op.operands.size(); ++i) {
    Regs regs = accumulators_.at(op.operands[i]);
    pin(out_, regs);
    for (Reg& reg : regs) reg = out_.read(reg);
    set(op.results[i], {layouts_[op.operands[i].id], regs});
  }
}

// Each of the two warpgroups has a named barrier, at which it waits and the other arrives.
void Lowering::lower_turn(const ir::Op& op) {
  const auto meet = [&](Kind how, Reg whose) {
    constexpr int first_free_barrier = 2;
    out_.command(how, {out_.compute(Opcode::add, whose, first_free_barrier)}, block_.threads);
  };
  if (op.code == Opcode::take_turn) return meet(Kind::named_barrier, warpgroup_);
  out_.if_(
      op.attributes.empty() ? out_.constant(true, bool_) : out_.compute(Opcode::equal, warpgroup_, op.attributes[0]),
      [&] { meet(Kind::named_arrive, out_.compute(Opcode::bit_xor, warpgroup_, 1)); });
}

// A warpgroup that came to a barrier in its turn would wait there for the other, which waits for the turn. Only now is
// it known where the barriers stand.
void Lowering::drop_blocked_turns() {
  bool has_turn = false, is_blocked = false;
  walk(program_.body, [&](const Instruction& it) {
    if (it.kind == Kind::named_barrier || it.kind == Kind::named_arrive) has_turn = it.kind == Kind::named_barrier;
    is_blocked |= has_turn && it.kind == Kind::barrier;
  });
  const std::function<void(Block&)> drop = [&](Block& block) {
    std::erase_if(block,
                  [](const auto& it) { return it.kind == Kind::named_barrier || it.kind == Kind::named_arrive; });
    for (Instruction& it : block) std::ranges::for_each(it.blocks, drop);
  };
  if (is_blocked) drop(program_.body);
}

}  // namespace tegula::codegen
