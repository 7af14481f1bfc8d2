// The shape of an array in workgroup memory, and the indices into it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tegula::codegen::wgsl {

/// WebGPU clamps each index that is not a constant. In a flat array that costs three instructions for every
/// `base + constant`, where the hardware would add the constant for nothing. So the array is nested, and cut where the
/// bits of bases end and those of constants begin. Then accesses share their clamps.
class WorkgroupArray {
 public:
  /// Element number `base + constant`.
  struct Index {
    std::string base;        ///< An i32 expression.
    std::uint32_t mask = 0;  ///< The bits that `base` can have.
    std::int64_t constant = 0;

    friend auto operator<=>(const Index&, const Index&) = default;
  };

  WorkgroupArray() = default;
  /// Nesting rounds the length up, but not beyond `longest`.
  WorkgroupArray(std::int64_t length, std::int64_t longest, std::vector<Index> accesses);

  std::int64_t length() const;
  std::string declaration(std::string_view variable, std::string element) const;
  std::string subscripts(const Index& index) const;

 private:
  /// One subscript: `bits` of the sum of the base and `added`, from bit `first` on, plus `constant`.
  struct Field {
    std::int64_t added = 0;
    int first = 0;
    std::uint32_t bits = 0;
    std::int64_t constant = 0;

    friend auto operator<=>(const Field&, const Field&) = default;
  };

  /// The outermost first.
  std::vector<Field> fields(const Index& index) const;
  std::size_t count_clamps(const std::vector<Index>& accesses) const;

  std::int64_t needed_ = 0;
  std::uint32_t cuts_ = 0;  ///< With bit n set, one level has elements of 2 to the n.
};

}  // namespace tegula::codegen::wgsl
