#include "device/cpu/control.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "device/cpu/steps.h"

namespace tegula::cpu {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Value;
using Values = std::span<const Value>;

bool overlap(const Place& a, const Place& b) {
  return a.where == b.where || std::ranges::find_first_of(a.areas, b.areas) != a.areas.end();
}

/// Whether a `while_` watches memory for another block's change.
bool polls(const Op& loop) {
  bool found = false;
  for (const ir::Region& region : loop.regions) {
    ir::walk(region, [&](const Op& op) { found |= op.code == Opcode::atomic && op.atomic.kind < ir::Atomic::add; });
  }
  return found;
}

class Control {
 public:
  Control(Builder& builder, const RegionLowering& lower) : builder_(builder), lower_(lower) {}

  void for_loop(const Op& op) {
    const Places variables = carry(Values(op.operands).subspan(3));
    const Register index = builder_.new_scalar();
    const Counter counter{index.index, scalar(op.operands[0]), scalar(op.operands[1]), scalar(op.operands[2]),
                          builder_.type(op.operands[0]).dtype};
    builder_.emit(for_step(counter, region_steps(op.regions[0], prepend(index, variables), variables)));
    define(op.results, variables);
  }

  void branch(const Op& op) {
    builder_.flush();
    Places variables;
    for (const Value result : op.results) {
      variables.push_back(builder_.allocate(result));
      if (!variables.back().where.scalar)
        builder_.emit(settle_step(builder_.home(variables.back(), builder_.form(result))));
    }
    Steps then = region_steps(op.regions[0], {}, variables);
    Steps otherwise = region_steps(op.regions[1], {}, variables);
    builder_.emit(if_step(scalar(op.operands[0]), std::move(then), std::move(otherwise)));
    define(op.results, variables);
  }

  void while_loop(const Op& op) {
    const Places variables = carry(op.operands);
    const Register condition = builder_.new_scalar();
    Steps test = region_steps(op.regions[0], variables, prepend(condition, variables));
    Steps body = region_steps(op.regions[1], variables, variables);
    // The block that this one waits for may need its core.
    if (polls(op)) body.emplace_back([](Frame&) { std::this_thread::yield(); });
    builder_.emit(while_step(condition.index, std::move(test), std::move(body)));
    define(op.results, variables);
  }

 private:
  int scalar(Value value) { return builder_.read(value).where.index; }

  void define(Values values, const Places& places) {
    for (std::size_t i = 0; i < values.size(); ++i) builder_.define(values[i], places[i]);
  }

  /// The variables of a loop, holding their first values.
  Places carry(Values initial) {
    builder_.flush();
    Places others = builder_.read(initial);
    Places variables;
    for (std::size_t i = 0; i < initial.size(); ++i) {
      const Place source = std::exchange(others[i], {});
      variables.push_back(builder_.own_copy(initial[i], source, others));
      others[i] = source;
    }
    return variables;
  }

  /// Assigns all at once: a value that lies in one of the variables is set aside first.
  void assign(const Places& variables, Values values) {
    Places sources = builder_.read(values);
    std::vector<std::size_t> moving;
    for (std::size_t i = 0; i < values.size(); ++i) {
      const bool there =
          sources[i].where == variables[i].where || (sources[i].fills && overlap(sources[i], variables[i]));
      if (there) continue;
      moving.push_back(i);
      if (std::ranges::none_of(variables, [&](const Place& variable) { return overlap(sources[i], variable); }))
        continue;
      const Place aside = builder_.allocate(values[i]);
      builder_.copy(aside, sources[i].where, values[i]);
      sources[i] = aside;
    }
    for (const std::size_t i : moving) builder_.copy(variables[i], sources[i].where, values[i]);
    builder_.scratch().sweep();
  }

  /// The steps of a region that takes `arguments` and leaves what it yields in `variables`.
  Steps region_steps(const ir::Region& region, const Places& arguments, const Places& variables) {
    std::vector<ScratchPlan::Area> carried;
    for (const Place& variable : variables) carried.insert(carried.end(), variable.areas.begin(), variable.areas.end());
    Steps outer = builder_.exchange_steps({});
    builder_.scratch().enter(carried);
    define(region.arguments, arguments);
    lower_(region);
    assign(variables, region.yields);
    builder_.scratch().leave(carried);
    return builder_.exchange_steps(std::move(outer));
  }

  static Places prepend(Register scalar, Places places) {
    places.insert(places.begin(), {scalar});
    return places;
  }

  Builder& builder_;
  const RegionLowering& lower_;
};

}  // namespace

void lower_control(const Op& op, Builder& builder, const RegionLowering& lower) {
  Control control(builder, lower);
  if (op.code == Opcode::for_) return control.for_loop(op);
  return op.code == Opcode::if_ ? control.branch(op) : control.while_loop(op);
}

}  // namespace tegula::cpu
