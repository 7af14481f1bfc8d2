#include <algorithm>
#include <set>
#include <utility>

#include "codegen/passes/lookahead.h"
#include "codegen/passes/passes.h"
#include "codegen/thread_ir.h"
#include "core/text.h"
#include "lang/dead_code.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;
using ir::Value;
using Values = std::vector<Value>;

constexpr std::int64_t most_gathered_bytes = 32768;

/// A state of `lookahead` that `loop` carries, so many steps in front of its own.
class StepAhead {
 public:
  StepAhead(ir::Kernel& kernel, ir::Op& loop, const Lookahead& lookahead, Rewriter& inside, int distance, Values first)
      : kernel_(kernel),
        loop_(loop),
        first_(std::move(first)),
        state_(open_state(inside, distance)),
        step_(lookahead, inside, state_) {}

  Lookahead::Step* operator->() { return &step_; }

  void close() {
    const Values next = step_.next_state();
    for (std::size_t i = loop_.code == Opcode::for_ ? 1 : 0; i < next.size(); ++i) {
      add_carried(kernel_, loop_, first_[i], state_[i], next[i]);
    }
  }

 private:
  Values open_state(Rewriter& inside, int distance) const {
    Values state = first_;
    for (Value& value : state) value = kernel_.new_value(kernel_.type(value));
    if (loop_.code != Opcode::for_) return state;
    const Value counter = loop_.regions[0].arguments[0];
    const Value count = inside.constant(distance, inside.type(counter).dtype);
    state[0] = inside.apply(Opcode::add, {counter, inside.apply(Opcode::multiply, {loop_.operands[2], count})});
    return state;
  }

  ir::Kernel& kernel_;
  ir::Op& loop_;
  Values first_, state_;
  Lookahead::Step step_;
};

class Pipeliner {
 public:
  Pipeliner(ir::Kernel& kernel, const ThreadBlock& block, const Target& target, bool may_fill_memory)
      : kernel_(kernel), original_(kernel), facts_(original_), block_(block), target_(target) {
    Values packed;
    bool has_warpgroups = false;
    ir::walk(original_.body, [&](const ir::Op& op) {
      if (op.code == Opcode::unstage) packed.push_back(op.operands[0]);
      if (op.code != Opcode::dot) return;
      const MatrixUnit unit = block.unit_for(original_, op);
      has_warpgroups |= unit == MatrixUnit::warpgroup;
      for (const int operand : {0, 1}) {
        MatrixUnit& narrowest = readers_.try_emplace(facts_.untransposed(op.operands[operand]), unit).first->second;
        narrowest = std::min(narrowest, unit);
      }
    });
    for (const Value staged : packed) readers_[staged] = has_warpgroups ? MatrixUnit::warpgroup : MatrixUnit::none;
    packed_.insert(packed.begin(), packed.end());
    const int hinted = original_.hints.stages;
    // Without a hint, leave some room for the tiles that change layout, unless that would leave a producer idle.
    count_stages(hinted > 0 ? hinted : 3, hinted > 0 ? target.local_bytes - 1024 : target.local_bytes * 3 / 4, true);
    if (!may_fill_memory || hinted > 0 || !has_warpgroups) return;
    const int needed = searches_for_steps(original_) ? 3 : 2;
    if (stages_ < needed) count_stages(needed, target.local_bytes, false);
    // A lone product whose block has a compute unit to itself hides latency only by more stages.
    if (stages_ > 1 && readers_.size() == 2) {
      count_stages(3, target.local_bytes / 2, true);
      if (stages_ < 3) count_stages(4, target.local_bytes * 6 / 7, true);
    }
  }

  Rings run(Remarks& remarks) {
    if (target_.bulk_copy) hand_to_producer(kernel_.body, {});
    // Where a load hides behind nothing, a second copy of it only takes time to compile.
    if (target_.hides_latency() && kernel_.hints.stages != 1) {
      rewrite(kernel_, kernel_.body, [&](Rewriter& out, ir::Op& op) {
        if (is_loop(op.code)) load_ahead(out, op);
        out.keep(std::move(op));
      });
    }
    keep_the_rest_in_registers();
    if (loads_ahead_) ir::drop_dead_code(kernel_);
    remark(original_.body, false, remarks);
    return std::move(rings_);
  }

 private:
  /// What a region stands in.
  struct Place {
    bool in_loop = false;
    bool in_branch = false;          ///< Within the innermost loop.
    const ir::Op* opaque = nullptr;  ///< Control flow that the producer cannot follow.
  };

  /// How a staged tile arrives, and what has kept it from a faster way.
  struct Outcome {
    std::string means, obstacle;
  };

