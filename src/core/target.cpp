#include "tegula/target.h"

namespace tegula {

std::array<int, 2> FragmentLayout::position(int thread, int element) const {
  std::array<int, 2> result{};
  const auto add = [&](const std::vector<Bit>& bits, int index) {
    for (std::size_t i = 0; i < bits.size(); ++i) {
      if (bits[i] != copy()) result[bits[i].axis] |= (index >> i & 1) << bits[i].bit;
    }
  };
  add(threads, thread);
  add(elements, element);
  return result;
}

const MatrixInstruction* Target::matrix_instruction(Dtype left, Dtype right, Precision precision) const {
  const MatrixInstruction* widest = nullptr;
  for (const MatrixInstruction& mma : matrix_instructions) {
    const bool suits = mma.left == left && mma.right == right && mma.precision == precision;
    if (suits && (widest == nullptr || mma.scope > widest->scope)) widest = &mma;
  }
  return widest;
}

}  // namespace tegula
