// A reduction is a tree: first within each thread, then across lanes by shuffles, then through shared memory.
#include <algorithm>
#include <span>

#include "codegen/lower/collective.h"
#include "codegen/lower/lowering.h"
#include "codegen/lower/row_products.h"
#include "core/extent.h"
#include "lang/dequantization.h"

namespace tegula::codegen {
namespace {

// After a trip through shared memory each thread combines 2 to this power of values.
constexpr int bits_per_trip = 3;
// Longer chains would round more than a tree, and leave a thread too little to do at once.
constexpr int chained_bits = 4;

/// Tiles in one layout, which lose the bits of one axis one at a time.
class Reduction {
 public:
  Reduction(Emitter& out, const ir::Kernel& kernel, const ir::Region& combiner, std::vector<Fragment> tiles)
      : out_(out), kernel_(kernel), combiner_(combiner), tiles_(std::move(tiles)) {}

  const std::vector<Fragment>& tiles() const { return tiles_; }
  const Layout& layout() const { return tiles_[0].layout; }

  /// `bit` is in registers, or in the index of a lane.
  void fold(int bit) {
    const auto lane = std::ranges::find(layout().threads, bit) - layout().threads.begin();
    const Embedding rest = Embedding::without_bit(bit, layout().bits);
    std::vector<Fragment> folded(tiles_.size(), {layout().to_inner(rest)});
    for (int index = 0; index < folded[0].layout.register_count(); ++index) {
      const std::int64_t element = rest.to_outer(folded[0].layout.element(index));
      Regs arguments;
      for (const Fragment& tile : tiles_) arguments.push_back(tile.at(element));
      for (const Fragment& tile : tiles_) {
        arguments.push_back(layout().in_registers(bit) ? tile.at(element | std::int64_t{1} << bit)
                                                       : shuffle(out_, tile.at(element), std::int64_t{1} << lane));
      }
      if (!layout().in_registers(bit) && !is_symmetric(std::span(arguments).first(tiles_.size())))
        put_lower_lane_first(arguments, lane);
      const Regs combined = combine(out_, kernel_, combiner_, arguments);
      for (std::size_t i = 0; i < folded.size(); ++i) folded[i].regs.push_back(combined[i]);
    }
    tiles_ = std::move(folded);
  }

  /// Whether these are sums of products that have just been made.
  bool sums_products() const {
    return adds_each() && std::ranges::all_of(tiles_, [&](const Fragment& tile) {
             const Instruction* made = out_.made_by(tile.regs[0], Kind::compute);
             return made != nullptr && made->opcode == ir::Opcode::multiply;
           });
  }

  /// Folds `count` bits from `first` on, all in registers, one term after another. Each product then joins the sum in
  /// one multiply-add, which a tree does for only half of them.
  void chain(int first, int count) {
    Embedding rest = Embedding::identity(layout().bits);
    rest.places.erase(rest.places.begin() + first, rest.places.begin() + first + count);
    std::vector<Fragment> folded(tiles_.size(), {layout().to_inner(rest)});
    for (int index = 0; index < folded[0].layout.register_count(); ++index) {
      const std::int64_t element = rest.to_outer(folded[0].layout.element(index));
      Regs sums;
      for (std::int64_t term = 0; term < 1 << count; ++term) {
        for (const Fragment& tile : tiles_) sums.push_back(tile.at(element | term << first));
        if (term > 0) sums = combine(out_, kernel_, combiner_, sums);
      }
      for (std::size_t i = 0; i < folded.size(); ++i) folded[i].regs.push_back(sums[i]);
    }
    tiles_ = std::move(folded);
  }

  /// Folds the bit that `lane` holds, and lets that lane hold `kept`, which was in registers. Partners trade the halves
  /// that the other one is to combine.
  void fold_and_share(int lane, int kept) {
    const int bit = layout().threads[lane];
    const Embedding rest = Embedding::without_bit(bit, layout().bits);
    Layout traded = layout();
    traded.threads[lane] = kept;
    const Reg upper = has_thread_bit(out_, 1 << lane);
    std::vector<Fragment> folded(tiles_.size(), {traded.to_inner(rest)});
    for (int index = 0; index < folded[0].layout.register_count(); ++index) {
      const std::int64_t element = rest.to_outer(folded[0].layout.element(index));
      Regs arguments(2 * tiles_.size());
      for (std::size_t i = 0; i < tiles_.size(); ++i) {
        const Reg low = tiles_[i].at(element), high = tiles_[i].at(element | std::int64_t{1} << kept);
        arguments[i] = out_.select(upper, high, low);
        arguments[tiles_.size() + i] = shuffle(out_, out_.select(upper, low, high), std::int64_t{1} << lane);
      }
      const Regs combined = combine(out_, kernel_, combiner_, arguments);
      for (std::size_t i = 0; i < folded.size(); ++i) folded[i].regs.push_back(combined[i]);
    }
    tiles_ = std::move(folded);
  }

