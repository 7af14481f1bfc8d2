#include "codegen/lower/defer_loads.h"

#include <algorithm>
#include <set>

namespace tegula::codegen {
namespace {

bool is_pure(const Instruction& it) { return it.kind == Kind::constant || it.kind == Kind::compute; }

/// Moves what can wait, of `[begin, barrier)`, to just after that barrier.
void defer(const Program& program, Block::iterator begin, Block::iterator barrier) {
  std::set<Reg> needed;
  const auto note = [&](const Instruction& it) { needed.insert(it.arguments.begin(), it.arguments.end()); };
  const auto can_wait = [&](const Instruction& it) {
    const bool moves = is_pure(it) || (it.kind == Kind::load_global && !program.buffers[it.space].writable);
    return moves && std::ranges::none_of(it.results, [&](Reg result) { return needed.contains(result); });
  };
  for (auto it = barrier; it != begin;) {
    if (can_wait(*--it)) continue;
    note(*it);
    for (const Block& inner : it->blocks) walk(inner, note);
  }
  std::stable_partition(begin, barrier + 1, std::not_fn(can_wait));
}

void visit(const Program& program, Block& block) {
  auto begin = block.begin();
  for (auto it = block.begin(); it != block.end(); ++it) {
    for (Block& inner : it->blocks) visit(program, inner);
    if (it->kind != Kind::barrier) continue;
    const auto user = std::find_if(it + 1, block.end(), [](const Instruction& next) {
      return next.kind == Kind::load_fragment || next.kind == Kind::barrier;
    });
    const bool is_between_barriers = begin != block.begin();
    if (is_between_barriers && user != block.end() && user->kind == Kind::load_fragment) defer(program, begin, it);
    begin = it + 1;
  }
}

}  // namespace

void defer_loads(Program& program) { visit(program, program.body); }

}  // namespace tegula::codegen
