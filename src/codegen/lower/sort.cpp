// A bitonic network on each key joined to its position, which makes all of them distinct, and so the sort stable.
#include <algorithm>

#include "codegen/lower/collective.h"
#include "codegen/lower/elements.h"
#include "codegen/lower/lowering.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;

constexpr int word_bits = 32;

/// A number of up to three words, the most significant first.
using Words = Regs;

/// The low `bits` of `key`, and below them `position`, in as few words as hold both.
Words join(Emitter& out, Reg key, int bits, Reg position, int position_bits) {
  const Dtype dtype = out.dtype(key);
  const Reg raised = out.compute(Opcode::shift_left, key, 8 * itemsize(dtype) - bits);
  Words words = to_words(out, {&raised, 1}, dtype);
  std::ranges::reverse(words);
  words.resize((bits + position_bits - 1) / word_bits + 1, out.constant(0, uint32));
  words.back() = out.compute(Opcode::bit_or, {words.back(), out.bitcast(position, uint32)});
  return words;
}

/// The network compares across low bits most often, so registers get those, and then the nearest threads. Elements
/// change places on the axis by this, which is no matter before they are sorted.
Layout network_layout(Layout layout, const AxisBits& axis) {
  int next =
      axis.count - static_cast<int>(std::ranges::count_if(layout.threads, [&](int bit) { return axis.holds(bit); }));
  for (int& bit : layout.threads) {
    if (axis.holds(bit)) bit = axis[next++];
  }
  return layout;
}

class Network {
 public:
  Network(Emitter& out, Exchange exchange, Layout layout, std::vector<Words> numbers)
      : out_(out), exchange_(exchange), layout_(std::move(layout)), numbers_(std::move(numbers)) {}

  /// By register.
  const std::vector<Words>& numbers() const { return numbers_; }

  /// Each merge begins by folding its run in half, so that every comparison points the same way.
  void sort(const AxisBits& axis) {
    for (int top = 0; top < axis.count; ++top) {
      compare(axis[0], axis[top]);
      for (int i = top - 1; i >= 0; --i) compare(axis[i], axis[i]);
    }
  }

 private:
  Words& at(std::int64_t element) { return numbers_[layout_.register_of(element)]; }

  /// Orders each element with the one that differs from it in all the bits from `low` to `high`.
  void compare(int low, int high) {
    const std::int64_t flip = (std::int64_t{2} << high) - (std::int64_t{1} << low);
    std::int64_t distance = 0;
    for (int bit = low; bit <= high; ++bit) distance |= thread_mask(layout_, bit);
    if (distance != 0) return compare_threads(flip, distance, has_thread_bit(out_, thread_mask(layout_, high)));
    for (int index = 0; index < layout_.register_count(); ++index) {
      const std::int64_t element = layout_.element(index);
      if ((element >> high & 1) == 0) order(numbers_[index], at(element ^ flip));
    }
  }

  void compare_threads(std::int64_t flip, std::int64_t distance, Reg keeps_greater) {
    Regs words;
    for (int index = 0; index < layout_.register_count(); ++index) {
      const Words& offered = at(layout_.element(index) ^ flip);
      words.insert(words.end(), offered.begin(), offered.end());
    }
    words = exchange_.with(distance, words);
    for (auto next = words.begin(); Words& own : numbers_) {
      const Words other(next, next + std::ssize(own));
      const Reg takes = out_.compute(Opcode::bit_xor, {is_less(other, own), keeps_greater});
      for (Reg& word : own) word = out_.select(takes, *next++, word);
    }
  }

  void order(Words& a, Words& b) {
    const Reg swaps = is_less(b, a);
    for (std::size_t i = 0; i < a.size(); ++i) {
      const Regs both{a[i], b[i]};
      a[i] = i == 0 ? out_.compute(Opcode::minimum, both) : out_.select(swaps, both[1], both[0]);
      b[i] = i == 0 ? out_.compute(Opcode::maximum, both) : out_.select(swaps, both[0], both[1]);
    }
  }

  Reg is_less(const Words& a, const Words& b) {
    Reg less = out_.compute(Opcode::less, {a.back(), b.back()});
    for (std::size_t i = a.size() - 1; i-- > 0;) {
      const Reg by_rest = out_.both(out_.compute(Opcode::equal, {a[i], b[i]}), less);
      less = out_.compute(Opcode::bit_or, {out_.compute(Opcode::less, {a[i], b[i]}), by_rest});
    }
    return less;
  }

  Emitter& out_;
  Exchange exchange_;
  Layout layout_;
  std::vector<Words> numbers_;
};

}  // namespace

void Lowering::lower_argsort(const ir::Op& op) {
  const Fragment keys = get(op.operands[0]);
  const AxisBits axis(type(op.result()).shape, static_cast<int>(op.attributes[0]));
  const Reg first = thread_position(keys.layout, axis);
  std::vector<Words> numbers;
  for (int index = 0; index < keys.layout.register_count(); ++index) {
    const Reg position = out_.compute(Opcode::add, first, axis.position(keys.layout.element(index)));
    numbers.push_back(join(out_, keys.regs[index], static_cast<int>(op.attributes[1]), position, axis.count));
  }
  Fragment result{network_layout(keys.layout, axis)};
  Network network(out_, {out_, memory_, target_.lanes, block_.threads}, result.layout, std::move(numbers));
  network.sort(axis);
  for (const Words& number : network.numbers())
    result.regs.push_back(out_.bitcast(out_.compute(Opcode::bit_and, number.back(), (1 << axis.count) - 1), int32));
  set(op.result(), std::move(result));
}

}  // namespace tegula::codegen
