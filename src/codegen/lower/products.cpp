#include "codegen/lower/products.h"

#include <algorithm>

#include "codegen/lower/elements.h"
#include "codegen/thread_block.h"
#include "core/extent.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;

/// The rows (0) or columns (1) of the accumulator that a thread holds, counted from its first, in multiples of `step`.
std::vector<std::int64_t> positions(const Product& product, int axis, std::int64_t step) {
  const AxisBits along({product.m, product.n}, axis);
  std::vector<std::int64_t> result;
  for (int index = 0; index < product.accumulator.layout.register_count(); ++index) {
    const std::int64_t element = product.accumulator.layout.element(index);
    const std::int64_t position = along.position(element);
    if (element == position << along.first && position % step == 0) result.push_back(position);
  }
  return result;
}

void before_reading_operands(SharedMemory& memory, const Product& product) {
  std::vector<Allocation> operands = {product.b.allocation};
  if (const SharedTile* a = std::get_if<SharedTile>(&product.a)) operands.push_back(a->allocation);
  memory.before_read(operands);
}

/// A thread's elements of the fragment whose corner is at `row` and `column` of a matrix with so many `columns`.
Regs fragment_at(const FragmentLayout& layout, std::int64_t row, std::int64_t column, std::int64_t columns,
                 const std::function<Reg(std::int64_t)>& element) {
  Regs regs;
  for (int index = 0; index < layout.element_count(); ++index) {
    const auto [i, j] = layout.position(0, index);
    regs.push_back(element((row + i) * columns + column + j));
  }
  return regs;
}

Regs accumulator_at(const Product& product, std::int64_t row, std::int64_t column) {
  return fragment_at(product.instruction->c, row, column, product.n,
                     [&](std::int64_t element) { return product.accumulator.at(element); });
}

/// The words of a fragment of a left operand that is in registers.
Regs packed_left(Emitter& out, const Product& product, std::int64_t row, std::int64_t k) {
  const auto element = [&](std::int64_t index) { return std::get<Fragment>(product.a).at(index); };
  return to_words(out, fragment_at(product.instruction->a, row, k, product.k, element), product.dtype);
}

bool is_contiguous(const SharedTile& tile, const AxisBits& axis) {
  return tile.arrangement.steps[axis[0]] == itemsize(tile.arrangement.dtype);
}

/// Loads 16 by 32 bytes along k, at `element`, as four matrices of 8 by 16 bytes, going down its rows first.
Regs load_matrices(Emitter& out, SharedMemory& memory, const SharedTile& tile, Layout layout, const Shape& shape,
                   int k_axis, std::int64_t element) {
  const bool transposed = !is_contiguous(tile, AxisBits(shape, k_axis));
  // Each lane names one run of 16 bytes.
  const AxisBits runs(shape, transposed ? k_axis : 1 - k_axis);
  const auto next_matrix = [&](int axis) {
    return AxisBits(shape, axis)[axis == k_axis ? exact_log2(16 / itemsize(tile.arrangement.dtype)) : 3];
  };
  std::ranges::copy(std::array{runs[0], runs[1], runs[2], next_matrix(0), next_matrix(1)}, layout.threads.begin());
  const Reg address = memory.pointer(tile, layout, element);
  return out.effect({.kind = Kind::load_matrices, .arguments = {address}, .immediate = transposed ? 1 : 0}, 4);
}

/// Loads the fragment of operand 0 or 1 at `element`, from a tile whose rows have a pitch.
Regs load_fragment(Emitter& out, SharedMemory& memory, const Product& product, int operand, std::int64_t element) {
  const MatrixInstruction& mma = *product.instruction;
  const SharedTile& tile = operand == 0 ? std::get<SharedTile>(product.a) : product.b;
  const Shape shape = operand == 0 ? Shape{product.m, product.k} : Shape{product.k, product.n};
  const AxisBits along_k(shape, 1 - operand), across(shape, operand);
  const bool transposed = !is_contiguous(tile, along_k);
  const std::int64_t pitch = tile.arrangement.with_padding(tile.arrangement.steps[(transposed ? along_k : across)[0]]);
  Layout corners = operand == 0 ? product.a_layout : product.b_layout;
  std::fill_n(corners.threads.begin(), mma.c.threads.size(), no_bit);
  const auto [own, constant] = memory.address(tile, corners, element);
  return out.effect({.kind = Kind::load_fragment,
                     .arguments = {own},
                     .immediate = constant,
                     .bytes = static_cast<int>(pitch),
                     .space = operand,
                     .matrix = {.instruction = &mma, .a_transposed = transposed, .b_transposed = transposed}},
                    (operand == 0 ? mma.a : mma.b).element_count() * itemsize(tile.arrangement.dtype) / 4);
}

