// What can be known about a kernel's values before it runs.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "lang/ir.h"

namespace tegula::codegen {

/// Points into the kernel, and holds until that is changed.
class Facts {
 public:
  explicit Facts(const ir::Kernel& kernel);

  /// Null for a region's argument.
  const ir::Op* definition(ir::Value value) const { return facts_[value.id].definition; }
  /// The defining operation, if it is a `code`.
  const ir::Op* defined_by(ir::Value value, ir::Opcode code) const;
  /// A `release` is none.
  int uses(ir::Value value) const { return facts_[value.id].uses; }
  /// The bits of a constant, or of its broadcast.
  std::optional<std::int64_t> constant(ir::Value value) const;

  /// A power of two that divides every element.
  std::int64_t multiple(ir::Value value) const { return facts_[value.id].multiple; }

  /// A value of which any one thread can compute any element from the arguments, with no help from the others.
  bool is_independent(ir::Value value) const { return facts_[value.id].independent; }
  /// Whether the same holds of the way that a loop or a branch takes.
  bool steers_independently(const ir::Op& op) const;
  /// A tile made of positions and scalars alone, so that it costs the same in every layout.
  bool is_free(ir::Value value) const { return facts_[value.id].free; }
  bool follows_dot(ir::Value value) const { return facts_[value.id].follows_dot; }
  /// Each element goes through elementwise operations to memory, and nowhere else, so one thread's having it is enough.
  bool is_only_stored(ir::Value value) const { return facts_[value.id].only_stored; }

  /// Whether `value` is a scalar, or a broadcast along `axis`.
  bool is_steady_along(ir::Value value, int axis) const;

  /// `value` before any transposes.
  ir::Value untransposed(ir::Value value) const;
  /// Whether `value`, or a transpose of it, is used by `op` or within it.
  bool reads(const ir::Op& op, ir::Value value) const;
  /// Whether it is a staged or an awaited tile, or a transpose of one.
  bool is_shared(ir::Value value) const;
  /// The load that `value` is, perhaps after a transpose and a cast, or null.
  const ir::Op* widened_load(ir::Value value) const;
  /// The loads of `region` whose elements reach `value` through its elementwise operations, views and gathers.
  std::vector<ir::Value> loads_behind(ir::Value value, const ir::Region& region) const;
  /// The position of the value that `loop` carries only as the accumulator of `dot`, if there is one.
  std::optional<std::size_t> carried_accumulator(const ir::Op& loop, const ir::Op& dot) const;
  /// Whether the condition of `loop`, if it has one, only hands on the value at `position`.
  bool passes_test(const ir::Op& loop, std::size_t position) const;

  /// The axis of the view that the tile spans with a stride of 1.
  std::optional<ir::Access::Axis> contiguous_axis(const ir::Access& access) const;
  /// How many neighbours along that axis are aligned, and all inside or all outside the view; at most 16 bytes' worth.
  std::int64_t aligned_run(const ir::Access& access, Dtype dtype) const;
  /// Whether the host can describe the view to TMA, and scalars say where a box of `rank` axes lies in it.
  bool suits_tensor_map(const ir::Access& access, int rank = 2) const;

 private:
  struct Fact {
    const ir::Op* definition = nullptr;
    int uses = 0;
    std::int64_t multiple = 1;
    bool independent = false;
    bool free = false;
    bool follows_dot = false;
    bool only_stored = true;
  };

  void learn(const ir::Region& region);
  void learn_through(const ir::Op& control);
  void learn_from_users(const ir::Region& region);
  std::int64_t multiple_of_result(const ir::Op& op) const;

  const ir::Kernel& kernel_;
  std::vector<Fact> facts_;
};

inline bool has_producer(const ir::Kernel& kernel) {
  return !kernel.body.ops.empty() && kernel.body.ops[0].code == ir::Opcode::producer;
}

/// Whether `op` gives the same whenever it runs, and is cheap. Of control flow only such counts as gives scalars.
bool is_repeatable(const ir::Kernel& kernel, const ir::Op& op);

std::int64_t bytes_of(const ir::Type& type);

constexpr bool is_loop(ir::Opcode code) { return code == ir::Opcode::for_ || code == ir::Opcode::while_; }
constexpr bool is_product(ir::Opcode code) { return code == ir::Opcode::dot || code == ir::Opcode::start_dot; }

/// Whether the operation only rearranges or repeats its operand's elements.
constexpr bool is_view(ir::Opcode code) {
  return code == ir::Opcode::broadcast || code == ir::Opcode::reshape || code == ir::Opcode::transpose;
}

}  // namespace tegula::codegen
