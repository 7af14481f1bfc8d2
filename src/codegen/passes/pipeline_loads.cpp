#include <algorithm>
#include <set>
#include <utility>

#include "codegen/passes/passes.h"
#include "codegen/passes/rewrite.h"
#include "core/bits.h"
#include "core/extent.h"
#include "core/text.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;
using ir::Value;

constexpr std::int64_t most_gathered_bytes = 32768;

std::int64_t bytes_of(const ir::Type& type) { return element_count(type.shape) * itemsize(type.dtype); }

/// The body of a loop, as a function of its counter.
class LoopBody {
 public:
  explicit LoopBody(const ir::Op& loop) : counter_(loop.regions[0].arguments[0]), stop_(loop.operands[1]) {
    const ir::Region& body = loop.regions[0];
    unknown_.insert(body.arguments.begin() + 1, body.arguments.end());
    for (const ir::Op& op : body.ops) {
      if (op.regions.empty() && (ir::effects(op).pure() || op.code == Opcode::load) && can_repeat(op)) {
        recipes_.emplace(op.result(), op);
      }
      if (!ir::effects(op).pure() || !op.regions.empty() || !can_repeat(op)) {
        unknown_.insert(op.results.begin(), op.results.end());
      }
    }
  }

  /// Whether the operands of `op` follow from the counter and from what the loop does not change.
  bool can_repeat(const ir::Op& op) const {
    return std::ranges::none_of(op.operands, [&](Value operand) { return unknown_.contains(operand); });
  }

  /// Emits the load of `tile` as the step at `counter` would do it; past the loop's end it reads nothing.
  /// With a `ring`, it becomes a fetch.
  Value load_at(ir::Kernel& kernel, Rewriter& out, Value tile, Value counter, const std::string& ring) const {
    std::map<Value, Value> copies = {{counter_, counter}};
    ir::Op load = recipes_.at(tile);
    for (Value& operand : load.operands) operand = repeat(out, operand, copies);
    ir::Access access = ir::Access::of(load);
    access.mask = out.apply(Opcode::bit_and, {access.mask, out.apply(Opcode::less, {counter, stop_})});
    access.write_to(load);
    const Value result = kernel.new_value(out.type(tile));
    load.results = {result};
    load.code = ring.empty() ? Opcode::load : Opcode::fetch;
    load.text = ring;
    out.keep(std::move(load));
    return result;
  }

 private:
  Value repeat(Rewriter& out, Value value, std::map<Value, Value>& copies) const {
    if (const auto copy = copies.find(value); copy != copies.end()) return copy->second;
    const auto recipe = recipes_.find(value);
    if (recipe == recipes_.end()) return value;
    std::vector<Value> operands = recipe->second.operands;
    for (Value& operand : operands) operand = repeat(out, operand, copies);
    return copies[value] = out.make(recipe->second.code, out.type(value), operands, recipe->second.attributes);
  }

  Value counter_, stop_;
  std::set<Value> unknown_;
  std::map<Value, ir::Op> recipes_;
};

class Pipeliner {
 public:
  Pipeliner(ir::Kernel& kernel, const ThreadBlock& block, const Target& target)
      : kernel_(kernel), original_(kernel), facts_(original_), target_(target) {
    ir::walk(original_.body, [&](const ir::Op& op) {
      if (op.code == Opcode::stage) staged_bytes_ += bytes_of(original_.type(op.result()));
      if (op.code != Opcode::dot || block.unit_for(original_, op) == MatrixUnit::warpgroup) return;
      for (const int operand : {0, 1}) read_by_warps_.insert(facts_.untransposed(op.operands[operand]));
    });
    // Without a hint, leave some room for the tiles that change layout.
    std::int64_t room = kernel.hints.stages > 0 ? target.local_bytes - 1024 : target.local_bytes * 3 / 4;
    // What is staged outside all loops is there only once.
    for (const ir::Op& op : original_.body.ops) {
      const std::int64_t once = op.code == Opcode::stage ? bytes_of(original_.type(op.result())) : 0;
      room -= once;
      staged_bytes_ -= once;
    }
    const int wanted = kernel.hints.stages > 0 ? kernel.hints.stages : 3;
    stages_ = static_cast<int>(std::clamp<std::int64_t>(room / std::max<std::int64_t>(staged_bytes_, 1), 1, wanted));
  }