  void count_stages(int wanted, std::int64_t room, bool counts_computed_tiles) {
    std::int64_t each_stage = 0, each_outer_stage = 0;
    ir::walk(original_.body, [&](const ir::Op& loop) {
      if (!is_loop(loop.code)) return;
      for (const ir::Op& op : loop.regions.back().ops) {
        if (op.code == Opcode::stage && is_held(op, loop.regions.back())) held_.insert(op.result());
      }
    });
    for (const ir::Op& op : original_.body.ops) {
      // What is staged outside all loops is there only once.
      if (op.code == Opcode::stage) room -= bytes_of(original_.type(op.result()));
      for (const ir::Region& region : op.regions) {
        ir::walk(region, [&](const ir::Op& inner) {
          const bool takes_room =
              inner.code == Opcode::stage && ((counts_computed_tiles && !packed_.contains(inner.result())) ||
                                              (target_.async_copy && direct_load(inner)));
          if (takes_room)
            (held_.contains(inner.result()) ? each_outer_stage : each_stage) +=
                bytes_of(original_.type(inner.result()));
        });
      }
    }
    // A tile that an inner loop holds is needed seldom, so it gives up its stages first.
    for (held_stages_ = wanted;; --held_stages_) {
      const std::int64_t fitting = (room - held_stages_ * each_outer_stage) / std::max<std::int64_t>(each_stage, 1);
      stages_ = static_cast<int>(std::clamp<std::int64_t>(fitting, 1, wanted));
      if (held_stages_ == 1 || fitting >= (held_stages_ == 2 ? 2 : wanted)) return;
    }
  }

  /// Whether the producer could bring the tile that `stage` takes, and a loop within `region` reads it.
  bool is_held(const ir::Op& stage, const ir::Region& region) const {
    const ir::Op* load = direct_load(stage);
    return load != nullptr && target_.bulk_copy && readers_.at(stage.result()) == MatrixUnit::warpgroup &&
           facts_.is_independent(load->result()) && facts_.suits_tensor_map(ir::Access::of(*load)) &&
           std::ranges::any_of(region.ops,
                               [&](const ir::Op& op) { return is_loop(op.code) && facts_.reads(op, stage.result()); });
  }

  /// Only the first obstacle is kept.
  void note_obstacle(const ir::Op& stage, std::string_view obstacle) {
    std::string& kept = outcomes_[stage.result()].obstacle;
    if (kept.empty()) kept = obstacle;
  }

  /// Why the tile that `stage` takes must pass through registers. The others are whole aligned vectors, with zeros
  /// outside.
  std::string_view why_through_registers(const ir::Op& stage) const {
    const ir::Op* load = facts_.defined_by(stage.operands[0], Opcode::load);
    if (load == nullptr) return "it is converted or transposed on the way";
    const auto& [dtype, shape] = original_.type(load->result());
    const ir::Access access = ir::Access::of(*load);
    const auto along = facts_.contiguous_axis(access);
    const auto by_row = [&](const ir::Access::Axis& axis) { return facts_.is_steady_along(axis.index, 1); };
    if (original_.buffers[access.buffer].writable) return "the kernel also writes its array";
    if (facts_.uses(load->result()) != 1) return "more than products use it";
    if (is_small(stage)) return "it is too small";
    if (!along || along->tile_axis != 1 || !std::ranges::all_of(access.axes, by_row))
      return "its rows are not contiguous";
    if (facts_.aligned_run(access, dtype) * itemsize(dtype) < (takes_short_copies(stage) ? 4 : 16))
      return "its rows are not known to be aligned to 16 bytes";
    if (facts_.constant(access.data) != 0) return "its fill is not zero";
    return is_scalar(access.mask) ? "" : "its mask is a tile";
  }

  /// Whether threads copy a packed tile for themselves, which they can do even for a few scales.
  bool takes_short_copies(const ir::Op& stage) const {
    return packed_.contains(stage.result()) && readers_.at(stage.result()) == MatrixUnit::none;
  }

  /// The producer's packed tiles lie in swizzled panels, which start at 8 rows of 32 bytes.
  bool is_small(const ir::Op& stage) const {
    const auto& [dtype, shape] = original_.type(stage.result());
    if (!packed_.contains(stage.result())) return shape[1] * itemsize(dtype) < 16;
    if (is_plain_row({dtype, shape})) return false;
    if (dtype == bool_ || shape.size() != 2) return true;
    return takes_short_copies(stage) ? shape[1] * itemsize(dtype) < 4 : shape[0] < 8 || shape[1] * itemsize(dtype) < 32;
  }

