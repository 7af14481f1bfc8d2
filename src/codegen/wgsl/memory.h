// Loads and stores of bytes, on WGSL's arrays of one type each.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "codegen/thread_ir.h"
#include "codegen/wgsl/expressions.h"

namespace tegula::codegen::wgsl {

class Memory {
 public:
  Memory(const Program& program, const Target& target, const Expressions& expressions);

  /// The module's bindings, as `print_wgsl` lists them, and its workgroup memory.
  std::string declarations() const;

  /// Each gives the statements of one instruction.
  std::string load_global(const Instruction& load) const;
  std::string store_global(const Instruction& store) const;
  std::string atomic(const Instruction& atomic) const;
  std::string load_shared(const Instruction& load) const;
  std::string store_shared(const Instruction& store) const;
  std::string atomic_shared(const Instruction& atomic) const;

  /// The function of the library that passes a value through workgroup memory, to show that it is uniform.
  std::string_view agreement() const;

 private:
  /// A buffer's elements are as wide as its narrowest access, and wider accesses take several.
  struct Array {
    int words = 4;
    bool atomic = false;  ///< It has atomics, or parts of words are stored.
  };
  /// Gives the statements that move the access's element number `piece`, which is at `place`.
  using Move = std::function<std::string(int piece, const std::string& place)>;

  std::string access(const Instruction& instruction, const Move& move) const;
  std::string shared_place(const Instruction& instruction, int word) const;

  const Program& program_;
  const Target& target_;
  const Expressions& expressions_;
  std::vector<Array> arrays_;
  bool atomic_words_ = false;  // Of workgroup memory.
};

}  // namespace tegula::codegen::wgsl
