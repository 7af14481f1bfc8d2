// Feeds a kernel through a `Builder`, resolving on the way what is known of its control flow and its accesses.
#include <algorithm>

#include "core/bits.h"
#include "lang/builder.h"
#include "lang/dead_code.h"

namespace tegula::ir {
namespace {

/// Whether a loop hands on the `i`th of its carried values just as it got it.
bool is_unchanged(const Op& loop, std::size_t i) {
  const std::size_t from_end = loop.results.size() - i;
  const auto at = [&](const std::vector<Value>& list) { return list[list.size() - from_end]; };
  return std::ranges::all_of(loop.regions, [&](const Region& region) {
    return at(region.yields) == at(region.arguments) || at(region.yields) == at(loop.operands);
  });
}

class Simplifier {
 public:
  explicit Simplifier(Kernel& kernel) : kernel_(kernel), builder_(kernel), replacements_(kernel.types.size()) {}

  /// Whether another run would find more.
  bool run() {
    add_all(kernel_.body);
    kernel_.body.ops = builder_.close();
    return unfinished_;
  }

 private:
  void substitute(std::vector<Value>& values) const {
    for (Value& value : values) {
      if (replacements_[value.id] != Value{}) value = replacements_[value.id];
    }
  }

  void replace(std::span<const Value> values, std::span<const Value> by) {
    for (std::size_t i = 0; i < values.size(); ++i) replacements_[values[i].id] = by[i];
  }

  void add_all(Region& region) {
    for (Op& op : region.ops) {
      substitute(op.operands);
      add(op);
    }
    substitute(region.yields);
  }

  void add(Op& op) {
    if (is_access(op.code) && !simplify_access(op)) return;
    if (op.code == Opcode::check && builder_.bits(op.operands[0]) == 1) return;
    if (!op.regions.empty()) {
      if (!bypass_regions(op)) add_with_regions(op);
    } else if (op.results.size() == 1) {
      const Value result = op.result();
      replacements_[result.id] = builder_.add(std::move(op));
    } else {
      builder_.append(std::move(op));
    }
  }

  /// Whether the access is still needed.
  bool simplify_access(Op& op) {
    Access access = Access::of(op);
    const auto shrink = [&](Value& value) { value = builder_.uniform(value).value_or(value); };
    shrink(access.mask);
    if (!effects(op.code).writes) shrink(access.data);
    for (Access::Axis& axis : access.axes) shrink(axis.index);
    access.write_to(op);
    if (builder_.bits(access.mask) != 0 || op.code == Opcode::fetch || op.code == Opcode::atomic) return true;
    if (op.code == Opcode::load) {
      replacements_[op.result().id] = builder_.emit(Opcode::broadcast, {access.data}, kernel_.type(op.result()));
    }
    return false;
  }

  /// How often a `for_` runs, if that is known to be 0 or 1.
  std::optional<int> few_trips(const Op& loop) const {
    if (loop.operands[0] == loop.operands[1]) return 0;
    const Dtype dtype = kernel_.type(loop.operands[0]).dtype;
    const auto start = builder_.bits(loop.operands[0]);
    const auto stop = builder_.bits(loop.operands[1]);
    const auto step = builder_.bits(loop.operands[2]);
    if (!start || !stop || !step || !is_signed_integer(dtype)) return std::nullopt;
    const auto number = [&](std::uint64_t bits) { return from_bits(bits, dtype).to<std::int64_t>(); };
    if (number(*start) >= number(*stop) || number(*step) < 1) return 0;
    return to_bits(*stop - *start, dtype) <= *step ? std::optional(1) : std::nullopt;
  }

  void inline_region(const Op& op, Region& region) {
    add_all(region);
    replace(op.results, region.yields);
  }

  /// Does without `op` if it is known which of its regions runs, and that none runs twice.
  bool bypass_regions(Op& op) {
    if (has_combiner(op.code)) {
      if (kernel_.type(op.operands[0]).shape[op.attributes[0]] > 1) return false;
      replace(op.results, op.operands);
      return true;
    }
    if (op.code == Opcode::if_) {
      const auto condition = builder_.bits(op.operands[0]);
      if (condition) inline_region(op, op.regions[*condition != 0 ? 0 : 1]);
      return condition.has_value();
    }
    const auto trips = op.code == Opcode::for_ ? few_trips(op) : std::nullopt;
    if (!trips) return false;
    const auto initial = std::span(op.operands).subspan(3);
    if (*trips == 0) {
      replace(op.results, initial);
    } else {
      Region& body = op.regions[0];
      replacements_[body.arguments[0].id] = op.operands[0];
      replace(std::span(body.arguments).subspan(1), initial);
      inline_region(op, body);
    }
    return true;
  }

  void add_with_regions(Op& op) {
    const bool loops = op.code == Opcode::for_ || op.code == Opcode::while_;
    const std::size_t count = op.results.size();
    for (std::size_t i = 0; loops && i < count; ++i) {
      if (!is_unchanged(op, i)) continue;
      const Value initial = replacements_[op.results[i].id] = std::span(op.operands).last(count)[i];
      for (const Region& region : op.regions) replacements_[std::span(region.arguments).last(count)[i].id] = initial;
    }
    for (Region& region : op.regions) {
      builder_.open(op.code, region.arguments);
      add_all(region);
      region.ops = builder_.close();
    }
    for (std::size_t i = 0; i < count; ++i) {
      Value& replacement = replacements_[op.results[i].id];
      if (loops && replacement == Value{} && is_unchanged(op, i)) unfinished_ = true;
      if (op.code == Opcode::if_ && op.regions[0].yields[i] == op.regions[1].yields[i])
        replacement = op.regions[0].yields[i];
    }
    builder_.append(std::move(op));
  }

  Kernel& kernel_;
  Builder builder_;
  std::vector<Value> replacements_;  ///< By the id of a value from before this run.
  bool unfinished_ = false;
};

}  // namespace

void simplify(Kernel& kernel) {
  for (bool again = true; again;) {
    again = Simplifier(kernel).run();
    drop_dead_code(kernel);
  }
}

}  // namespace tegula::ir
