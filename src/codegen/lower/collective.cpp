#include "codegen/lower/collective.h"

#include <algorithm>
#include <map>

#include "codegen/lower/elements.h"
#include "core/extent.h"

namespace tegula::codegen {

using ir::Opcode;

Regs combine(Emitter& out, const ir::Kernel& kernel, const ir::Region& combiner, const Regs& arguments) {
  std::map<ir::Value, Reg> regs;
  for (std::size_t i = 0; i < arguments.size(); ++i) regs[combiner.arguments[i]] = arguments[i];
  const auto find = [&](const std::vector<ir::Value>& values) {
    Regs found;
    for (const ir::Value value : values) found.push_back(regs.at(value));
    return found;
  };
  for (const ir::Op& op : combiner.ops) {
    const Dtype to = kernel.type(op.result()).dtype;
    regs[op.result()] =
        op.code == Opcode::constant
            ? constant_element(out, op.attributes[0], to)
            : compute_element(out, op.code, kernel.type(op.operands.back()).dtype, to, find(op.operands));
  }
  return find(combiner.yields);
}

Reg shuffle(Emitter& out, Reg reg, std::int64_t distance) {
  const Dtype dtype = out.dtype(reg);
  Regs words = to_words(out, {&reg, 1}, dtype);
  for (Reg& word : words) word = out.effect({.kind = Kind::shuffle, .arguments = {word}, .immediate = distance}, 1)[0];
  return from_words(out, words, dtype, 1)[0];
}

Regs Exchange::with(std::int64_t distance, const Regs& regs) const {
  // A broadcast tile holds one register many times.
  std::map<Reg, std::size_t> first_words;
  Regs words;
  for (const Reg reg : regs) {
    if (!first_words.try_emplace(reg, words.size()).second) continue;
    for (const Reg word : to_words(out_, {&reg, 1}, out_.dtype(reg))) words.push_back(word);
  }
  if (distance < lanes_) {
    for (Reg& word : words) word = shuffle(out_, word, distance);
  } else {
    words = through_memory(distance, words);
  }
  Regs theirs;
  for (const Reg reg : regs)
    theirs.push_back(from_words(out_, std::span(words).subspan(first_words[reg]), out_.dtype(reg), 1)[0]);
  return theirs;
}

Regs Exchange::through_memory(std::int64_t distance, const Regs& words) const {
  // Typed memory cannot lend one space to the other, so half of the room is left alone.
  const std::int64_t most = std::clamp<std::int64_t>(memory_.room() / 2 / itemsize(uint32) / threads_, 1, 16);
  const Reg thread = out_.thread_index();
  const Reg apart = out_.compute(Opcode::subtract, {out_.compute(Opcode::bit_xor, thread, distance), thread});
  Regs theirs;
  while (theirs.size() < words.size()) {
    const std::int64_t count = floor_pow2(std::min(most, std::ssize(words) - std::ssize(theirs)));
    const std::int64_t vector = std::min<std::int64_t>(count, 4);
    const Layout layout = Layout::blocked({count * threads_}, 0, vector, threads_);
    const auto first = words.begin() + std::ssize(theirs);
    SharedTile tile = memory_.put({layout, {first, first + count}}, Arrangement::row_major(uint32, layout.bits));
    tile.slot = out_.compute(Opcode::multiply, apart, vector * itemsize(uint32));
    memory_.before_read({tile.allocation});
    SharedMemory::Reader reader(memory_, tile, layout);
    for (int index = 0; index < count; ++index) theirs.push_back(reader.at(layout.element(index)));
    memory_.release(tile.allocation);
  }
  return theirs;
}

std::int64_t thread_mask(const Layout& layout, int bit) {
  const auto found = std::ranges::find(layout.threads, bit);
  return found == layout.threads.end() ? 0 : std::int64_t{1} << (found - layout.threads.begin());
}

Reg has_thread_bit(Emitter& out, std::int64_t mask) {
  return out.compute(Opcode::not_equal, out.compute(Opcode::bit_and, out.thread_index(), mask), 0);
}

}  // namespace tegula::codegen