/// The words of a fragment of the left operand, wherever that is.
Regs load_left(Emitter& out, SharedMemory& memory, const Product& product, std::int64_t row, std::int64_t k) {
  const SharedTile* tile = std::get_if<SharedTile>(&product.a);
  if (tile == nullptr) return packed_left(out, product, row, k);
  if (product.instruction->has_matrix_loads) {
    return load_matrices(out, memory, *tile, product.a_layout, {product.m, product.k}, 1, row * product.k + k);
  }
  return load_fragment(out, memory, product, 0, row * product.k + k);
}

/// The words of the right operand's fragments in `side_of` columns, one after the other.
Regs load_right(Emitter& out, SharedMemory& memory, const Product& product, std::int64_t k, std::int64_t column) {
  const MatrixInstruction& mma = *product.instruction;
  if (mma.has_matrix_loads) {
    return load_matrices(out, memory, product.b, product.b_layout, {product.k, product.n}, 0, k * product.n + column);
  }
  Regs words;
  for (std::int64_t j = column; j < column + side_of(mma); j += mma.n) {
    const Regs fragment = load_fragment(out, memory, product, 1, k * product.n + j);
    words.insert(words.end(), fragment.begin(), fragment.end());
  }
  return words;
}

/// Tells `wgmma` how to walk an operand that lies in panels.
class Descriptor {
 public:
  Descriptor(Emitter& out, SharedMemory& memory, const SharedTile& tile, const Shape& shape, int k_axis, Reg offset)
      : out_(out), arrangement_(tile.arrangement), transposed_(!is_contiguous(tile, AxisBits(shape, k_axis))) {
    const int row_axis = transposed_ ? k_axis : 1 - k_axis;
    const std::int64_t row_bytes = std::min<std::int64_t>(itemsize(arrangement_.dtype) * shape[1 - row_axis], 128);
    const std::int64_t panel_bytes = row_bytes * shape[row_axis];
    const std::int64_t swizzle = 8 - exact_log2(row_bytes);  // 1, 2 and 3 stand for 128, 64 and 32 bytes.
    // In a cluster, the high bits of an address say which block's it is.
    const Reg base = out.compute(Opcode::bit_and, memory.pointer(out.constant(0), 0), (1 << 18) - 1);
    const Reg own = out.compute(Opcode::add, out.add(base, out.add(tile.slot, offset)), tile.allocation.begin);
    const Reg start = out.bitcast(own, uint32);
    // Distances are in 16 bytes: to the next panel in the low word, and to the next eight rows in the high one.
    low_ = out.compute(Opcode::add, out.compute(Opcode::shift_right, start, 4),
                       (transposed_ ? panel_bytes / 16 : 1) << 16);
    high_ = out.constant(8 * row_bytes / 16 | swizzle << 30, uint32);
  }

  bool transposed() const { return transposed_; }
  Reg at(std::int64_t element) const {
    return out_.value({Kind::join, {out_.compute(Opcode::add, low_, arrangement_.offset(element) / 16), high_}},
                      uint64);
  }

 private:
  Emitter& out_;
  Arrangement arrangement_;
  bool transposed_;
  Reg low_, high_;
};

/// Some of a thread's fragments of the accumulator, by their corners, and a range of k.
struct Part {
  std::vector<std::int64_t> rows, columns;
  std::int64_t begin = 0, end = 0;

  static Part whole(const Product& product) {
    return {positions(product, 0, product.instruction->m), positions(product, 1, product.instruction->n), 0, product.k};
  }
};

void multiply_part_by_subgroups(Emitter& out, SharedMemory& memory, const Product& product, const Part& part) {
  const MatrixInstruction& mma = *product.instruction;
  const int fragments = side_of(mma) / mma.n;
  for (std::int64_t k = part.begin; k < part.end; k += mma.k) {
    std::vector<Regs> a;
    a.reserve(part.rows.size());
    for (const std::int64_t row : part.rows) a.push_back(load_left(out, memory, product, row, k));
    for (const std::int64_t column : part.columns) {
      if (column % side_of(mma) != 0) continue;
      const Regs b = load_right(out, memory, product, k, column);
      const std::int64_t words = std::ssize(b) / fragments;
      for (std::size_t i = 0; i < a.size(); ++i) {
        for (std::int64_t j = 0; j < fragments; ++j) {
          Regs arguments = accumulator_at(product, part.rows[i], column + j * mma.n);
          arguments.insert(arguments.end(), a[i].begin(), a[i].end());
          arguments.insert(arguments.end(), b.begin() + j * words, b.begin() + (j + 1) * words);
          out.effect({.kind = Kind::mma, .arguments = std::move(arguments), .matrix = {&mma}});
        }
      }
    }
  }
}

