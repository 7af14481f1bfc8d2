#include "codegen/wgsl/workgroup_array.h"

#include <algorithm>
#include <bit>
#include <set>
#include <utility>

#include "core/extent.h"
#include "core/text.h"

namespace tegula::codegen::wgsl {
namespace {

// Each nests the type two deeper, and WGSL promises a depth of 15.
constexpr int most_cuts = 6;

}  // namespace

WorkgroupArray::WorkgroupArray(std::int64_t length, std::int64_t longest, std::vector<Index> accesses)
    : needed_(length) {
  std::ranges::sort(accesses);
  accesses.erase(std::ranges::unique(accesses).begin(), accesses.end());
  // A cut seldom pays alone, so all are made, and then those are undone that cost more than they save.
  for (std::uint32_t cut = 2; cut < length && round_up(length, cut) <= longest; cut *= 2) cuts_ |= cut;
  std::size_t clamps = count_clamps(accesses);
  for (bool improved = true; improved;) {
    improved = false;
    for (std::uint32_t cut = std::bit_floor(cuts_); cut != 0; cut /= 2) {
      if ((cuts_ & cut) == 0) continue;
      cuts_ ^= cut;
      if (const std::size_t without = count_clamps(accesses); without <= clamps) {
        clamps = without;
        improved = true;
      } else {
        cuts_ ^= cut;
      }
    }
  }
  if (clamps >= accesses.size() || std::popcount(cuts_) > most_cuts) cuts_ = 0;
}

std::int64_t WorkgroupArray::length() const { return round_up(needed_, std::bit_floor(cuts_ | 1)); }

// NVIDIA's driver pads the rows of an array of arrays, which spoils our swizzles. It leaves structures alone.
std::string WorkgroupArray::declaration(std::string_view variable, std::string element) const {
  std::string text;
  std::int64_t inner = 1;
  for (std::uint32_t rest = cuts_; rest != 0; rest &= rest - 1) {
    const std::int64_t outer = rest & -rest;
    const std::string level = str(variable, "_by_", outer);
    text += str("struct ", level, " { parts: array<", element, ", ", outer / inner, "> }\n");
    element = level;
    inner = outer;
  }
  return str(text, "var<workgroup> ", variable, ": array<", element, ", ", length() / inner, ">;\n");
}

std::vector<WorkgroupArray::Field> WorkgroupArray::fields(const Index& index) const {
  // The constant is added first, as far up as the highest cut that a carry might cross.
  std::int64_t added = 0;
  std::uint32_t mask = index.mask;
  for (std::uint32_t rest = cuts_; rest != 0; rest &= rest - 1) {
    const std::int64_t below = (rest & -rest) - 1;
    if ((index.mask & below) + (index.constant & below) > below) added = index.constant & below;
  }
  if (added != 0) mask = UINT32_MAX;

  std::vector<Field> fields;
  std::uint32_t above = 0;
  for (std::uint32_t rest = cuts_ | 1; rest != 0; rest ^= std::bit_floor(rest)) {
    const int first = std::bit_width(rest) - 1;
    const std::uint32_t own = UINT32_MAX << first & ~above;
    fields.push_back({added, first, (mask & own) >> first, ((index.constant - added) & own) >> first});
    above |= own;
  }
  return fields;
}

std::size_t WorkgroupArray::count_clamps(const std::vector<Index>& accesses) const {
  std::set<std::pair<std::string_view, Field>> clamps;
  for (const Index& index : accesses) {
    for (const Field& field : fields(index)) {
      if (field.bits != 0) clamps.emplace(index.base, field);
    }
  }
  return clamps.size();
}

std::string WorkgroupArray::subscripts(const Index& index) const {
  std::string text;
  for (const auto& [added, first, bits, constant] : fields(index)) {
    std::string value = added == 0 ? index.base : str('(', index.base, " + ", added, ')');
    if (first > 0) value = str('(', value, " >> ", first, "u)");
    if (!text.empty()) value = str('(', value, " & ", bits, ')');
    if (constant != 0) value += str(" + ", constant);
    text += str(text.empty() ? "[" : ".parts[", bits == 0 ? str(constant) : value, ']');
  }
  return text;
}

}  // namespace tegula::codegen::wgsl
