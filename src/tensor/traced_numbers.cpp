#include "tensor/traced_numbers.h"

#include <map>

#include "core/bits.h"
#include "tegula/ops/elementwise.h"
#include "tegula/ops/manipulation.h"

namespace tegula::tensor {
namespace {

using ir::Opcode;
using Parameter = lang::Numbers::Parameter;

/// Makes `kernel` load the scalar at `place` from element `position` of `buffer`.
void load_parameter(ir::Kernel& kernel, int place, int buffer, std::int64_t position) {
  std::vector<ir::Op> constants;
  const auto constant = [&](Dtype dtype, std::int64_t bits) {
    constants.push_back({Opcode::constant, {}, {kernel.new_value({dtype})}, {bits}});
    return constants.back().result();
  };
  const ir::Access access{buffer, constant(kernel.index_dtype, position), constant(bool_, 1),
                          constant(kernel.scalars[place], 0)};
  walk_mutable(kernel.body, [&](ir::Op& op) {
    if (op.code != Opcode::parameter || op.attributes[0] != place) return;
    op.code = Opcode::load;
    access.write_to(op);
  });
  kernel.body.ops.insert(kernel.body.ops.begin(), constants.begin(), constants.end());
}

}  // namespace

void TracedNumbers::load(const std::shared_ptr<const lang::Numbers>& numbers, const Target& target, lang::Call& call,
                         const std::function<lang::Operand(const Tensor&)>& add_input) const {
  const auto tensor_of = [&](const Parameter& parameter) {
    const int place = numbers->argument(parameter);
    // A kernel's cast wraps an integer, where a weak tensor's would refuse it.
    if (place >= 0 && (is_floating(parameter.dtype) || parameter.is_index))
      return astype(argument(place), parameter.dtype);
    const auto formula = [numbers, parameter](const std::vector<Scalar>& arguments) {
      return from_bits(to_bits(numbers->evaluate(parameter, arguments), parameter.dtype), parameter.dtype);
    };
    return astype(derive(formula), parameter.dtype);
  };

  // Where bindings are short, the numbers of a dtype share one, which costs a launch.
  auto bindings = std::ssize(numbers->parameters());
  for (const ir::BufferParameter& buffer : call.kernel.buffers) bindings += buffer.bindings;
  std::map<int, std::vector<Parameter>> groups;
  for (const Parameter& parameter : numbers->parameters()) {
    groups[bindings > target.max_bindings ? static_cast<int>(parameter.dtype) : parameter.place].push_back(parameter);
  }
  for (const auto& [key, group] : groups) {
    std::vector<Tensor> tensors;
    for (const Parameter& parameter : group) {
      load_parameter(call.kernel, parameter.place, static_cast<int>(call.buffers.size()), std::ssize(tensors));
      tensors.push_back(tensor_of(parameter));
    }
    call.buffers.push_back(add_input(tensors.size() == 1 ? tensors.front() : stack(tensors)));
    call.kernel.buffers.push_back({.alignment = itemsize(group.front().dtype), .ascending = true});
  }
  simplify(call.kernel);
  verify(call.kernel);
}

}  // namespace tegula::tensor
