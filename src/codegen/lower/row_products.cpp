// Of `c [16, 8] += a [16, 16] * b [16, 8]`, lane `4 g + t` holds four terms of rows `g` and `g + 8` of `a`, the same
// terms of column `g` of `b`, and columns `2 t` and `2 t + 1` of its rows of `c`. If all of `b` is zero but for the
// lanes whose column is one of those two, no lane's terms meet another's. Each then gets its own two sums of four
// products, as long as the four lanes that differ only in the top bits of `g` have the same part of the row. Of a wider
// instruction, the further columns are zeros.
#include "codegen/lower/row_products.h"

#include <algorithm>

#include "codegen/lower/collective.h"
#include "codegen/lower/elements.h"
#include "core/bits.h"
#include "core/extent.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;

constexpr int own_terms = 4;
/// The bits of a lane below this tell parts of the row apart, and the next two rows of the matrix.
constexpr int first_row_lane = 3;

}  // namespace

Layout for_row_products(Layout blocked, const Shape& shape) {
  const std::size_t count = blocked.threads.size();
  const AxisBits rows(shape, 0);
  if (count < first_row_lane + 2 || rows.count < 2 || rows.holds(blocked.threads[first_row_lane - 1])) return blocked;
  std::erase(blocked.threads, rows[0]);
  std::erase(blocked.threads, rows[1]);
  blocked.threads.insert(blocked.threads.begin() + first_row_lane, {rows[0], rows[1]});
  blocked.threads.resize(count);
  return blocked;
}

bool suits_row_products(const Layout& row, std::int64_t terms) {
  const auto splits_run = [&](int bit) { return bit != no_bit && bit < exact_log2(terms); };
  return terms >= own_terms && std::ssize(row.threads) >= first_row_lane + 2 && row.threads[first_row_lane] == no_bit &&
         row.threads[first_row_lane + 1] == no_bit && std::ranges::none_of(row.threads, splits_run);
}

Fragment sum_row_products(Emitter& out, const MatrixInstruction& mma, const Fragment* matrix, const Fragment& row,
                          std::int64_t terms) {
  const Reg lane = out.thread_index();
  const Reg apart = out.compute(Opcode::bit_xor, {lane, out.compute(Opcode::shift_right, lane, first_row_lane)});
  const Reg supplies = out.compute(Opcode::equal, out.compute(Opcode::bit_and, apart, 3), 0);
  const Reg is_odd = has_thread_bit(out, 1 << (first_row_lane - 1));
  const Reg one = out.constant(1, float32), zero = out.constant(0, uint32);
  // Codes two bytes apart come out of a word together.
  const auto word = [&](const Fragment* tile, std::int64_t element) {
    return to_words(out, tile == nullptr ? Regs{one, one} : Regs{tile->at(element), tile->at(element + 2)},
                    mma.left)[0];
  };

  const Layout& whole = (matrix != nullptr ? *matrix : row).layout;
  Embedding runs = Embedding::identity(whole.bits);
  runs.places.erase(runs.places.begin(), runs.places.begin() + exact_log2(terms));
  Fragment sums{whole.to_inner(runs)};
  sums.regs.resize(sums.layout.register_count());
  const std::int64_t lower = matrix != nullptr ? std::int64_t{1} << (whole.bits - 1) : 0;
  const int second_row = 1 << (std::ranges::find(mma.c.elements, FragmentLayout::row(3)) - mma.c.elements.begin());
  const std::int64_t length = std::int64_t{1} << row.layout.bits;
  for (int index = 0; index < std::ssize(sums.regs); ++index) {
    const std::int64_t first = runs.to_outer(sums.layout.element(index));
    if ((first & lower) != 0) continue;
    Regs c(mma.c.element_count());
    for (Reg& reg : c) reg = out.variable(out.constant(0, float32));
    for (std::int64_t at = first; at < first + terms; at += own_terms) {
      Regs arguments = c;
      for (int i = 0; i < mma.a.element_count(); i += 2) {
        const auto [down, along] = mma.a.position(0, i);
        arguments.push_back(word(matrix, at + (down != 0 ? lower : 0) + (along != 0 ? 1 : 0)));
      }
      for (int i = 0; i < mma.b.element_count(); i += 2) {
        const auto [along, across] = mma.b.position(0, i);
        const std::int64_t element = (at + (along != 0 ? 1 : 0)) % length;
        arguments.push_back(across != 0 ? zero : out.select(supplies, word(&row, element), zero));
      }
      out.effect({.kind = Kind::mma, .arguments = std::move(arguments), .matrix = {&mma}});
    }
    sums.regs[sums.layout.register_of(runs.to_inner(first | lower))] =
        out.select(is_odd, out.read(c[second_row + 1]), out.read(c[second_row]));
    sums.regs[index] = out.select(is_odd, out.read(c[1]), out.read(c[0]));
  }
  return sums;
}

}  // namespace tegula::codegen