  const ir::Op* direct_load(const ir::Op& stage) const {
    return stage.code == Opcode::stage && why_through_registers(stage).empty() ? facts_.definition(stage.operands[0])
                                                                               : nullptr;
  }

  /// The load in `region` of a box whose leading axes `stage` takes as its rows, if TMA can do it.
  const ir::Op* box_load(const ir::Op& stage, const ir::Region& region) const {
    const ir::Op* reshape =
        stage.code == Opcode::stage ? facts_.defined_by(stage.operands[0], Opcode::reshape) : nullptr;
    const ir::Op* load = reshape != nullptr ? facts_.defined_by(reshape->operands[0], Opcode::load) : nullptr;
    if (load == nullptr || facts_.uses(load->result()) != 1 || facts_.uses(reshape->result()) != 1 || is_small(stage) ||
        std::ranges::count(region.ops, load->results, &ir::Op::results) != 1) {
      return nullptr;
    }
    const auto& [dtype, shape] = original_.type(load->result());
    const Shape& matrix = original_.type(stage.result()).shape;
    const ir::Access access = ir::Access::of(*load);
    const bool suits =
        shape.size() > 2 && shape.back() == matrix[1] && matrix[0] <= 256 &&
        facts_.suits_tensor_map(access, static_cast<int>(shape.size())) &&
        facts_.aligned_run(access, dtype) * itemsize(dtype) == 16 && facts_.constant(access.data) == 0 &&
        std::ranges::all_of(load->operands, [&](Value operand) { return facts_.is_independent(operand); });
    return suits && !original_.buffers[access.buffer].writable ? load : nullptr;
  }

  bool is_scalar(Value value) const { return original_.type(value).shape.empty(); }

  std::string add_ring(const ir::Op& stage, Ring ring) {
    ring.type = original_.type(stage.result());
    outcomes_[stage.result()].means = ring.describe_means();
    return codegen::add_ring(rings_, ring);
  }

  /// Subgroups do well to copy their own operands, unless a branch or a look-up in each step is in the way.
  bool wants_producer(const ir::Op& stage, Place place, bool is_looked_up) const {
    const MatrixUnit reader = readers_.at(stage.result());
    return reader == MatrixUnit::warpgroup || (reader == MatrixUnit::warp && block_.threads <= 2 * warpgroup_threads &&
                                               place.in_loop && (place.in_branch || is_looked_up));
  }

  /// How the producer can do `load` alone: by TMA, or by its threads, which have few registers.
  std::optional<Ring::Means> means_of_producer(const ir::Op& stage, const ir::Op& load, Place place) {
    const ir::Type& tile = original_.type(load.result());
    const bool gathers = !std::ranges::all_of(load.operands, [&](Value operand) { return is_scalar(operand); });
    if (place.opaque != nullptr) {
      note_obstacle(stage, str("the `", ir::to_string(place.opaque->code), "` on line ", place.opaque->location.line,
                               " depends on ", opaque_values));
    } else if (!std::ranges::all_of(load.operands, [&](Value operand) { return facts_.is_independent(operand); })) {
      note_obstacle(stage, str("its position depends on ", opaque_values));
    } else if (!gathers && facts_.suits_tensor_map(ir::Access::of(load)) && tile.shape[0] <= 256) {
      return Ring::tma;
    } else if (bytes_of(tile) > most_gathered_bytes) {
      note_obstacle(stage, str("TMA takes only up to 256 neighbouring rows of a view that is not narrowed, and the "
                               "producer's threads only ",
                               most_gathered_bytes, " bytes"));
    } else if (gathers || place.in_loop) {
      return Ring::producer_copies;
    }
    return {};
  }

