// Runs tile kernels on each device, and compares what they wrote with plain C++.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "core/bits.h"
#include "core/extent.h"
#include "core/text.h"
#include "device/device.h"
#include "interpreter/gpus.h"
#include "lang/trace.h"

namespace tegula::lang::test {

inline constexpr double inf = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
/// What an array from `blank` holds where no kernel has written.
inline constexpr int untouched = 77;

/// A position in an array of up to four axes.
struct At {
  int i = 0, j = 0, k = 0, l = 0;
};
using Formula = std::function<Scalar(At)>;

/// Whole numbers in [-limit, limit] without a pattern. Small ones keep sums and products exact in every dtype.
Formula noise(int seed, int limit = 4);

/// An operand, with the host's copy of its memory.
struct Array : Operand {
  std::shared_ptr<std::vector<std::byte>> memory;

  std::uint64_t bits(At at) const;
  double operator()(int i = 0, int j = 0, int k = 0, int l = 0) const;
  /// Other elements of the same memory, from the `first` after this array's first.
  Array strided(Shape new_shape, Strides new_strides, std::int64_t first = 0) const;
};

/// The error allowed in each element. By default there is none.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
};
/// The contract's bound for one operation. Subnormals may flush.
Tolerance tolerance_of(Dtype dtype);

struct Variant {
  const char* name;
  const char* device;  ///< Its back end.
  bool baseline = false;
  /// What is interpreted in its place: always, or for CUDA where there is no card.
  Target (*gpu)() = nullptr;
};
void PrintTo(const Variant& variant, std::ostream* out);

class Kernel : public testing::TestWithParam<Variant> {
 public:
  /// Those of `dtypes` that the device has; by default, of all.
  std::vector<Dtype> supported(std::vector<Dtype> dtypes = {}) const;

  /// Then each thread is slow, and one block runs at a time.
  bool is_interpreted() const { return interpreted_; }
  bool has_int64_atomics() const { return target_.int64_atomics; }

  Array array(Dtype dtype, const Shape& shape, const Formula& formula);
  Array blank(Dtype dtype, const Shape& shape);

  /// Traces `body`, runs it and reads its outputs back. Without a GPU, CUDA kernels are compiled too.
  void run(Grid grid, const std::function<void()>& body);
  /// The same, for a kernel that must raise an `out_of_range` error with `message`.
  void run_failing(Grid grid, const std::function<void()>& body, const std::string& message);

  /// Compares each element with `want`, rounded to the array's dtype.
  void expect(const Array& got, const Formula& want, Tolerance tolerance = {}, Where where = Where::current()) const;

 protected:
  void SetUp() override;

 private:
  void execute(const Call& call);

  std::shared_ptr<backend::Device> device_;
  bool interpreted_ = false;
  Target target_;
  std::vector<std::shared_ptr<std::vector<std::byte>>> slots_;
};

}  // namespace tegula::lang::test
