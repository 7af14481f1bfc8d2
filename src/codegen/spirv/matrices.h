// Matrix instructions as cooperative matrices. The thread IR speaks of their elements, and SPIR-V of whole matrices.
#pragma once

#include <map>

#include "codegen/spirv/memory.h"

namespace tegula::codegen::spirv {

class Matrices {
 public:
  Matrices(const Context& context, Registers& registers, SharedMemory& shared);

  /// What `SharedMemory` must spare.
  static std::int64_t spare_bytes(const Context& context, const Program& program);

  void load(const Instruction& it);
  void multiply(const Instruction& it);
  /// Accumulators stay whole from one product to the next. This gives them back to their variables.
  void settle();

  /// One of an instruction's three matrices.
  struct Kind {
    Kind(const MatrixInstruction& mma, spv::CooperativeMatrixUse use);
    Id type(Module& module) const;

    spv::CooperativeMatrixUse use;
    Dtype dtype;
    int rows, columns;
    const FragmentLayout* layout;
  };

 private:
  struct Accumulator {
    Kind kind;
    Id matrix;
  };

  Id operand(const Kind& kind, std::span<const Reg> words);
  Id from_elements(const Kind& kind, const std::vector<Id>& elements);
  std::vector<Id> to_elements(const Kind& kind, Id matrix);
  /// Where this subgroup's opaque matrices pass through: the pointer to the whole, and those to this lane's elements.
  Id passage(const Kind& kind, std::vector<Id>& elements);
  void subgroup_barrier();

  const Context& context_;
  Module& module_;
  Registers& registers_;
  SharedMemory& shared_;
  // By the registers of their elements.
  std::map<std::vector<Reg>, Id> loaded_, assembled_;
  std::map<std::vector<Reg>, Accumulator> accumulators_;
};

}  // namespace tegula::codegen::spirv