  void hand_to_producer(ir::Region& region, Place place) {
    std::set<Value> looked_up, flattened;
    const auto follows_look_up = [&](const ir::Op& op) {
      return std::ranges::any_of(op.operands, [&](Value operand) { return looked_up.contains(operand); });
    };
    for (ir::Op& op : region.ops) {
      if (op.code == Opcode::load || follows_look_up(op)) looked_up.insert(op.results.begin(), op.results.end());
      if (is_loop(op.code) || op.code == Opcode::if_) {
        const Place within{.in_loop = place.in_loop || is_loop(op.code),
                           .in_branch = !is_loop(op.code),
                           .opaque = facts_.steers_independently(op) ? place.opaque : &op};
        for (ir::Region& inner : op.regions) hand_to_producer(inner, within);
      }
      const ir::Op* box = place.opaque == nullptr ? box_load(op, region) : nullptr;
      const ir::Op* load = box != nullptr ? box : direct_load(op);
      if (load == nullptr || !wants_producer(op, place, follows_look_up(*load))) continue;
      const std::optional<Ring::Means> means = box != nullptr ? Ring::tma : means_of_producer(op, *load, place);
      if (!means) continue;
      if (box != nullptr) flattened.insert(std::exchange(op.operands[0], box->result()));
      ir::Op& fetch = *std::ranges::find(region.ops, load->results, &ir::Op::results);
      const bool by_threads = packed_.contains(op.result()) || readers_.at(op.result()) != MatrixUnit::warpgroup;
      fetch.code = Opcode::fetch;
      op.code = Opcode::await;
      const int slots = held_.contains(op.result()) ? held_stages_ : place.in_loop ? stages_ : 1;
      op.text = fetch.text = add_ring(op, {.means = *means, .slots = slots, .read_by_threads = by_threads});
    }
    std::erase_if(region.ops,
                  [&](const ir::Op& op) { return op.code == Opcode::reshape && flattened.contains(op.result()); });
    // The producer fills slots in the order of the fetches, so each moves down to where it is awaited.
    for (auto op = region.ops.begin(); op != region.ops.end(); ++op) {
      if (op->code != Opcode::await) continue;
      const auto fetch = std::ranges::find(region.ops, op->operands, &ir::Op::results);
      std::rotate(fetch, fetch + 1, op);
    }
  }

  /// The load of `body` that `stage` takes, perhaps widened or transposed, if it can be done in an earlier step.
  const ir::Op* early_load(const ir::Op& stage, const ir::Region& body, const Lookahead& lookahead) {
    const ir::Op* load = stage.code == Opcode::stage ? facts_.widened_load(stage.operands[0]) : nullptr;
    if (load == nullptr || std::ranges::count(body.ops, load->results, &ir::Op::results) != 1 ||
        facts_.uses(load->result()) != 1 || original_.buffers[ir::Access::of(*load).buffer].writable) {
      return nullptr;
    }
    if (lookahead.can_repeat(*load)) return load;
    note_obstacle(stage, str("its position, or whether there is another step, depends on ", opaque_values));
    return nullptr;
  }

  // The tiles on their way become values that the loop carries, and each load's own result is the oldest of them.
  void load_ahead(Rewriter& before, ir::Op& loop) {
    ir::Region& body = loop.regions.back();
    if (std::ranges::count(body.ops, Opcode::stage, &ir::Op::code) == 0) return;
    const Lookahead lookahead(kernel_, loop);
    std::vector<ir::Op> copied;
    std::map<Value, Value> in_registers;  // From a stage's result to its load's.
    std::set<Value> replaced;
    for (const ir::Op& op : body.ops) {
      const ir::Op* load = early_load(op, body, lookahead);
      if (load == nullptr) continue;
      replaced.insert(load->result());
      if (target_.async_copy && stages_ > 1 && direct_load(op) != nullptr) {
        replaced.insert(copied.emplace_back(op).result());
      } else {
        in_registers[op.result()] = load->result();
        outcomes_[op.result()].means = "registers, one step ahead";
      }
    }
    if (replaced.empty()) return;
    loads_ahead_ = true;

    std::vector<ir::Op> old = std::exchange(body.ops, {});
    Rewriter inside(kernel_, body.ops, loop.location);
    if (!copied.empty()) copy_ahead(before, inside, loop, lookahead, copied);
    Lookahead::Step first(lookahead, before, lookahead.first_state(before));
    StepAhead next(kernel_, loop, lookahead, inside, 1, first.next_state());
    for (ir::Op& op : old) {
      const Value result = op.results.empty() ? Value{} : op.result();
      if (!replaced.contains(result)) inside.keep(std::move(op));
      if (const auto found = in_registers.find(result); found != in_registers.end()) {
        const Value tile = found->second;
        const Value initial = first.repeat(tile);
        add_carried(kernel_, loop, initial, tile, next->repeat(tile));
      }
    }
    next.close();
  }

