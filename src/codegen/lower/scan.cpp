// A scan combines neighbours in pairs, scans the pairs, and hands each element what came before its pair. In registers
// that is two combinations an element. Between threads it is one exchange a bit, after which both hold the pair.
#include "codegen/lower/collective.h"
#include "codegen/lower/lowering.h"

namespace tegula::codegen {
namespace {

/// One element of each of the tiles.
using Tuple = Regs;

struct Prefixes {
  Tuple inclusive, exclusive;
  Reg has_earlier;  ///< A combiner need not have an identity, so the first element's `exclusive` means nothing.
};

class Scan {
 public:
  Scan(Emitter& out, const ir::Kernel& kernel, const ir::Region& combiner, Exchange exchange)
      : out_(out), kernel_(kernel), combiner_(combiner), exchange_(exchange) {}

  /// `tuples` and the result go by register.
  std::vector<Prefixes> run(const Layout& layout, AxisBits axis, const std::vector<Tuple>& tuples) const {
    std::vector<Prefixes> result;
    result.reserve(tuples.size());
    if (axis.count-- == 0) {
      for (const Tuple& tuple : tuples) result.push_back({tuple, tuple, out_.constant(false, bool_)});
      return result;
    }
    const std::int64_t bit = std::int64_t{1} << axis.first;
    const std::int64_t distance = thread_mask(layout, axis.first);
    const std::vector<Tuple> theirs = distance == 0 ? tuples : trade(distance, tuples);
    const auto is_second = [&](std::int64_t element) {
      return distance == 0 ? out_.constant((element & bit) != 0, bool_) : has_thread_bit(out_, distance);
    };

    const Embedding rest = Embedding::without_bit(axis.first, layout.bits);
    const Layout of_pairs = layout.to_inner(rest);
    std::vector<Tuple> firsts;
    std::vector<Tuple> pairs;
    for (int index = 0; index < of_pairs.register_count(); ++index) {
      const std::int64_t element = rest.to_outer(of_pairs.element(index));
      const Tuple& own = tuples[layout.register_of(element)];
      const Tuple& other = theirs[layout.register_of(element | bit)];
      firsts.push_back(select(is_second(element), other, own));
      pairs.push_back(join(firsts.back(), select(is_second(element), own, other)));
    }

    const std::vector<Prefixes> scanned = run(of_pairs, axis, pairs);
    for (int index = 0; index < layout.register_count(); ++index) {
      const std::int64_t element = layout.element(index);
      const int pair = of_pairs.register_of(rest.to_inner(element));
      const auto& [inclusive, exclusive, has_earlier] = scanned[pair];
      const Tuple middle = select(has_earlier, join(exclusive, firsts[pair]), firsts[pair]);
      const Reg second = is_second(element);
      result.push_back({select(second, inclusive, middle), select(second, middle, exclusive),
                        out_.select(second, out_.constant(true, bool_), has_earlier)});
    }
    return result;
  }

 private:
  Tuple join(Tuple earlier, const Tuple& later) const {
    earlier.insert(earlier.end(), later.begin(), later.end());
    return combine(out_, kernel_, combiner_, earlier);
  }

  Tuple select(Reg condition, Tuple a, const Tuple& b) const {
    for (std::size_t i = 0; i < a.size(); ++i) a[i] = out_.select(condition, a[i], b[i]);
    return a;
  }

  std::vector<Tuple> trade(std::int64_t distance, std::vector<Tuple> tuples) const {
    Regs all;
    for (const Tuple& tuple : tuples) all.insert(all.end(), tuple.begin(), tuple.end());
    all = exchange_.with(distance, all);
    for (auto next = all.begin(); Tuple& tuple : tuples) {
      for (Reg& reg : tuple) reg = *next++;
    }
    return tuples;
  }

  Emitter& out_;
  const ir::Kernel& kernel_;
  const ir::Region& combiner_;
  Exchange exchange_;
};

}  // namespace

void Lowering::lower_scan(const ir::Op& op) {
  const Layout& layout = layouts_[op.result().id];
  std::vector<Tuple> tuples(layout.register_count());
  for (const ir::Value operand : op.operands) {
    const Regs regs = get(operand, layout).regs;
    for (std::size_t index = 0; index < regs.size(); ++index) tuples[index].push_back(regs[index]);
  }
  const Scan scan(out_, kernel_, op.regions[0], {out_, memory_, target_.lanes, block_.threads});
  const std::vector<Prefixes> scanned =
      scan.run(layout, {type(op.result()).shape, static_cast<int>(op.attributes[0])}, tuples);
  for (std::size_t i = 0; i < op.results.size(); ++i) {
    Fragment result{layout};
    for (const Prefixes& prefixes : scanned) result.regs.push_back(prefixes.inclusive[i]);
    set(op.results[i], std::move(result));
  }
}

}  // namespace tegula::codegen