  Rings run() {
    if (target_.bulk_copy) hand_to_producer(kernel_.body, 1);
    // Where a load hides behind nothing, a second copy of it only takes time to compile.
    if (target_.hides_latency() && kernel_.hints.stages != 1) {
      rewrite(kernel_, kernel_.body, [&](Rewriter& out, ir::Op& op) {
        if (op.code == Opcode::for_) load_ahead(out, op);
        out.keep(std::move(op));
      });
    }
    return std::move(rings_);
  }

 private:
  /// The load that `stage` could skip the registers for: whole aligned vectors, with zeros outside.
  const ir::Op* direct_load(const ir::Op& stage) const {
    const ir::Op* load = stage.code == Opcode::stage ? facts_.defined_by(stage.operands[0], Opcode::load) : nullptr;
    if (load == nullptr || facts_.uses(load->result()) != 1) return nullptr;
    const Dtype dtype = original_.type(load->result()).dtype;
    const ir::Access access = ir::Access::of(*load);
    const auto along = facts_.contiguous_axis(access);
    const auto by_row = [&](const ir::Access::Axis& axis) { return facts_.is_steady_along(axis.index, 1); };
    const bool suits = !original_.buffers[access.buffer].writable && along && along->tile_axis == 1 &&
                       facts_.aligned_run(access, dtype) * itemsize(dtype) == 16 && facts_.constant(access.data) == 0 &&
                       is_scalar(access.mask) && std::ranges::all_of(access.axes, by_row);
    return suits ? load : nullptr;
  }

  bool is_scalar(Value value) const { return original_.type(value).shape.empty(); }

  bool gathers(const ir::Op& load) const {
    return !std::ranges::all_of(load.operands, [&](Value operand) { return is_scalar(operand); });
  }

  /// Whether the producer can do `load` alone: by TMA, or by its threads, which have few registers.
  bool suits_producer(const ir::Op& load) const {
    const std::int64_t rows = original_.type(load.result()).shape[0];
    const bool fits = gathers(load) ? bytes_of(original_.type(load.result())) <= most_gathered_bytes
                                    : facts_.suits_tensor_map(ir::Access::of(load)) && rows <= 256;
    return fits && std::ranges::all_of(load.operands, [&](Value operand) { return facts_.is_independent(operand); });
  }

  std::string add_ring(const Ring& ring) {
    const std::string name = str("ring", rings_.size());
    rings_[name] = ring;
    return name;
  }

  void hand_to_producer(ir::Region& region, int slots) {
    for (ir::Op& op : region.ops) {
      if (op.code == Opcode::for_ && facts_.is_independent(op.regions[0].arguments[0])) {
        hand_to_producer(op.regions[0], stages_);
      }
      const ir::Op* load = direct_load(op);
      if (load == nullptr || read_by_warps_.contains(op.result()) || !suits_producer(*load)) continue;
      ir::Op& fetch = *std::ranges::find(region.ops, load->results, &ir::Op::results);
      fetch.code = Opcode::fetch;
      fetch.text =
          add_ring({.type = original_.type(op.result()), .slots = slots, .bulk = true, .gathered = gathers(*load)});
      op.code = Opcode::await;
      op.text = fetch.text;
    }
    // The producer fills slots in the order of the fetches, so each moves down to where it is awaited.
    for (auto op = region.ops.begin(); op != region.ops.end(); ++op) {
      if (op->code != Opcode::await) continue;
      const auto fetch = std::ranges::find(region.ops, op->operands, &ir::Op::results);
      std::rotate(fetch, fetch + 1, op);
    }
  }

  /// The load of `body` that `stage` takes, perhaps widened or transposed, and that no one else uses.
  const ir::Op* early_load(const ir::Op& stage, const LoopBody& step) const {
    if (stage.code != Opcode::stage) return nullptr;
    const ir::Op* cast = facts_.defined_by(stage.operands[0], Opcode::cast);
    const ir::Op* load =
        facts_.defined_by(facts_.untransposed(cast != nullptr ? cast->operands[0] : stage.operands[0]), Opcode::load);
    const bool suits = load != nullptr && facts_.uses(load->result()) == 1 && step.can_repeat(*load) &&
                       !original_.buffers[ir::Access::of(*load).buffer].writable;
    return suits ? load : nullptr;
  }

