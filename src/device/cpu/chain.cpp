#include "device/cpu/chain.h"

#include <algorithm>

#include "core/extent.h"

namespace tegula::cpu {
namespace {

constexpr std::int64_t strip_length = 512;
/// Rows this long are read where they lie, one to a strip. Shorter ones are copied together.
constexpr std::int64_t long_row = 128;
constexpr std::int64_t short_row = 8;
constexpr std::size_t long_chain = 4;
constexpr std::int64_t fetch_share = 8 * cache_line;
constexpr int max_inputs = 3 * Chain::max_instructions;
constexpr int max_strips = max_inputs + Chain::max_instructions;
static_assert(max_strips * (strip_length * sizeof(double) + cache_line) <= work_bytes);

/// A strip takes `span` positions of `axis`, each of `inner` elements.
struct Cut {
  int axis;
  std::int64_t span, inner;
};

/// `flat` is the first axis from which on every input is dense or uniform.
Cut choose_cut(const Form& form, int flat) {
  int axis = form.rank - 1;
  std::int64_t inner = 1;
  for (; axis > 0; inner *= form.extents[axis--]) {
    const std::int64_t length = inner * form.extents[axis];
    if (length > strip_length || (axis == flat && length >= long_row)) break;
  }
  return {axis, std::min(form.extents[axis], strip_length / inner), inner};
}

constexpr Axes no_strides{};

/// An input as the strips meet it.
struct Source {
  std::byte* data;
  const Axes* strides;
  int dense_from, uniform_from;
  // What its strip holds a copy of. A broadcast input is copied once.
  std::byte* copied;
  std::int64_t copied_count;
};

Source meet(const Chain::Input& input, const Frame& frame) {
  if (input.source.scalar) return {frame.scalar(input.source.index), &no_strides, max_rank, 0, nullptr, 0};
  const Strided& tile = frame.tiles[input.source.index];
  return {tile.data, &tile.strides, input.form.dense_from(tile), input.form.uniform_from(tile), nullptr, 0};
}

/// Copies `span` positions of the cut's axis, from `start` on.
void stage(std::byte* strip, std::byte* start, const Chain::Input& input, const Source& source, const Cut& cut,
           std::int64_t span) {
  if (source.uniform_from <= cut.axis) return input.repeat(strip, start, nullptr, nullptr, span * cut.inner);
  if (source.uniform_from == cut.axis + 1 && cut.inner >= short_row) {
    for (std::int64_t i = 0; i < span; ++i) {
      input.repeat(strip + i * cut.inner * input.form.itemsize, start + i * (*source.strides)[cut.axis], nullptr,
                   nullptr, cut.inner);
    }
    return;
  }
  Form form = input.form;
  std::fill_n(form.extents.begin(), cut.axis, 1);
  form.extents[cut.axis] = span;
  copy({strip, form.dense_strides()}, {start, *source.strides}, form);
}

}  // namespace

void Chain::fuse_polynomials(const InstructionSet& set) {
  const Loop fma = set.loop(ir::Opcode::fma, float32, float32);
  const auto first_temporary = static_cast<int>(inputs.size() + outputs.size());
  const auto adds_scalar = [&](const Instruction& step) {
    return step.loop == fma && step.operands[2] < std::ssize(inputs) && inputs[step.operands[2]].source.scalar;
  };
  // Whether the instruction at `at` takes the result of the one before it a step further, and is its only reader.
  const auto continues = [&](std::size_t at) {
    const Instruction &before = code[at - 1], &step = code[at];
    if (!adds_scalar(before) || !adds_scalar(step) || before.result < first_temporary) return false;
    if (step.operands[0] != before.result || step.operands[1] != before.operands[1]) return false;
    for (std::size_t later = at + 1; later < code.size(); ++later) {
      if (std::ranges::count(code[later].operands, before.result) > 0) return false;
      if (code[later].result == before.result) break;
    }
    return true;
  };

  std::vector<Instruction> fused;
  for (std::size_t first = 0, end = 1; first < code.size(); first = end++) {
    while (end < code.size() && end - first < HornerTerms().values.size() && continues(end)) ++end;
    Instruction& instruction = fused.emplace_back(code[first]);
    if (end == first + 1) continue;
    instruction.loop = set.horner;
    instruction.result = code[end - 1].result;
    instruction.operands[2] = first_temporary + temporaries + static_cast<int>(polynomials.size());
    std::vector<int>& terms = polynomials.emplace_back();
    for (std::size_t at = first; at < end; ++at) terms.push_back(inputs[code[at].operands[2]].source.index);
  }
  code = std::move(fused);
}

void Chain::operator()(Frame& frame) const {
  const std::size_t first_temporary = inputs.size() + outputs.size();
  std::array<Source, max_inputs> sources;
  int flat = 0;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    sources[i] = meet(inputs[i], frame);
    flat = std::max(flat, std::min(sources[i].dense_from, sources[i].uniform_from));
  }
  const Cut cut = choose_cut(form, flat);
  const std::int64_t pitch = round_up(cut.span * cut.inner * form.itemsize, cache_line) + cache_line;

  std::array<std::byte*, max_strips + max_instructions / 2> strips;
  for (std::size_t i = 0; i < outputs.size(); ++i) strips[inputs.size() + i] = frame.settle(outputs[i].home).data;
  for (std::size_t i = first_temporary; i < first_temporary + temporaries; ++i) strips[i] = frame.work + i * pitch;
  std::array<HornerTerms, max_instructions / 2> terms;
  for (std::size_t i = 0; i < polynomials.size(); ++i) {
    terms[i].count = 0;
    for (const int term : polynomials[i]) terms[i].values[terms[i].count++] = element<float>(frame.scalar(term));
    strips[first_temporary + temporaries + i] = reinterpret_cast<std::byte*>(&terms[i]);
  }

  const int axis = cut.axis;
  for_each_position(form.extents, axis, [&](const Axes& position) {
    for (std::int64_t first = 0; first < form.extents[axis]; first += cut.span) {
      const std::int64_t span = std::min(cut.span, form.extents[axis] - first);
      const std::int64_t count = span * cut.inner;
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        Source& source = sources[i];
        std::byte* start = source.data + offset_of(position, *source.strides, axis) + first * (*source.strides)[axis];
        const bool dense = source.dense_from <= axis;
        strips[i] = dense ? start : frame.work + i * pitch;
        if (dense || (start == source.copied && count <= source.copied_count)) continue;
        stage(strips[i], start, inputs[i], source, cut, span);
        source.copied = start;
        source.copied_count = count;
      }
      for (std::int64_t at = 0; at < std::ssize(code); ++at) {
        // Memory would idle through a long chain, so each instruction asks for a share of the next strip.
        for (std::size_t i = 0; i < inputs.size() && code.size() >= long_chain; ++i) {
          if (!inputs[i].may_be_cold || sources[i].dense_from > 0) continue;
          const std::int64_t bytes = count * inputs[i].form.itemsize;
          prefetch(strips[i] + bytes + at * fetch_share, at * fetch_share < bytes ? fetch_share : 0);
        }
        const auto& [loop, result, operands] = code[at];
        loop(strips[result], strips[operands[0]], strips[operands[1]], strips[operands[2]], count);
      }
      for (std::size_t i = 0; i < outputs.size(); ++i) strips[inputs.size() + i] += count * outputs[i].itemsize;
    }
  });
}

}  // namespace tegula::cpu