  void copy_ahead(Rewriter& before, Rewriter& inside, ir::Op& loop, const Lookahead& lookahead,
                  const std::vector<ir::Op>& stages) {
    const int distance = stages_ - 1;
    const Ring ring{.slots = stages_, .in_flight = (distance - 1) * static_cast<int>(stages.size())};
    std::vector<std::string> names;
    for (const ir::Op& stage : stages) {
      inside.keep({Opcode::await,
                   stage.operands,
                   stage.results,
                   {},
                   {},
                   names.emplace_back(add_ring(stage, ring)),
                   stage.location});
    }
    std::vector<Values> initial(stages.size());
    Values state = lookahead.first_state(before);
    for (int steps = 0; steps < distance; ++steps) {
      Lookahead::Step step(lookahead, before, state);
      for (std::size_t i = 0; i < stages.size(); ++i) initial[i].push_back(step.fetch(stages[i].operands[0], names[i]));
      state = step.next_state();
    }
    StepAhead ahead(kernel_, loop, lookahead, inside, distance, state);
    for (std::size_t i = 0; i < stages.size(); ++i) {
      Value tile = stages[i].operands[0];
      const Value newest = ahead->fetch(tile, names[i]);
      for (int steps = 0; steps < distance; ++steps) {
        const Value next = steps + 1 < distance ? kernel_.new_value(before.type(tile)) : newest;
        add_carried(kernel_, loop, initial[i][steps], std::exchange(tile, next), next);
      }
    }
    ahead.close();
  }

  /// A packed tile that has got no ring has no reason to pass through shared memory.
  void keep_the_rest_in_registers() {
    std::set<Value> unstaged;
    ir::walk_mutable(kernel_.body, [&](ir::Op& op) {
      if (op.code == Opcode::stage && packed_.contains(op.result())) unstaged.insert(op.result());
      if ((op.code == Opcode::stage && unstaged.contains(op.result())) ||
          (op.code == Opcode::unstage && unstaged.contains(op.operands[0]))) {
        op.code = Opcode::reshape;
      }
    });
  }

  void remark(const ir::Region& region, bool in_loop, Remarks& remarks) {
    for (const ir::Op& op : region.ops) {
      for (const ir::Region& inner : op.regions) remark(inner, in_loop || is_loop(op.code), remarks);
      if (op.code != Opcode::stage) continue;
      const std::string tile = ir::to_string(original_.type(op.result()));
      const ir::Op* box = outcomes_[op.result()].means.empty() ? nullptr : box_load(op, region);
      const ir::Op* load = box != nullptr ? box : facts_.widened_load(op.operands[0]);
      if (load == nullptr) {
        remarks.push_back({op.location, str(tile, " is computed, and stored in shared memory")});
        for (const Value source :
             in_loop&& target_.hides_latency() ? facts_.loads_behind(op.operands[0], region) : Values()) {
          remarks.push_back({facts_.definition(source)->location,
                             "the pipeline of a load that goes through maths, other than dequantisation", true});
        }
        continue;
      }
      const std::string means = outcomes_[op.result()].means;
      remarks.push_back(
          {load->location, str(tile, " arrives by ", means.empty() ? "registers, when it is needed" : means)});
      if (const std::string why = in_loop && box == nullptr ? obstacle(op) : ""; !why.empty()) {
        remarks.push_back({load->location, str("a faster way for ", tile, ", since ", why), true});
      }
    }
  }

  /// Of a stage in a loop, if it does not have the best that the target offers.
  std::string obstacle(const ir::Op& stage) {
    const Outcome& outcome = outcomes_[stage.result()];
    if (!outcome.obstacle.empty() || !target_.hides_latency() || original_.hints.stages == 1) return outcome.obstacle;
    const bool may_copy = target_.async_copy && !is_small(stage);
    if (const std::string_view why = why_through_registers(stage); may_copy && !why.empty()) return std::string(why);
    if (may_copy && stages_ == 1) return "shared memory has room for only one stage";
    if (!outcome.means.empty()) return {};
    const ir::Op& load = *facts_.widened_load(stage.operands[0]);
    if (original_.buffers[ir::Access::of(load).buffer].writable) return "the kernel also writes its array";
    return facts_.uses(load.result()) > 1 ? "more than products use it" : "it is in a branch, or in a loop's condition";
  }

  static constexpr std::string_view opaque_values =
      "a product, a reduction, a sum of floats, an atomic or memory that is written";

  ir::Kernel& kernel_;
  const ir::Kernel original_;
  const Facts facts_;
  const ThreadBlock& block_;
  const Target& target_;
  std::map<Value, MatrixUnit> readers_;  // Of each staged tile, the narrowest.
  std::set<Value> packed_;               // The staged tiles that threads unpack.
  std::map<Value, Outcome> outcomes_;
  std::set<Value> held_;  // Those that an inner loop reads.
  int stages_ = 1, held_stages_ = 1;
  bool loads_ahead_ = false;
  Rings rings_;
};

}  // namespace

Rings pipeline_loads(ir::Kernel& kernel, const ThreadBlock& block, const Target& target, bool may_fill_memory,
                     Remarks& remarks) {
  return Pipeliner(kernel, block, target, may_fill_memory).run(remarks);
}

}  // namespace tegula::codegen
