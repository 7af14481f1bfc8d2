#include "codegen/concurrency.h"

#include <map>
#include <set>

#include "core/text.h"

namespace tegula::codegen {
namespace {

using ir::Atomic;
using ir::Opcode;

/// An order shows only between an access before a release and one, of the same memory, after an acquire. Sequential
/// consistency also orders a store with a later load, so it counts as both.
class OrderFinder {
 public:
  explicit OrderFinder(const ir::Kernel& kernel) : kernel_(kernel), facts_(kernel) { visit(kernel.body); }

  /// A release whose order some block could see, or null.
  const ir::Op* observable() const {
    for (const auto& [buffer, release] : released_) {
      if (acquired_.contains(buffer)) return release;
    }
    return nullptr;
  }

 private:
  /// What may have happened before a point of the program.
  struct Past {
    std::set<int> touched;
    bool acquired = false;
  };

  void visit(const ir::Region& region) {
    for (const ir::Op& op : region.ops) {
      if (ir::is_access(op.code)) note(op);
      if (op.code == Opcode::if_) {
        branch(op);
        continue;
      }
      // A second step of a loop follows all of the first.
      const bool repeats = op.text != ir::sweep_text;
      for (int step = 0; step < (repeats ? 2 : 1); ++step) {
        for (const ir::Region& inner : op.regions) visit(inner);
      }
    }
  }

  void branch(const ir::Op& op) {
    Past other = past_;
    visit(op.regions[0]);
    std::swap(other, past_);
    visit(op.regions[1]);
    past_.touched.merge(other.touched);
    past_.acquired |= other.acquired;
  }

  void note(const ir::Op& op) {
    const int buffer = ir::Access::of(op).buffer;
    if (!kernel_.buffers[buffer].writable) return;
    const bool total = op.atomic.order == Atomic::seq_cst;
    if (total || op.atomic.releases()) {
      for (const int earlier : past_.touched) released_.try_emplace(earlier, &op);
    }
    // No order shows in memory that only accumulates, but its atomics still order the accesses around them.
    if (!only_accumulates(kernel_, facts_, buffer)) {
      if (past_.acquired) acquired_.insert(buffer);
      past_.touched.insert(buffer);
    }
    past_.acquired |= total || op.atomic.acquires();
  }

  const ir::Kernel& kernel_;
  Facts facts_;
  Past past_;
  std::map<int, const ir::Op*> released_;  // The buffers touched before a release.
  std::set<int> acquired_;                 // Those touched after an acquire.
};

}  // namespace

bool may_spin(const ir::Kernel& kernel, const Facts& facts) {
  bool found = false;
  ir::walk(kernel.body, [&](const ir::Op& loop) {
    if (loop.code != Opcode::while_) return;
    for (const ir::Region& region : loop.regions) {
      ir::walk(region, [&](const ir::Op& op) { found |= op.code == Opcode::atomic && facts.uses(op.result()) > 0; });
    }
  });
  return found;
}

bool only_accumulates(const ir::Kernel& kernel, const Facts& facts, int buffer) {
  std::set<std::pair<Atomic::Kind, Dtype>> kinds;
  bool blind = true;
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (!ir::is_access(op.code) || ir::Access::of(op).buffer != buffer) return;
    blind = blind && op.code == Opcode::atomic && op.atomic.kind >= Atomic::add && facts.uses(op.result()) == 0;
    if (blind) kinds.emplace(op.atomic.kind, kernel.type(op.result()).dtype);
  });
  return blind && kinds.size() == 1;
}

void require_atomics(const ir::Kernel& kernel, const Target& target) {
  const auto culprit = [&](const ir::Op& op) {
    return str(ir::to_string(op.location), "atomic_", to_string(op.atomic.kind), " in kernel '", kernel.name, "': ");
  };
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (!target.int64_atomics && op.code == Opcode::atomic && itemsize(kernel.type(op.result()).dtype) == 8) {
      fail(ErrorCode::unsupported, culprit(op), "this device has no atomics on ", kernel.type(op.result()).dtype);
    }
  });
  if (target.ordered_atomics || kernel.grid_rank == 0 || !ir::has_ordered_atomics(kernel)) return;
  if (const ir::Op* release = OrderFinder(kernel).observable()) {
    fail(ErrorCode::unsupported, culprit(*release),
         "this device has only relaxed atomics between blocks, so it cannot keep "
         "the memory order ",
         to_string(release->atomic.order), " with the accesses around it; use a grid of one block, or two launches");
  }
}

}  // namespace tegula::codegen
