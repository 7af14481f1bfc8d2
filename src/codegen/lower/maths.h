// What shading languages lack, or leave undefined, as functions in the thread IR. A printer prints those that it needs.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "codegen/thread_ir.h"

namespace tegula::codegen {

/// Its operations are the shading language's own, without guards: nothing that it returns depends on a comparison with
/// NaN, a division by zero, a long shift or a cast out of range. Each `parameter` gives an argument as it is. It calls
/// no other.
struct Function {
  std::string name;
  std::vector<Dtype> parameters;
  Program program;
  Reg result;
};

/// The function that stands for a `compute` of `program`, or null where a shader's own operation serves.
/// `last_operand` has the bits of that operand if it is a constant.
const Function* function_for(const Instruction& compute, const Program& program,
                             std::optional<std::uint64_t> last_operand);

/// From float32 to the bits of `format`, a half dtype, rounded to nearest even.
const Function& rounding_to(Dtype format);
/// From the bits of a float16, in the low half of a word, to float32. It keeps subnormals.
const Function& widening_of_float16();

}  // namespace tegula::codegen
