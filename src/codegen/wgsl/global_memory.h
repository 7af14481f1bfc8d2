// Loads and stores of buffers' bytes, on WGSL's arrays of one type each.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "codegen/thread_ir.h"
#include "codegen/wgsl/expressions.h"

namespace tegula::codegen::wgsl {

class GlobalMemory {
 public:
  GlobalMemory(const Program& program, const Target& target, const Expressions& expressions);

  /// The module's bindings, as `print_wgsl` lists them.
  std::string declarations() const;

  /// Each gives the statements of one instruction.
  std::string load(const Instruction& load) const;
  std::string store(const Instruction& store) const;
  std::string atomic(const Instruction& atomic) const;

 private:
  /// A buffer's elements are as wide as its narrowest access, and wider accesses take several.
  struct Array {
    int words = 4;
    bool atomic = false;  ///< It has atomics, or stores that are made of them.
  };
  /// Gives the statements that move the access's element number `piece`, which is at `place`.
  using Move = std::function<std::string(int piece, const std::string& place)>;

  /// The low 32 bits of the byte address that lies `extra` bytes after the offset of `access`.
  std::string low_address(const Instruction& access, std::uint64_t extra) const;
  std::string access(const Instruction& instruction, const Move& move) const;

  const Program& program_;
  const Target& target_;
  const Expressions& expressions_;
  std::vector<Array> arrays_;
};

}  // namespace tegula::codegen::wgsl
