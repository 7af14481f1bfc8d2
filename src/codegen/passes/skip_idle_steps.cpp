//   for (s = start; s < stop; s += stride) {        s = first taken from start
//     if (taken(s)) work(s)                    =>   while (s < stop) {
//   }                                                 next = first taken after s; work(s); s = next
//                                                   }
#include <algorithm>
#include <optional>
#include <utility>

#include "codegen/passes/lookahead.h"
#include "codegen/passes/passes.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;
using ir::Value;

bool holds(const ir::Region& region, Opcode code) {
  bool found = false;
  ir::walk(region, [&](const ir::Op& op) { found |= op.code == code; });
  return found;
}

/// The `if_` around all the work of a loop's steps.
struct Guard {
  const ir::Op* branch;
  std::size_t busy;  ///< Which of its regions works.
};

std::optional<Guard> find_guard(const ir::Op& loop) {
  const ir::Region& body = loop.regions[0];
  const auto multiplies = [](const ir::Region& region) { return holds(region, Opcode::dot); };
  const auto branch = std::ranges::find_if(body.ops, [&](const ir::Op& op) {
    return op.code == Opcode::if_ && multiplies(op.regions[0]) != multiplies(op.regions[1]);
  });
  // A `while_` with an atomic would be taken for a block's waiting for another.
  if (branch == body.ops.end() || holds(body, Opcode::atomic)) return {};
  const std::size_t busy = multiplies(branch->regions[0]) ? 0 : 1;
  const ir::Region& idle = branch->regions[1 - busy];

  // An idle step must change nothing.
  const auto is_harmless = [&](const ir::Op& op) { return &op == &*branch || ir::effects(op).removable(); };
  if (!std::ranges::all_of(body.ops, is_harmless) || !std::ranges::all_of(idle.ops, is_harmless)) return {};
  for (std::size_t i = 0; i < body.yields.size(); ++i) {
    const std::size_t result = std::ranges::find(branch->results, body.yields[i]) - branch->results.begin();
    if (result == branch->results.size() || idle.yields[result] != body.arguments[1 + i]) return {};
  }
  return Guard{&*branch, busy};
}

class Skipper {
 public:
  Skipper(ir::Kernel& kernel, const ir::Op& loop, const Lookahead& lookahead, Guard guard, std::int64_t multiple)
      : kernel_(kernel),
        loop_(loop),
        lookahead_(lookahead),
        guard_(guard),
        multiple_(multiple),
        stop_(loop.operands[1]),
        stride_(loop.operands[2]),
        type_(kernel.type(stop_)) {}

  void emit(Rewriter& out) const {
    const Value forward = out.apply(Opcode::less, {out.constant(0, type_.dtype), stride_});
    ir::Op busy_steps = open_loop(first_taken(out, out.apply(Opcode::select, {forward, loop_.operands[0], stop_})));
    ir::Region& test = busy_steps.regions[0];
    test.yields[0] = Rewriter(kernel_, test.ops, loop_.location).apply(Opcode::less, {test.arguments[0], stop_});

    const ir::Region& old = loop_.regions[0];
    ir::Region& body = busy_steps.regions[1];
    Rewriter inside(kernel_, body.ops, loop_.location);
    inside.define(old.arguments[0], aligned(inside, body.arguments[0]));
    body.yields[0] = first_taken(inside, inside.next_count(body.arguments[0], stop_, stride_));
    for (const ir::Op& op : old.ops) {
      if (&op != guard_.branch) {
        inside.keep(op);
        continue;
      }
      const ir::Region& work = op.regions[guard_.busy];
      for (const ir::Op& inner : work.ops) inside.keep(inner);
      for (std::size_t i = 0; i < op.results.size(); ++i) inside.define(op.results[i], work.yields[i]);
    }
    for (std::size_t i = 0; i < loop_.results.size(); ++i) {
      add_carried(kernel_, busy_steps, loop_.operands[3 + i], old.arguments[1 + i], old.yields[i]);
      busy_steps.results.back() = loop_.results[i];
    }
    out.keep(std::move(busy_steps));
  }

 private:
  /// The same for a step that runs, but shows its alignment.
  Value aligned(Rewriter& out, Value counter) const {
    return out.apply(Opcode::bit_and, {counter, out.constant(-multiple_, type_.dtype)});
  }

  /// A `while_` that carries a counter. Its condition and the counter's next value are still to be set.
  ir::Op open_loop(Value start) const {
    ir::Op loop{.code = Opcode::while_, .regions = {{.yields = {Value{}}}, {}}, .location = loop_.location};
    add_carried(kernel_, loop, start, kernel_.new_value(type_), {});
    return loop;
  }

  /// It looks at several steps at a time, so that their loads wait together.
  Value first_taken(Rewriter& out, Value from) const {
    ir::Op search = open_loop(from);
    ir::Region& test = search.regions[0];
    Rewriter testing(kernel_, test.ops, guard_.branch->location);
    constexpr int steps_at_a_time = 4;
    Value counter = test.arguments[0], all_idle = testing.constant(true, bool_);
    test.yields[1] = counter;
    for (int i = 0; i < steps_at_a_time; ++i) {
      Lookahead::Step step(lookahead_, testing, {counter});
      Value idles = step.repeat(guard_.branch->operands[0]);
      if (guard_.busy == 0) idles = testing.apply(Opcode::bit_not, {idles});
      all_idle = testing.apply(Opcode::bit_and, {all_idle, testing.apply(Opcode::bit_and, {step.runs(), idles})});
      counter = testing.next_count(counter, stop_, stride_);
      test.yields[1] = testing.apply(Opcode::select, {all_idle, counter, test.yields[1]});
    }
    test.yields[0] = all_idle;
    search.regions[1].yields[0] = search.regions[1].arguments[0];
    const Value found = search.result();
    out.keep(std::move(search));
    return found;
  }

  ir::Kernel& kernel_;
  const ir::Op& loop_;
  const Lookahead& lookahead_;
  Guard guard_;
  std::int64_t multiple_;  // Of each counter below `stop_`.
  Value stop_, stride_;
  ir::Type type_;
};

}  // namespace

void skip_idle_steps(ir::Kernel& kernel, const Target& target) {
  bool any = false;
  ir::walk(kernel.body, [&](const ir::Op& op) { any |= op.code == Opcode::for_ && find_guard(op); });
  if (!any || !target.hides_latency()) return;

  const ir::Kernel original = kernel;
  const Facts facts(original);
  rewrite(kernel, kernel.body, [&](Rewriter& out, ir::Op& op) {
    if (const std::optional<Guard> guard = op.code == Opcode::for_ ? find_guard(op) : std::nullopt) {
      const Lookahead lookahead(kernel, op);
      if (lookahead.follows_from_counter(guard->branch->operands[0])) {
        return Skipper(kernel, op, lookahead, *guard, facts.multiple(op.regions[0].arguments[0])).emit(out);
      }
    }
    out.keep(std::move(op));
  });
  ir::simplify(kernel);
}

bool searches_for_steps(const ir::Kernel& kernel) {
  const auto is_search = [&](const ir::Op& op) { return op.code == Opcode::while_ && is_repeatable(kernel, op); };
  bool found = false;
  ir::walk(kernel.body, [&](const ir::Op& op) {
    found |= is_loop(op.code) && std::ranges::any_of(op.regions.back().ops, is_search);
  });
  return found;
}

}  // namespace tegula::codegen
