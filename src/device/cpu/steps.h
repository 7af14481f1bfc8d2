// The steps for shapes, reductions, products, checks and control flow.
#pragma once

#include <string>
#include <vector>

#include "device/cpu/chain.h"
#include "device/cpu/frame.h"
#include "device/cpu/loops.h"

namespace tegula::cpu {

Step scalar_step(std::vector<Instruction> code);

/// Axis `i` of the result runs along `axes[i]` of `source`, or repeats if that is negative. It starts at `start`.
Step view_step(int result, Register source, std::vector<int> axes, const Axes& start);
/// Gives a view if `source` is dense, and otherwise fills `home`.
Step reshape_step(const Home& home, Register source, const Form& source_form);
/// Gives a view of `elements`, which it keeps.
Step constant_step(int result, std::vector<std::byte> elements, const Axes& strides);

/// Makes the register point at its home, and copies nothing.
Step settle_step(const Home& home);
/// Copies `source` into `home`, from `start` on.
Step copy_step(const Home& home, Register source, const Form& source_form, const Axes& start = {});
/// Copies a scalar, or a tile's first element.
Step extract_step(int result, Register source, int itemsize);
Step gather_step(const Home& home, const Form& form, Register source, Register positions, int axis, std::int64_t size);

/// Reduces each row of a float32 tile.
Step fold_step(const Home& home, Register source, const Form& source_form, Fold fold);
/// Adds to what `sum` holds.
Step dot_step(const Home& sum, Register a, Register b, std::int64_t m, std::int64_t n, std::int64_t k,
              DotLoop multiply);

struct Shown {
  Register source;
  Dtype dtype;
};
Step check_step(Register condition, const Form& form, std::string message, std::vector<Shown> values);

/// Scalar registers of one dtype.
struct Counter {
  int value, start, stop, step;
  Dtype dtype;
};
Step for_step(const Counter& counter, Steps body);
Step if_step(int condition, Steps then, Steps otherwise);
/// `test` sets `condition`.
Step while_step(int condition, Steps test, Steps body);

}  // namespace tegula::cpu
