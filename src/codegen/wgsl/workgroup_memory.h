// Shared memory, as WGSL's arrays of vectors and of words.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "codegen/thread_ir.h"
#include "codegen/wgsl/expressions.h"
#include "codegen/wgsl/workgroup_array.h"

namespace tegula::codegen::wgsl {

class WorkgroupMemory {
 public:
  WorkgroupMemory(const Program& program, const Target& target, const Expressions& expressions);

  std::string declarations() const;

  /// Each gives the statements of one instruction.
  std::string load(const Instruction& load) const;
  std::string store(const Instruction& store) const;
  std::string atomic(const Instruction& atomic) const;

  /// The function of the library that passes a value through workgroup memory, to show that it is uniform.
  std::string_view agreement() const { return agreement_; }

 private:
  /// The element that holds the access's word number `word`.
  WorkgroupArray::Index index(const Instruction& access, int word) const;
  std::string place(const Instruction& access, int word) const;

  std::vector<std::uint32_t> possible_bits_;  // By register.
  std::array<WorkgroupArray, 2> arrays_;      // By `SharedSpace`.
  bool atomic_words_ = false;
  std::string_view agreement_ = "agree";
};

}  // namespace tegula::codegen::wgsl
