#include "codegen/workload.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "core/bits.h"
#include "core/extent.h"
#include "core/text.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;
using ir::Value;

// Work is counted in operations, of which a multiply-add is one. A weak GPU of 16 units does 64 billion a second, and
// moves 16 GB.
constexpr double unit_operations_a_second = 4e9;
constexpr double operations_a_byte = 4;
constexpr double operations_an_atomic = 64;
constexpr double operations_a_sorted_key = 64;
constexpr double operations_a_block = 1024;
/// Nothing tells. A submission may take 20 times its estimate before a reset, which leaves room for a search.
constexpr double steps_of_a_while = 2;

/// A device idles at the end of each part of a launch, so parts are longer than submissions and have many blocks.
constexpr double part_seconds = 1;
constexpr std::int64_t fewest_part_blocks_a_unit = 16;

double operations_of(const ir::Kernel& kernel, const ir::Op& op) {
  if (op.code == Opcode::broadcast || op.code == Opcode::reshape || op.code == Opcode::check) return 0;
  const bool by_operand = op.code == Opcode::dot || ir::has_combiner(op.code);
  const Value tile = op.code == Opcode::store ? ir::Access::of(op).data : by_operand ? op.operands[0] : op.result();
  const auto count = static_cast<double>(element_count(kernel.type(tile).shape));
  switch (op.code) {
    case Opcode::dot: return count * static_cast<double>(kernel.type(op.result()).shape[1]);
    case Opcode::load:
    case Opcode::store: return count * itemsize(kernel.type(tile).dtype) * operations_a_byte;
    case Opcode::atomic: return count * operations_an_atomic;
    case Opcode::argsort: return count * operations_a_sorted_key;
    default: return count;
  }
}

}  // namespace

class Workload::Survey {
 public:
  Survey(const ir::Kernel& kernel, Workload& workload) : kernel_(kernel), workload_(workload) {}

  /// Both sides of a branch count.
  void visit(const ir::Region& region, Loop& loop) {
    for (const ir::Op& op : region.ops) {
      if (op.code == Opcode::for_) {
        Loop inner{.bounds = {term(op.operands[0]), term(op.operands[1]), term(op.operands[2])}};
        terms_[op.regions[0].arguments[0]] = inner.bounds[0];
        visit(op.regions[0], inner);
        loop.sizes.insert(loop.sizes.end(), inner.sizes.begin(), inner.sizes.end());
        loop.inner.push_back(std::move(inner));
      } else if (op.code == Opcode::while_) {
        Loop inner{.repeats = steps_of_a_while};
        for (const ir::Region& part : op.regions) visit(part, inner);
        loop.sizes.insert(loop.sizes.end(), inner.sizes.begin(), inner.sizes.end());
        loop.inner.push_back(std::move(inner));
      } else if (op.code == Opcode::if_) {
        for (const ir::Region& inner : op.regions) visit(inner, loop);
      } else {
        note(op, loop);
      }
    }
  }

 private:
  void note(const ir::Op& op, Loop& loop) {
    loop.operations += operations_of(kernel_, op);
    if (op.results.size() == 1) definitions_[op.result()] = &op;
    if (!ir::is_access(op.code) || loop.bounds.empty()) return;
    for (const ir::Access::Axis& axis : ir::Access::of(op).axes) {
      if (axis.tile_axis >= 0 || !kernel_.type(axis.index).shape.empty()) loop.sizes.push_back(term(axis.size));
    }
  }

  int term(Value value) {
    if (const auto known = terms_.find(value); known != terms_.end()) return known->second;
    const auto found = definitions_.find(value);
    const ir::Op* op = found != definitions_.end() ? found->second : nullptr;
    if (op != nullptr && op->code == Opcode::assume_multiple) return term(op->operands[0]);
    Term made{.to = kernel_.type(value).dtype};
    if (op != nullptr && op->code <= Opcode::grid_size) {
      made.code = op->code;
      made.attribute = op->attributes.empty() ? 0 : op->attributes[0];
      for (const Value operand : op->operands) made.operands.push_back(term(operand));
      if (!op->operands.empty()) made.from = kernel_.type(op->operands.back()).dtype;
    }
    workload_.terms_.push_back(std::move(made));
    return terms_[value] = static_cast<int>(workload_.terms_.size()) - 1;
  }