void start_part_by_warpgroup(Emitter& out, SharedMemory& memory, const Product& product, const Part& part, Reg group,
                             bool accumulate) {
  const MatrixInstruction& mma = *product.instruction;
  // The bit of the operand's index, if any, that a second warpgroup has set.
  const auto descriptor = [&](const SharedTile& tile, const Layout& layout, const Shape& shape, int k_axis) {
    const int bit = 1 << layout.threads.size() > mma.threads() ? layout.threads.back() : no_bit;
    const Reg offset = out.compute(Opcode::multiply, group, bit == no_bit ? 0 : tile.arrangement.steps[bit]);
    return Descriptor(out, memory, tile, shape, k_axis, offset);
  };
  const Descriptor b = descriptor(product.b, product.b_layout, {product.k, product.n}, 0);
  std::optional<Descriptor> a;
  if (const SharedTile* staged = std::get_if<SharedTile>(&product.a)) {
    a.emplace(descriptor(*staged, product.a_layout, {product.m, product.k}, 1));
  }

  // Every register that the instructions read is ready before the fence, or ptxas would run them one at a time.
  std::vector<Instruction> steps;
  Regs accumulators;
  for (std::int64_t k = part.begin; k < part.end; k += mma.k) {
    for (const std::int64_t row : part.rows) {
      for (const std::int64_t column : part.columns) {
        Regs arguments = accumulator_at(product, row, column);
        if (k == part.begin) accumulators.insert(accumulators.end(), arguments.begin(), arguments.end());
        const Regs left = a ? Regs{a->at(row * product.k + k)} : packed_left(out, product, row, k);
        arguments.insert(arguments.end(), left.begin(), left.end());
        arguments.push_back(b.at(k * product.n + column));
        const MatrixProduct matrix{.instruction = &mma,
                                   .accumulates = accumulate || k > part.begin,
                                   .a_is_shared = a.has_value(),
                                   .a_transposed = a && a->transposed(),
                                   .b_transposed = b.transposed()};
        steps.push_back({.kind = Kind::mma_async, .arguments = std::move(arguments), .matrix = matrix});
      }
    }
  }
  std::ranges::sort(accumulators);
  pin(out, accumulators);
  out.command(Kind::mma_fence);
  for (Instruction& step : steps) out.effect(std::move(step));
  out.command(Kind::mma_commit);
}

/// Adds the first `terms` terms to each of `accumulators`.
Regs multiply_run(Emitter& out, SharedMemory& memory, const Product& product, const SharedTile& a_tile,
                  const SharedTile& b_tile, std::int64_t terms, Regs accumulators) {
  SharedMemory::Reader a(memory, a_tile, product.a_layout);
  SharedMemory::Reader b(memory, b_tile, product.b_layout);
  const int columns = static_cast<int>(positions(product, 1, 1).size());
  for (std::int64_t k = 0; k < terms; ++k) {
    for (int turn = 0; turn < std::ssize(accumulators); ++turn) {
      // Odd rows go backwards, so that each multiply-add has a factor in common with the one before.
      const int index = (turn & columns) == 0 ? turn : turn ^ (columns - 1);
      const std::int64_t element = product.accumulator.layout.element(index);
      const Reg left = a.at(element / product.n * product.k + k);
      const Reg right = b.at(k * product.n + element % product.n);
      accumulators[index] = is_floating(product.dtype)
                                ? out.compute(Opcode::fma, {left, right, accumulators[index]})
                                : out.add(accumulators[index], out.compute(Opcode::multiply, {left, right}));
    }
  }
  return accumulators;
}

}  // namespace

Regs multiply_by_threads(Emitter& out, SharedMemory& memory, const Product& product) {
  before_reading_operands(memory, product);
  const auto& a = std::get<SharedTile>(product.a);
  const std::int64_t run = std::max<std::int64_t>(product.most_unrolled / std::ssize(product.accumulator.regs), 4);
  if (run >= product.k) return multiply_run(out, memory, product, a, product.b, product.k, product.accumulator.regs);

  Regs accumulators = product.accumulator.regs;
  for (Reg& accumulator : accumulators) accumulator = out.variable(accumulator);
  const auto read_accumulators = [&] {
    Regs values = accumulators;
    for (Reg& value : values) value = out.read(value);
    return values;
  };
  const Reg counter = out.variable(out.constant(0));
  out.loop([&] {
    const Reg turn = out.read(counter);
    const auto moved = [&](SharedTile tile, std::int64_t elements_a_term) {
      std::vector<std::int64_t> steps;
      for (std::int64_t k = run; k < product.k; k *= 2) {
        tile.shift_bits |= steps.emplace_back(tile.arrangement.offset(k * elements_a_term));
      }
      tile.shift = out.scatter_bits(turn, steps);
      return tile;
    };
    const Regs next =
        multiply_run(out, memory, product, moved(a, 1), moved(product.b, product.n), run, read_accumulators());
    for (std::size_t i = 0; i < accumulators.size(); ++i) out.assign(accumulators[i], next[i]);
    out.assign(counter, out.compute(Opcode::add, turn, 1));
    out.break_unless(out.compute(Opcode::less, turn, product.k / run - 1));
  });
  return read_accumulators();
}

