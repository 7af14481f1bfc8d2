#include "codegen/lower/defer_loads.h"

#include <algorithm>
#include <functional>
#include <set>

namespace tegula::codegen {
namespace {

/// Moves what can wait, of `[begin, barrier)`, to just after that barrier.
void defer(const Program& program, Block::iterator begin, Block::iterator barrier) {
  std::set<Reg> needed;
  const auto note = [&](const Instruction& it) { needed.insert(it.arguments.begin(), it.arguments.end()); };
  const std::function<bool(const Instruction&)> can_wait = [&](const Instruction& it) {
    if (std::ranges::any_of(it.results, [&](Reg result) { return needed.contains(result); })) return false;
    switch (it.kind) {
      case Kind::constant:
      case Kind::compute:
      case Kind::variable: return true;
      case Kind::read:
      case Kind::assign: return !needed.contains(it.arguments[0]);
      case Kind::load_global: return !program.buffers[it.space].writable;
      case Kind::if_:
        return std::ranges::all_of(it.blocks, [&](const Block& inner) { return std::ranges::all_of(inner, can_wait); });
      default: return false;
    }
  };
  // From the last to the first, so that what stays has said what it needs.
  Block staying, waiting;
  for (auto it = barrier + 1; it != begin;) {
    const bool waits = can_wait(*--it);
    if (!waits) {
      note(*it);
      for (const Block& inner : it->blocks) walk(inner, note);
    }
    (waits ? waiting : staying).push_back(std::move(*it));
  }
  std::move(waiting.rbegin(), waiting.rend(), std::move(staying.rbegin(), staying.rend(), begin));
}

void visit(const Program& program, Block& block) {
  auto begin = block.begin();
  for (auto it = block.begin(); it != block.end(); ++it) {
    for (Block& inner : it->blocks) visit(program, inner);
    // An assignment must not move past the loop's exit.
    if (it->kind == Kind::break_unless) begin = it + 1;
    if (it->kind != Kind::barrier) continue;
    const auto user = std::find_if(it + 1, block.end(), [](const Instruction& next) {
      return next.kind == Kind::load_fragment || next.kind == Kind::barrier;
    });
    if (user != block.end() && user->kind == Kind::load_fragment) defer(program, begin, it);
    begin = it + 1;
  }
}

}  // namespace

void defer_loads(Program& program) { visit(program, program.body); }

}  // namespace tegula::codegen