  const ir::Kernel& kernel_;
  Workload& workload_;
  std::map<Value, const ir::Op*> definitions_;
  std::map<Value, int> terms_;
};

class Workload::Estimate {
 public:
  Estimate(const std::vector<Term>& terms, const Grid& grid, std::span<const std::uint64_t> scalars)
      : terms_(terms), grid_{grid.x, grid.y, grid.z}, scalars_(scalars) {}

  double operations(const Loop& loop) const {
    double step = loop.operations;
    for (const Loop& inner : loop.inner) step += operations(inner);
    return step * (loop.bounds.empty() ? loop.repeats : steps(loop));
  }

 private:
  /// What only the run knows, such as a length that is loaded, is taken to be the longest axis that the loop walks.
  double steps(const Loop& loop) const {
    const std::vector<std::uint64_t> plain = evaluate(0);
    std::int64_t longest = 0;
    for (const int size : loop.sizes)
      longest = std::max(longest, from_bits(plain[size], terms_[size].to).to<std::int64_t>());
    const std::vector<std::uint64_t> guessed = evaluate(longest);
    const auto bound = [&](int i) {
      return from_bits(guessed[loop.bounds[i]], terms_[loop.bounds[i]].to).to<double>();
    };
    // Two bounds that are both loaded would cancel.
    const bool cancel = bound(1) <= bound(0) && guessed[loop.bounds[0]] != plain[loop.bounds[0]];
    const double distance = cancel ? static_cast<double>(longest) : bound(1) - bound(0);
    return std::max(std::ceil(distance / std::max(bound(2), 1.0)), 1.0);
  }

  std::vector<std::uint64_t> evaluate(std::int64_t unknown) const {
    std::vector<std::uint64_t> bits;
    bits.reserve(terms_.size());
    for (const Term& term : terms_) bits.push_back(value_of(term, bits).value_or(to_bits(unknown, term.to)));
    return bits;
  }

  std::optional<std::uint64_t> value_of(const Term& term, const std::vector<std::uint64_t>& earlier) const {
    switch (term.code) {
      case Opcode::load: return std::nullopt;
      case Opcode::constant: return static_cast<std::uint64_t>(term.attribute);
      case Opcode::parameter: return scalars_[term.attribute];
      case Opcode::block_id: return (grid_[term.attribute] - 1) / 2;
      case Opcode::grid_size: return grid_[term.attribute];
      default: break;
    }
    std::array<std::uint64_t, 3> operands{};
    std::ranges::transform(term.operands, operands.begin(), [&](int operand) { return earlier[operand]; });
    return ir::fold(term.code, term.from, term.to, std::span(operands).first(term.operands.size()));
  }

  const std::vector<Term>& terms_;
  std::array<std::int64_t, 3> grid_;
  std::span<const std::uint64_t> scalars_;
};

Workload::Workload(const ir::Kernel& kernel, const Target& target)
    : compute_units_(target.compute_units),
      unit_rate_(std::min(unit_operations_a_second, target.rates.flops / 2 / target.compute_units)) {
  Survey(kernel, *this).visit(kernel.body, body_);
}

std::vector<Workload::Part> Workload::divide(const Grid& grid, std::span<const std::uint64_t> scalars,
                                             std::string_view blame) const {
  if (grid.x > INT32_MAX / grid.y / grid.z) {
    fail(ErrorCode::unsupported, blame, ": a grid of ", Shape{grid.x, grid.y, grid.z}, " has more than ", INT32_MAX,
         " blocks");
  }
  const double operations = operations_a_block + Estimate(terms_, grid, scalars).operations(body_);
  const double unit_seconds = operations / unit_rate_;
  const auto seconds = [&](std::int64_t blocks) {
    return unit_seconds * static_cast<double>(ceil_div(blocks, compute_units_));
  };
  const std::int64_t blocks = block_count(grid);
  const std::int64_t most_parts = std::max<std::int64_t>(blocks / (fewest_part_blocks_a_unit * compute_units_), 1);
  const auto count =
      static_cast<std::int64_t>(std::min(std::ceil(seconds(blocks) / part_seconds), static_cast<double>(most_parts)));
  std::vector<Part> parts;
  for (std::int64_t part = 0; part < count; ++part) {
    const std::int64_t first = blocks * part / count, end = blocks * (part + 1) / count;
    parts.push_back({first, end, seconds(end - first)});
  }
  return parts;
}

}  // namespace tegula::codegen
