// A launch's arguments, global and shared memory, and what orders the accesses to them.
#pragma once

#include <map>

#include "codegen/spirv/arithmetic.h"

namespace tegula::codegen::spirv {

/// The uniform buffer and the push constants. Each call loads a value.
class Arguments {
 public:
  Arguments(Module& module, std::size_t buffers, const std::vector<Dtype>& scalars);

  Id report() const { return member(0, uint64); }
  /// The address of a word of `SpirvLaunch::counters`.
  Id counter(int index) const;
  Id grid_size(int axis) const { return member(2 + axis, uint32); }
  Id first_check() const { return member(5, uint32); }
  Id origin(std::size_t buffer) const { return member(6 + buffer, uint64); }
  Id scalar(std::size_t index, Dtype bits) const { return member(6 + buffers_ + index, bits); }
  Id first_block() const { return pushed(0); }
  Id end_block() const { return pushed(1); }
  Id zero() const { return pushed(2); }

 private:
  Id member(std::size_t index, Dtype dtype) const;
  Id pushed(int index) const;

  Module& module_;
  std::size_t buffers_;
  Id uniforms_, blocks_;
};

/// A pointer to the `type` at `address + offset`.
Id global_pointer(Module& module, Id type, Id address, std::int64_t offset = 0);
/// The memory operands of an access to global memory, appended. Barriers and atomics order only those that are
/// `shared`.
Operands aligned(Operands operands, int bytes, bool shared = false);

class GlobalMemory {
 public:
  GlobalMemory(Module& module, const Program& program, const Arguments& arguments, Registers& registers);

  void load(const Instruction& it);
  void store(const Instruction& it);
  void atomic(const Instruction& it);
  void raise(const Instruction& it);
  void barrier(bool orders_global);
  /// How many workgroups of the dispatch, which has `count`, have drawn one before.
  Id draw_ticket(Id count);

 private:
  Id address(const Instruction& access);
  bool is_shared(int buffer) const { return ordered_ && program_.buffers[buffer].writable; }
  Id semantics(ir::Atomic atomic);
  Id perform(ir::Atomic atomic, Dtype dtype, Id pointer, Id value = {}, Id expected = {});
  Id perform_on_half(ir::Atomic atomic, Id address, Id value, Id expected);

  Module& module_;
  const Program& program_;
  const Arguments& arguments_;
  Registers& registers_;
  std::vector<Id> origins_;
  std::map<Id, Id> read_only_blocks_;  // By the type of their member.
  bool ordered_ = false;               // Threads pass data to each other through global memory,
  bool ordered_among_blocks_ = false;  // and not only within a block.
};

/// Arrays of each size of element that all cover the same bytes or, where memory is typed, one for each space.
class SharedMemory {
 public:
  /// `spare_bytes` more follow the program's own.
  SharedMemory(const Context& context, const Program& program, Registers& registers, std::int64_t spare_bytes);

  void load(const Instruction& it);
  void store(const Instruction& it);
  void atomic(const Instruction& it);

  struct Place {
    Id address;
    std::int64_t offset = 0;
    int space = vectors;
  };
  /// Of a `type` of so many `bytes`, which is a word or four if memory is typed.
  Id pointer(const Place& place, Id type, int bytes);
  Id load(Id type, Id pointer);
  void store(Id pointer, Id value);
  /// The memory operands of a load or a store, appended.
  Operands visible(Operands operands);
  Operands available(Operands operands);
  std::int64_t spare_start() const { return spare_start_; }

 private:
  Place place_of(const Instruction& it, int word = 0) const;
  bool moves_by_words(const Instruction& it) const;
  Id array(int space, Id type, int bytes);

  Module& module_;
  Registers& registers_;
  bool typed_;
  std::int64_t spare_start_;
  std::array<std::int64_t, 2> bytes_;
  std::map<Id, Id> arrays_;  // By the type of their elements.
};

}  // namespace tegula::codegen::spirv