  void load_ahead(Rewriter& before, ir::Op& loop) {
    const LoopBody step(loop);
    ir::Region& body = loop.regions[0];
    const auto in_body = [&](const ir::Op* load) {
      return load != nullptr && std::ranges::count(body.ops, load->results, &ir::Op::results) == 1;
    };
    std::vector<ir::Op> copied;
    std::map<Value, Value> prefetched;  // From a stage's result to its load's.
    for (const ir::Op& op : body.ops) {
      const ir::Op* load = early_load(op, step);
      if (!in_body(load)) continue;
      if (target_.async_copy && stages_ > 1 && direct_load(op) != nullptr) {
        copied.push_back(op);
      } else {
        prefetched[op.result()] = load->result();
      }
    }

    // The tiles on their way become values that the loop carries, and each load's own result is the oldest of them.
    std::vector<ir::Op> old = std::exchange(body.ops, {});
    Rewriter inside(kernel_, body.ops, loop.location);
    const auto ahead = [&](Rewriter& out, Value counter, int steps) {
      const Value count = out.constant(steps, out.type(counter).dtype);
      return out.apply(Opcode::add, {counter, out.apply(Opcode::multiply, {loop.operands[2], count})});
    };
    std::set<Value> replaced;

    const int distance = stages_ - 1;
    std::vector<std::string> names;
    std::vector<Value> oldest;
    for (const ir::Op& stage : copied) {
      names.push_back(
          add_ring({before.type(stage.result()), stages_, false, (distance - 1) * static_cast<int>(copied.size())}));
      oldest.push_back(stage.operands[0]);
      replaced.insert({stage.operands[0], stage.result()});
      inside.keep({.code = Opcode::await,
                   .operands = stage.operands,
                   .results = stage.results,
                   .text = names.back(),
                   .location = stage.location});
    }
    for (int steps = 0; steps < distance; ++steps) {
      for (std::size_t i = 0; i < copied.size(); ++i) {
        const Value tile = copied[i].operands[0];
        const Value next = steps + 1 < distance ? kernel_.new_value(before.type(tile))
                                                : step.load_at(kernel_, inside, tile,
                                                               ahead(inside, body.arguments[0], distance), names[i]);
        const Value initial = step.load_at(kernel_, before, tile, ahead(before, loop.operands[0], steps), names[i]);
        add_carried(kernel_, loop, initial, std::exchange(oldest[i], next), next);
      }
    }

    for (const auto& [stage, tile] : prefetched) replaced.insert(tile);
    for (ir::Op& op : old) {
      const Value result = op.results.empty() ? Value{} : op.result();
      if (!replaced.contains(result)) inside.keep(std::move(op));
      if (const auto found = prefetched.find(result); found != prefetched.end()) {
        const Value tile = found->second;
        const Value initial = step.load_at(kernel_, before, tile, loop.operands[0], "");
        add_carried(kernel_, loop, initial, tile,
                    step.load_at(kernel_, inside, tile, ahead(inside, body.arguments[0], 1), ""));
      }
    }
  }

  ir::Kernel& kernel_;
  const ir::Kernel original_;
  const Facts facts_;
  const Target& target_;
  std::set<Value> read_by_warps_;
  std::int64_t staged_bytes_ = 0;
  int stages_ = 1;
  Rings rings_;
};

}  // namespace

std::string to_string(const Ring& ring) {
  const std::string_view means = !ring.bulk      ? "asynchronous copies"
                                 : ring.gathered ? "the producer's asynchronous copies"
                                                 : "TMA";
  return str(ir::to_string(ring.type), " by ", means, ", ", ring.slots, ring.slots == 1 ? " stage" : " stages");
}

Rings pipeline_loads(ir::Kernel& kernel, const ThreadBlock& block, const Target& target) {
  return Pipeliner(kernel, block, target).run();
}

}  // namespace tegula::codegen
