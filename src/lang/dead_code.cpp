#include "lang/dead_code.h"

#include <algorithm>

namespace tegula::ir {
namespace {

// An operation with regions threads a value through them for each of its results. Its lists of operands, arguments
// and yields end in these threads, in order; what stands before them steers the operation.

/// How many entries stand before the threads in a list of `op`.
std::size_t steering(const Op& op, const std::vector<Value>& list) { return list.size() - op.results.size(); }

std::size_t steering_operands(const Op& op) {
  return op.regions.empty() || op.code == Opcode::if_ ? op.operands.size() : steering(op, op.operands);
}

/// The thread of a region's argument, or -1. A combiner takes each thread twice.
int thread_of_argument(const Op& op, std::size_t argument) {
  if (has_combiner(op.code)) return static_cast<int>(argument % op.results.size());
  return static_cast<int>(argument) - (op.code == Opcode::for_ ? 1 : 0);
}

class Sweeper {
 public:
  explicit Sweeper(Kernel& kernel) : kernel_(kernel), origins_(kernel.types.size()), renamed_(kernel.types.size()) {}

  void run() {
    survey(kernel_.body, -1);
    for (const int root : roots_) keep_op(root);
    while (!pending_.empty()) {
      const Origin origin = origins_[pending_.back().id];
      pending_.pop_back();
      keep_op(origin.op);
      if (origin.thread >= 0) keep_thread(*ops_[origin.op].op, static_cast<std::size_t>(origin.thread));
    }
    sweep(kernel_.body);
    kernel_.types = std::move(types_);
  }

 private:
  struct Entry {
    const Op* op = nullptr;
    int parent = -1;
    int end = 0;  ///< The entry after those of its regions.
    bool live = false;
  };

  struct Origin {
    int op = -1;
    int thread = -1;
    bool live = false;
  };

  void survey(const Region& region, int parent) {
    for (const Op& op : region.ops) {
      const int index = static_cast<int>(ops_.size());
      ops_.push_back({&op, parent});
      if (!effects(op.code).removable()) roots_.push_back(index);
      for (int i = 0; const Value result : op.results) origins_[result.id] = {index, op.regions.empty() ? -1 : i++};
      for (const Region& inner : op.regions) {
        for (std::size_t i = 0; const Value argument : inner.arguments) {
          origins_[argument.id] = {index, thread_of_argument(op, i++)};
        }
        survey(inner, index);
      }
      ops_[index].end = static_cast<int>(ops_.size());
    }
  }

  void keep(Value value) {
    if (origins_[value.id].live) return;
    origins_[value.id].live = true;
    pending_.push_back(value);
  }

  void keep_op(int index) {
    for (; index >= 0 && !ops_[index].live; index = ops_[index].parent) {
      ops_[index].live = true;
      const Op& op = *ops_[index].op;
      for (std::size_t i = 0; i < steering_operands(op); ++i) keep(op.operands[i]);
      for (const Region& region : op.regions) {
        for (std::size_t i = 0; i < steering(op, region.yields); ++i) keep(region.yields[i]);
      }
    }
  }

  void keep_thread(const Op& op, std::size_t thread) {
    keep(op.results[thread]);
    if (op.code != Opcode::if_) keep(op.operands[steering_operands(op) + thread]);
    for (const Region& region : op.regions) keep(region.yields[steering(op, region.yields) + thread]);
  }

  void drop_dead_threads(Op& op) const {
    const auto filter = [&](std::vector<Value>& list, const auto& thread_at) {
      std::size_t kept = 0;
      for (std::size_t i = 0; i < list.size(); ++i) {
        const int thread = thread_at(i);
        if (thread < 0 || origins_[op.results[thread].id].live) list[kept++] = list[i];
      }
      list.resize(kept);
    };
    const auto after = [](std::size_t first) { return [=](std::size_t i) { return static_cast<int>(i - first); }; };
    filter(op.operands, after(steering_operands(op)));
    for (Region& region : op.regions) {
      filter(region.arguments, [&](std::size_t i) { return thread_of_argument(op, i); });
      filter(region.yields, after(steering(op, region.yields)));
    }
    std::erase_if(op.results, [&](Value result) { return !origins_[result.id].live; });
  }

  void define(std::vector<Value>& values) {
    for (Value& value : values) {
      types_.push_back(std::move(kernel_.types[value.id]));
      value = renamed_[value.id] = {static_cast<int>(types_.size()) - 1};
    }
  }

  void rename(std::vector<Value>& values) const {
    for (Value& value : values) value = renamed_[value.id];
  }

  void sweep(Region& region) {
    define(region.arguments);
    std::vector<Op> kept;
    kept.reserve(region.ops.size());
    for (Op& op : region.ops) {
      const Entry& entry = ops_[cursor_];
      cursor_ = entry.live ? cursor_ + 1 : entry.end;
      if (!entry.live) continue;
      if (!op.regions.empty()) drop_dead_threads(op);
      rename(op.operands);
      define(op.results);
      for (Region& inner : op.regions) sweep(inner);
      kept.push_back(std::move(op));
    }
    region.ops = std::move(kept);
    rename(region.yields);
  }

  Kernel& kernel_;
  std::vector<Entry> ops_;       ///< In the order of a walk.
  std::vector<Origin> origins_;  ///< By value id.
  std::vector<int> roots_;
  std::vector<Value> pending_;
  int cursor_ = 0;
  std::vector<Value> renamed_;
  std::vector<Type> types_;
};

}  // namespace

void drop_dead_code(Kernel& kernel) { Sweeper(kernel).run(); }

}  // namespace tegula::ir
