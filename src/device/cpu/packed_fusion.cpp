#include "device/cpu/packed_fusion.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/bits.h"
#include "core/extent.h"
#include "lang/dead_code.h"

namespace tegula::cpu {
namespace {

using ir::Dequantization;
using ir::Op;
using ir::Opcode;
using ir::Value;
using lang::Encoding;

class Fuser {
 public:
  explicit Fuser(ir::Kernel& kernel) : kernel_(kernel), original_(kernel), definitions_(kernel.types.size()) {
    ir::walk(original_.body, [&](const Op& op) {
      if (op.results.size() == 1) definitions_[op.result().id] = &op;
    });
  }

  std::vector<PackedFormat> run() && {
    rewrite(kernel_.body);
    drop_dead_code(kernel_);
    return std::move(formats_);
  }

 private:
  void rewrite(ir::Region& region) {
    for (Op& op : std::exchange(region.ops, {})) {
      for (ir::Region& inner : op.regions) rewrite(inner);
      if (op.code == Opcode::dequantize && !has_loops(op)) {
        ir::expand_dequantize(kernel_, op, region.ops);
        continue;
      }
      if (op.code == Opcode::dequantize) {
        op = fused(op, op.result(), false);
      } else if (const Op* weights = packed_operand(op)) {
        op.operands[1] = kernel_.new_value(original_.type(op.operands[1]));
        region.ops.push_back(fused(*weights, op.operands[1], true));
      }
      region.ops.push_back(std::move(op));
    }
  }

  const Op* defined_by(Value value, Opcode code) const {
    const Op* op = definitions_[value.id];
    return op != nullptr && op->code == code ? op : nullptr;
  }
  Dtype dtype(Value value) const { return original_.type(value).dtype; }
  std::int64_t columns(Value value) const { return original_.type(value).shape[1]; }

  bool has_loops(const Op& dequantize) const {
    const Dequantization x = Dequantization::of(dequantize);
    return has_packed_loops(x.format, x.table.has_value(), columns(dequantize.result()), columns(x.scales));
  }

  const Op* packed_operand(const Op& op) const {
    const Op* transpose = op.code == Opcode::dot ? defined_by(op.operands[1], Opcode::transpose) : nullptr;
    const Op* weights = transpose != nullptr ? defined_by(transpose->operands[0], Opcode::dequantize) : nullptr;
    return weights != nullptr && has_loops(*weights) ? weights : nullptr;
  }

  Op fused(const Op& dequantize, Value result, bool feeds_dot) {
    const Dequantization x = Dequantization::of(dequantize);
    const Shape& shape = original_.type(dequantize.result()).shape;
    planes_ = {x.codes};
    PackedFormat format{.codes = x.format, .rows = shape[0], .length = shape[1], .feeds_dot = feeds_dot};
    if (x.high) format.high = plane(*x.high);
    if (x.table) format.table = plane(*x.table);
    format.scales = factors(x.scales);
    if (x.offsets) format.offsets = factors(*x.offsets);
    formats_.push_back(format);
    return {Opcode::dequantize, planes_, {result}, {std::ssize(formats_) - 1}, {}, {}, dequantize.location};
  }

  int plane(Value value) {
    if (std::ranges::count(planes_, value) == 0) planes_.push_back(value);
    return static_cast<int>(std::ranges::find(planes_, value) - planes_.begin());
  }

  Factors factors(Value value) {
    const Op* nested = defined_by(value, Opcode::dequantize);
    if (nested == nullptr) return {floats(value)};
    const Dequantization x = Dequantization::of(*nested);
    const std::int64_t run = columns(value) / columns(x.scales);
    if (x.format.bits != 8 || x.format.is_float8() || x.format.zero != 0 || x.offsets || x.table ||
        run < Factors::least_run || run != ceil_pow2(run)) {
      return {floats(value)};
    }
    const Dtype bytes = x.format.encoding == Encoding::signed_integer ? int8 : uint8;
    if (dtype(x.codes) == uint8) return {bit_field(x.codes, bytes), floats(x.scales)};
    return {{plane(x.codes), 1, columns(value), bytes, 0, 8}, floats(x.scales)};
  }

  BitField floats(Value value) {
    const Op* cast = defined_by(value, Opcode::cast);
    if (cast != nullptr && is_half(dtype(cast->operands[0]))) value = cast->operands[0];
    return bit_field(value, dtype(value));
  }

  /// Where the bits of `value` lie before any shifts, masks and truncations.
  BitField bit_field(Value value, Dtype meaning) {
    BitField field{.count = columns(value), .dtype = meaning, .bits = 8 * itemsize(meaning)};
    while (definitions_[value.id] != nullptr && look_through(*definitions_[value.id], field)) {
      value = definitions_[value.id]->operands[0];
    }
    field.plane = plane(value);
    field.word_bytes = itemsize(dtype(value));
    return field;
  }

  /// Makes a field of the result of `op` into the same field of its first operand, if that has it.
  bool look_through(const Op& op, BitField& field) const {
    if (op.code == Opcode::bitcast) return true;
    if (!ir::is_elementwise(op.code)) return false;
    const Dtype from = dtype(op.operands[0]), to = dtype(op.result());
    if (!is_integer(from) || !is_integer(to) || itemsize(from) > 4) return false;
    if (op.code == Opcode::cast) return itemsize(from) >= itemsize(to);
    const std::optional<std::int64_t> number = constant(op.operands.back());
    if (!number || !is_unsigned_integer(from) || op.operands.size() != 2) return false;

    std::int64_t shift = field.shift, bits = field.bits;
    if (op.code == Opcode::shift_right) {
      shift += *number;
      bits = std::min(bits, 8 * itemsize(from) - shift);
    } else if (op.code == Opcode::bit_and && (*number & (*number + 1)) == 0) {
      bits = std::min(bits, std::popcount(static_cast<std::uint64_t>(*number)) - shift);
    } else {
      return false;
    }
    // Only an unsigned integer can do without its top bits.
    if (bits <= 0 || (bits < field.bits && field.dtype != uint8)) return false;
    field.shift = static_cast<int>(shift);
    field.bits = static_cast<int>(bits);
    return true;
  }

  std::optional<std::int64_t> constant(Value value) const {
    const Op* broadcast = defined_by(value, Opcode::broadcast);
    const Op* scalar = broadcast != nullptr ? defined_by(broadcast->operands[0], Opcode::constant) : nullptr;
    return scalar != nullptr ? std::optional(scalar->attributes[0]) : std::nullopt;
  }

  ir::Kernel& kernel_;
  const ir::Kernel original_;
  std::vector<const Op*> definitions_;  // By value id.
  std::vector<PackedFormat> formats_;
  std::vector<Value> planes_;  // Of the format being made.
};

}  // namespace

std::vector<PackedFormat> fuse_dequantization(ir::Kernel& kernel) {
  return ir::has_dequantize(kernel) ? Fuser(kernel).run() : std::vector<PackedFormat>();
}

}  // namespace tegula::cpu