Regs multiply_in_pieces(Emitter& out, SharedMemory& memory, Product product, const Fragment& a, const Fragment& b) {
  const Shape a_shape = {product.m, product.k};
  const Shape b_shape = {product.k, product.n};
  while (product.k > 1 && (product.m + product.n) * product.k * itemsize(product.dtype) > memory.room() / 2)
    product.k /= 2;
  const Embedding a_part = Embedding::of_broadcast({product.m, product.k}, a_shape);
  const Embedding b_part = Embedding::of_broadcast({product.k, product.n}, b_shape);
  product.a_layout = product.a_layout.to_inner(a_part);
  product.b_layout = product.b_layout.to_inner(b_part);
  const auto put = [&](const Fragment& whole, const Embedding& part, std::int64_t rest, const Layout& reader) {
    return memory.put(whole.piece(part, rest), Arrangement::for_reader(product.dtype, reader),
                      owns_piece(out, whole.layout, part, rest));
  };
  for (std::int64_t k = 0; k < a_shape[1]; k += product.k) {
    const SharedTile left = put(a, a_part, k, product.a_layout);
    product.a = left;
    product.b = put(b, b_part, k * product.n, product.b_layout);
    product.accumulator.regs = multiply_by_threads(out, memory, product);
    memory.release(left.allocation);
    memory.release(product.b.allocation);
  }
  return product.accumulator.regs;
}

void multiply_by_subgroups(Emitter& out, SharedMemory& memory, const Product& product) {
  before_reading_operands(memory, product);
  multiply_part_by_subgroups(out, memory, product, Part::whole(product));
}

void start_warpgroup_product(Emitter& out, SharedMemory& memory, const Product& product, Reg group, bool accumulate) {
  before_reading_operands(memory, product);
  start_part_by_warpgroup(out, memory, product, Part::whole(product), group, accumulate);
}

Regs multiply_and_promote(Emitter& out, SharedMemory& memory, const Product& product, Reg group) {
  const MatrixInstruction& mma = *product.instruction;
  before_reading_operands(memory, product);
  const bool asynchronous = mma.scope == MatrixUnit::warpgroup;
  Fragment total = product.accumulator;
  const auto add = [&](const Part& part) {
    Product partial = product;
    std::vector<int> places;
    for (const std::int64_t row : part.rows) {
      for (const std::int64_t column : part.columns) {
        for (int index = 0; index < mma.c.element_count(); ++index) {
          const auto [i, j] = mma.c.position(0, index);
          places.push_back(total.layout.register_of((row + i) * product.n + column + j));
        }
      }
    }
    Regs variables;
    for (const int place : places) {
      variables.push_back(asynchronous ? out.effect({Kind::variable}, 1, mma.accumulator)[0]
                                       : out.variable(out.constant(0, mma.accumulator)));
      partial.accumulator.regs[place] = variables.back();
    }
    if (asynchronous) {
      start_part_by_warpgroup(out, memory, partial, part, group, false);
      wait_for_warpgroup(out, 0);
      pin(out, variables);
    } else {
      multiply_part_by_subgroups(out, memory, partial, part);
    }
    Regs sums;
    for (std::size_t i = 0; i < places.size(); ++i) {
      sums.push_back(out.variable(out.add(total.regs[places[i]], out.read(variables[i]))));
    }
    // The additions come before the next part starts, so that it can take the same registers.
    if (asynchronous) pin(out, sums);
    for (std::size_t i = 0; i < places.size(); ++i) total.regs[places[i]] = out.read(sums[i]);
  };

  const Part whole = Part::whole(product);
  const std::ptrdiff_t together = asynchronous ? 1 : std::ssize(whole.columns);
  for (std::int64_t k = 0; k < product.k; k += mma.most_terms) {
    const std::int64_t end = std::min(k + mma.most_terms, product.k);
    for (const std::int64_t row : whole.rows) {
      for (auto column = whole.columns.begin(); column != whole.columns.end(); column += together) {
        add({{row}, {column, column + together}, k, end});
      }
    }
  }
  return total.regs;
}

void wait_for_warpgroup(Emitter& out, int pending) { out.command(Kind::mma_wait, {}, pending); }

void pin(Emitter& out, const Regs& variables) { out.command(Kind::pin, variables); }

}  // namespace tegula::codegen
