// The steps that take the elements of an axis one after another: running sums, sorts and scatters.
#pragma once

#include "device/cpu/frame.h"
#include "device/cpu/loops.h"

namespace tegula::cpu {

/// Turns what `home` holds, of 32 or 64 bits, into its running sums. `add` is the loop of `dtype`.
Step cumsum_step(const Home& home, const Form& form, Dtype dtype, int axis, Loop add);

struct Argsort {
  Home home;
  Register keys;
  Form form;  ///< Of the keys.
  int axis = 0;
  int bits = 0;
  std::int64_t spare = 0;  ///< Where in scratch memory it has `spare_bytes` to itself.

  std::int64_t spare_bytes() const { return 2 * form.extents[axis] * (form.itemsize + 4); }
};
Step argsort_step(const Argsort& sort);

struct Scatter {
  Home table;
  std::int64_t size = 0;  ///< Of the table's axis.
  Register positions, values;
  Form form;  ///< Of the values, which may be float32 where they are added to float64.
  int axis = 0;
  Dtype dtype = float32;
  ir::Opcode combination = ir::Opcode::add;
  Loop for_rows = nullptr, for_one = nullptr;  ///< The loops of that combination.
};
/// Combines the values into what the table holds, in their order.
Step scatter_step(const Scatter& scatter);

}  // namespace tegula::cpu