  /// Brings some bits of `axis` from threads into registers.
  void collect(SharedMemory& memory, const AxisBits& axis) {
    Layout wanted = layout();
    int taken = 0;
    for (int& bit : wanted.threads) {
      if (axis.holds(bit) && taken++ < bits_per_trip) bit = no_bit;
    }
    if (tiles_.size() != 2 || out_.dtype(tiles_[0].regs[0]) != out_.dtype(tiles_[1].regs[0])) {
      for (Fragment& tile : tiles_) tile = memory.convert(tile, wanted);
      return;
    }
    // A pair travels as one tile with a further bit, and so waits at one barrier.
    const int top = wanted.bits++;
    Fragment pair{layout()};
    ++pair.layout.bits;
    for (int index = 0; index < pair.layout.register_count(); ++index) {
      const std::int64_t element = pair.layout.element(index);
      pair.regs.push_back(tiles_[element >> top].at(element & ~(std::int64_t{1} << top)));
    }
    pair = memory.convert(pair, wanted);
    for (const std::int64_t i : {0, 1}) tiles_[i] = pair.piece(Embedding::without_bit(top, wanted.bits), i << top);
  }

 private:
  bool adds_each() const {
    return combiner_.ops.size() == tiles_.size() &&
           std::ranges::all_of(combiner_.ops, [](const ir::Op& op) { return op.code == ir::Opcode::add; });
  }

  /// Whether combining `own` with a partner's values gives the same bits in either order. A sum would not if the
  /// driver's compiler fused it with the multiplication that made its term.
  bool is_symmetric(std::span<const Reg> own) const {
    if ((tiles_.size() != 1 || combiner_.ops.size() != 1) && !adds_each()) return false;
    return std::ranges::all_of(own, [&](Reg part) {
      const Instruction* made = out_.made_by(part, Kind::compute);
      return out_.dtype(part) != float64 && (made == nullptr || made->opcode == combiner_.ops[0].code);
    });
  }

  /// Threads that hold copies must agree to the bit, or a branch on the result would part them.
  void put_lower_lane_first(Regs& arguments, std::int64_t lane) {
    const Reg upper = has_thread_bit(out_, 1 << lane);
    for (std::size_t i = 0; i < tiles_.size(); ++i) {
      const Reg own = arguments[i];
      const Reg other = arguments[tiles_.size() + i];
      arguments[i] = out_.select(upper, other, own);
      arguments[tiles_.size() + i] = out_.select(upper, own, other);
    }
  }

  Emitter& out_;
  const ir::Kernel& kernel_;
  const ir::Region& combiner_;
  std::vector<Fragment> tiles_;
};

/// Where a bit of the result lies while `axis` is still there.
int operand_bit(int result_bit, const AxisBits& axis) {
  return result_bit < axis.first ? result_bit : result_bit + axis.count;
}

}  // namespace

std::optional<Fragment> Lowering::reduce_by_matrix_unit(const ir::Op& op) {
  const std::optional<Dtype> half = ir::half_of_terms(op);
  const MatrixInstruction* mma = half ? ir::row_product_instruction(block_.instructions, *half) : nullptr;
  if (mma == nullptr) return {};
  const ir::Value operand = op.operands[0];
  const Layout& layout = layouts_[operand.id];
  const std::int64_t terms = type(operand).shape.back();
  if (type(operand).shape[0] == 1) {
    if (!suits_row_products(layout, terms)) return {};
    return sum_row_products(out_, *mma, nullptr, get(operand), terms);
  }
  const ir::Op* product = facts_.defined_by(operand, ir::Opcode::multiply);
  const ir::Op* repeat = product != nullptr ? facts_.defined_by(product->operands[1], ir::Opcode::broadcast) : nullptr;
  if (repeat == nullptr ||
      type(repeat->operands[0]).shape != Shape{1, type(operand).shape[1], type(operand).shape[2], terms})
    return {};
  const Layout row = layout.to_inner(view_embedding(kernel_, *repeat));
  if (!suits_row_products(row, terms) || !layout.in_registers(layout.bits - 1)) return {};
  const Fragment matrix = get(product->operands[0], layout);
  return sum_row_products(out_, *mma, &matrix, get(repeat->operands[0], row), terms);
}

void Lowering::lower_reduce(const ir::Op& op) {
  if (std::optional<Fragment> sums = reduce_by_matrix_unit(op)) return set(op.result(), *std::move(sums));
  std::vector<Fragment> tiles;
  tiles.reserve(op.operands.size());
  for (const ir::Value operand : op.operands) tiles.push_back(get(operand, layouts_[op.operands[0].id]));
  Reduction reduction(out_, kernel_, op.regions[0], std::move(tiles));

  for (AxisBits axis(type(op.operands[0]).shape, static_cast<int>(op.attributes[0])); axis.count > 0;) {
    const Layout& layout = reduction.layout();
    int own = 0, lane = exact_log2(block_.lanes) - 1;
    while (own < axis.count && !layout.in_registers(axis[own])) ++own;
    while (lane >= 0 && !axis.holds(layout.threads[lane])) --lane;
    if (own == axis.count && lane < 0) {
      reduction.collect(memory_, axis);
      continue;
    }
    if (own < axis.count && reduction.sums_products()) {
      int count = 1;
      while (count < chained_bits && own + count < axis.count && layout.in_registers(axis[own + count])) ++count;
      reduction.chain(axis[own], count);
      axis.count -= count;
      continue;
    }
    if (own < axis.count) {
      reduction.fold(axis[own]);
    } else if (const int kept = operand_bit(layouts_[op.result().id].threads[lane], axis); layout.in_registers(kept)) {
      reduction.fold_and_share(lane, kept);
    } else {
      reduction.fold(layout.threads[lane]);
    }
    --axis.count;
  }
  for (std::size_t i = 0; i < op.results.size(); ++i) set(op.results[i], reduction.tiles()[i]);
}

}  // namespace tegula::codegen
