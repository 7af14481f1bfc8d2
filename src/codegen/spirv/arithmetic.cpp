#include "codegen/spirv/arithmetic.h"

#include <spirv/unified1/GLSL.std.450.h>

#include <algorithm>
#include <limits>

#include "core/bits.h"
#include "core/text.h"

namespace tegula::codegen::spirv {
namespace {

using ir::Opcode;

Operand float_function(Opcode opcode) {
  switch (opcode) {
    case Opcode::abs: return {GLSLstd450FAbs, "FAbs"};
    case Opcode::floor: return {GLSLstd450Floor, "Floor"};
    case Opcode::ceil: return {GLSLstd450Ceil, "Ceil"};
    case Opcode::round: return {GLSLstd450RoundEven, "RoundEven"};
    case Opcode::trunc: return {GLSLstd450Trunc, "Trunc"};
    case Opcode::sqrt: return {GLSLstd450Sqrt, "Sqrt"};
    case Opcode::rsqrt: return {GLSLstd450InverseSqrt, "InverseSqrt"};
    case Opcode::fast_exp2: return {GLSLstd450Exp2, "Exp2"};
    case Opcode::minimum: return {GLSLstd450NMin, "NMin"};
    case Opcode::maximum: return {GLSLstd450NMax, "NMax"};
    case Opcode::fma: return {GLSLstd450Fma, "Fma"};
    default: fail(ErrorCode::internal, "SPIR-V has no ", to_string(opcode), " of floats");
  }
}

Op logical_operation(Opcode opcode) {
  switch (opcode) {
    case Opcode::bit_not: return Op::OpLogicalNot;
    case Opcode::bit_and: return Op::OpLogicalAnd;
    case Opcode::bit_or: return Op::OpLogicalOr;
    case Opcode::equal: return Op::OpLogicalEqual;
    case Opcode::bit_xor:
    case Opcode::not_equal: return Op::OpLogicalNotEqual;
    default: fail(ErrorCode::internal, "SPIR-V has no ", to_string(opcode), " of bools");
  }
}

Op integer_operation(Opcode opcode, bool has_sign) {
  switch (opcode) {
    case Opcode::negate: return Op::OpSNegate;
    case Opcode::bit_not: return Op::OpNot;
    case Opcode::add: return Op::OpIAdd;
    case Opcode::subtract: return Op::OpISub;
    case Opcode::multiply: return Op::OpIMul;
    case Opcode::divide: return has_sign ? Op::OpSDiv : Op::OpUDiv;
    case Opcode::remainder: return Op::OpUMod;
    case Opcode::bit_and: return Op::OpBitwiseAnd;
    case Opcode::bit_or: return Op::OpBitwiseOr;
    case Opcode::bit_xor: return Op::OpBitwiseXor;
    case Opcode::shift_left: return Op::OpShiftLeftLogical;
    case Opcode::shift_right: return has_sign ? Op::OpShiftRightArithmetic : Op::OpShiftRightLogical;
    case Opcode::equal: return Op::OpIEqual;
    case Opcode::not_equal: return Op::OpINotEqual;
    case Opcode::less: return has_sign ? Op::OpSLessThan : Op::OpULessThan;
    case Opcode::less_equal: return has_sign ? Op::OpSLessThanEqual : Op::OpULessThanEqual;
    default: fail(ErrorCode::internal, "SPIR-V has no ", to_string(opcode), " of integers");
  }
}

}  // namespace

Registers::Registers(const Context& context, const Program& program, bool guarded)
    : context_(context),
      module_(context.module),
      program_(program),
      guarded_(guarded),
      ids_(program.dtypes.size()),
      definitions_(program.dtypes.size()),
      uses_(program.dtypes.size()),
      is_computed_with_(program.dtypes.size()) {
  walk(program.body, [&](const Instruction& it) {
    for (const Reg result : it.results) definitions_[result.id] = &it;
    const bool only_moves = it.kind == Kind::store_global || it.kind == Kind::store_shared || it.kind == Kind::mma;
    for (const Reg argument : it.arguments) {
      ++uses_[argument.id];
      if (!only_moves) is_computed_with_[argument.id] = true;
    }
  });
}

std::optional<std::uint64_t> Registers::constant(Reg reg) const {
  const Instruction& definition = *definitions_[reg.id];
  return definition.kind == Kind::constant ? std::optional<std::uint64_t>(definition.immediate) : std::nullopt;
}

Id Registers::read(Reg variable) { return module_.value(Op::OpLoad, dtype(variable), {ids_[variable.id]}); }

Id Registers::compose(std::span<const Reg> words) {
  if (words.size() == 1) return ids_[words[0].id];
  Operands parts;
  for (const Reg word : words) parts.emplace_back(ids_[word.id]);
  return module_.value(Op::OpCompositeConstruct, module_.words(static_cast<int>(words.size())), parts);
}

void Registers::decompose(Id vector, std::span<const Reg> words) {
  for (std::size_t i = 0; i < words.size(); ++i) {
    set(words[i], words.size() == 1 ? vector : module_.value(Op::OpCompositeExtract, uint32, {vector, i}));
  }
}

void Registers::print(const Instruction& it) {
  const auto argument = [&](int i) { return ids_[it.arguments[i].id]; };
  if (it.kind == Kind::assign) return assign(it.arguments[0], argument(1));
  if (it.results.empty()) fail(ErrorCode::internal, "an instruction for CUDA reached the SPIR-V printer");
  const Reg result = it.results[0];
  switch (it.kind) {
    case Kind::constant: return set(result, module_.constant(dtype(result), it.immediate));
    case Kind::compute: return set(result, compute(it));
    case Kind::pack: return set(result, pack(it));
    case Kind::unpack: return set(result, unpack(it));
    case Kind::join: return set(result, module_.value(Op::OpBitcast, dtype(result), {compose(it.arguments)}));
    case Kind::split: {
      const Id words = module_.value(Op::OpBitcast, module_.words(2), {argument(0)});
      return set(result, module_.value(Op::OpCompositeExtract, uint32, {words, it.immediate}));
    }
    case Kind::variable:
      set(result, module_.variable(spv::StorageClass::Function, module_.type(dtype(result))));
      return assign(result, argument(0));
    case Kind::read: return set(result, read(it.arguments[0]));
    // The driver regroups nothing, and `contract` does not look through a fence.
    case Kind::fence: return set(result, argument(0));
    default: fail(ErrorCode::internal, "an instruction for CUDA reached the SPIR-V printer");
  }
}

Id Registers::call(const Function& function, Operands arguments) {
  arguments.insert(arguments.begin(), context_.define(function));
  return module_.value(Op::OpFunctionCall, function.program.dtype(function.result), arguments);
}

Id Registers::compute(const Instruction& it) {
  Operands x;
  for (const Reg argument : it.arguments) x.emplace_back(ids_[argument.id]);
  if (const Function* function = guarded_ ? function_for(it, program_, constant(it.arguments.back())) : nullptr) {
    return call(*function, x);
  }
  const Id first = ids_[it.arguments[0].id];
  const Dtype from = dtype(it.arguments.back());
  const Dtype to = dtype(it.results[0]);
  switch (it.opcode) {
    case Opcode::select: return module_.value(Op::OpSelect, to, x);
    case Opcode::cast: return cast(first, from, to);
    case Opcode::bitcast: return is_floating(from) == is_floating(to) ? first : module_.value(Op::OpBitcast, to, x);
    default: break;
  }
  if (from == bool_) return module_.value(logical_operation(it.opcode), bool_, x);
  if (is_unsigned_integer(from) && it.opcode == Opcode::abs) return first;
  return is_floating(from) ? compute_floats(it, from, x) : compute_integers(it.opcode, from, x);
}

// Left to themselves, drivers regroup (x - a) - b as x - (a + b), and x / a / a as x / (a * a).
Id Registers::as_written(Op op, Dtype dtype, const Operands& operands) {
  const Id result = module_.value(op, dtype, operands);
  module_.decorate(result, spv::Decoration::NoContraction);
  return result;
}

// That also keeps them from fusing a multiplication with an addition, so it is done here.
std::optional<Id> Registers::contract(const Instruction& sum, Dtype dtype) {
  for (const int place : {1, 0}) {
    const Reg reg = sum.arguments[place];
    const Instruction& product = *definitions_[reg.id];
    if (product.kind != Kind::compute || product.opcode != Opcode::multiply || uses_[reg.id] > 1) continue;
    Operands x = {ids_[product.arguments[0].id], ids_[product.arguments[1].id], ids_[sum.arguments[1 - place].id]};
    Operand& subtracted = x[place == 1 ? 0 : 2];
    if (sum.opcode == Opcode::subtract) subtracted = module_.value(Op::OpFNegate, dtype, {subtracted});
    const Id result = module_.standard(float_function(Opcode::fma), module_.type(dtype), x);
    module_.decorate(result, spv::Decoration::NoContraction);
    return result;
  }
  return std::nullopt;
}

// NaN wins, which no instruction offers. A chain of them, as in a reduction, looks for NaNs on the side, and the driver
// drops all choices but the last.
Id Registers::extreme(const Instruction& it, Dtype dtype) {
  const auto operand = [&](int place) {
    const Reg reg = it.arguments[place];
    const auto found = extremes_.find(reg);
    if (found != extremes_.end()) return found->second;
    // NVIDIA's driver takes two instructions for each `OpIsNan`, and one for two of these.
    return Extreme{ids_[reg.id], module_.value(Op::OpFUnordNotEqual, bool_, {ids_[reg.id], ids_[reg.id]})};
  };
  const Extreme a = operand(0), b = operand(1);
  const Extreme both{module_.standard(float_function(it.opcode), module_.type(dtype), {a.number, b.number}),
                     module_.value(Op::OpLogicalOr, bool_, {a.is_nan, b.is_nan})};
  extremes_[it.results[0]] = both;
  const Id nan = module_.constant(dtype, to_bits(std::numeric_limits<double>::quiet_NaN(), dtype));
  return module_.value(Op::OpSelect, dtype, {both.is_nan, nan, both.number});
}

// NVIDIA's driver cancels a rounding against the widening that follows it, whatever it is told.
Id Registers::hide(Id word) { return module_.value(Op::OpBitwiseXor, uint32, {word, zero_}); }

Id Registers::compute_floats(const Instruction& it, Dtype dtype, const Operands& x) {
  switch (it.opcode) {
    case Opcode::add:
    case Opcode::subtract:
      if (const std::optional<Id> fused = contract(it, dtype)) return *fused;
      return as_written(it.opcode == Opcode::add ? Op::OpFAdd : Op::OpFSub, dtype, x);
    case Opcode::multiply: return as_written(Op::OpFMul, dtype, x);
    case Opcode::divide: return as_written(Op::OpFDiv, dtype, x);
    case Opcode::negate: return module_.value(Op::OpFNegate, dtype, x);
    case Opcode::is_nan: return module_.value(Op::OpIsNan, bool_, x);
    case Opcode::equal: return module_.value(Op::OpFOrdEqual, bool_, x);
    case Opcode::not_equal: return module_.value(Op::OpFUnordNotEqual, bool_, x);
    case Opcode::less: return module_.value(Op::OpFOrdLessThan, bool_, x);
    case Opcode::less_equal: return module_.value(Op::OpFOrdLessThanEqual, bool_, x);
    case Opcode::minimum:
    case Opcode::maximum:
      if (guarded_) return extreme(it, dtype);
      break;
    default: break;
  }
  return module_.standard(float_function(it.opcode), module_.type(dtype), x);
}

Id Registers::compute_integers(Opcode opcode, Dtype dtype, const Operands& x) {
  const bool has_sign = is_signed_integer(dtype);
  const auto standard = [&](const Operand& function) { return module_.standard(function, module_.type(dtype), x); };
  switch (opcode) {
    case Opcode::abs: return standard({GLSLstd450SAbs, "SAbs"});
    case Opcode::minimum: return has_sign ? standard({GLSLstd450SMin, "SMin"}) : standard({GLSLstd450UMin, "UMin"});
    case Opcode::maximum: return has_sign ? standard({GLSLstd450SMax, "SMax"}) : standard({GLSLstd450UMax, "UMax"});
    default: break;
  }
  if (opcode == Opcode::remainder && has_sign) {
    // Vulkan leaves `OpSRem` undefined for negative operands.
    const Id multiple = module_.value(Op::OpIMul, dtype, {module_.value(Op::OpSDiv, dtype, x), x[1]});
    return module_.value(Op::OpISub, dtype, {x[0], multiple});
  }
  return module_.value(integer_operation(opcode, has_sign), ir::is_comparison(opcode) ? bool_ : dtype, x);
}

Id Registers::cast(Id value, Dtype from, Dtype to) {
  if (from == bool_) {
    return module_.value(Op::OpSelect, to, {value, module_.constant(to, to_bits(1, to)), module_.constant(to, 0)});
  }
  if (to == bool_) {
    return module_.value(is_floating(from) ? Op::OpFUnordNotEqual : Op::OpINotEqual, to,
                         {value, module_.constant(from, 0)});
  }
  const auto convert = [&](Op op) { return module_.value(op, to, {value}); };
  if (from == float64 && to == float32) {
    return module_.value(Op::OpBitcast, to, {hide(module_.value(Op::OpBitcast, uint32, {convert(Op::OpFConvert)}))});
  }
  if (is_floating(from) && is_floating(to)) return convert(Op::OpFConvert);
  if (is_floating(from)) return convert(is_signed_integer(to) ? Op::OpConvertFToS : Op::OpConvertFToU);
  if (is_floating(to)) return convert(is_signed_integer(from) ? Op::OpConvertSToF : Op::OpConvertUToF);
  if (itemsize(from) == itemsize(to)) return value;
  return convert(is_signed_integer(from) ? Op::OpSConvert : Op::OpUConvert);
}

// Numbers that came out of words need no rounding.
std::optional<Id> Registers::repack(const Instruction& it) {
  const auto is_unpacked = [&](Reg reg) {
    return definitions_[reg.id]->kind == Kind::unpack && definitions_[reg.id]->format == it.format;
  };
  if (!std::ranges::all_of(it.arguments, is_unpacked)) return std::nullopt;
  const auto place = [&](int half) {
    const Instruction& source = *definitions_[it.arguments[half].id];
    const Id word = ids_[source.arguments[0].id];
    if (source.immediate == half)
      return module_.value(Op::OpBitwiseAnd, uint32, {word, module_.word(0xffffU << 16 * half)});
    return module_.value(half == 0 ? Op::OpShiftRightLogical : Op::OpShiftLeftLogical, uint32,
                         {word, module_.word(16)});
  };
  return module_.value(Op::OpBitwiseOr, uint32, {place(0), place(1)});
}

Id Registers::pack(const Instruction& it) {
  if (const std::optional<Id> word = repack(it)) return *word;
  const Id low = ids_[it.arguments[0].id], high = ids_[it.arguments[1].id];
  if (it.format == float16 && context_.target.converts_half) {
    const auto pair_of = [&](Dtype dtype) { return module_.declare(Op::OpTypeVector, {module_.type(dtype), 2}); };
    const Id wide = module_.value(Op::OpCompositeConstruct, pair_of(float32), {low, high});
    const Id word = module_.value(Op::OpBitcast, uint32, {module_.value(Op::OpFConvert, pair_of(float16), {wide})});
    return is_computed_with_[it.results[0].id] ? hide(word) : word;
  }
  const Id first = call(rounding_to(it.format), {low});
  if (constant(it.arguments[1]) == 0) return first;
  const Id second =
      module_.value(Op::OpShiftLeftLogical, uint32, {call(rounding_to(it.format), {high}), module_.word(16)});
  return module_.value(Op::OpBitwiseOr, uint32, {first, second});
}

Id Registers::unpack(const Instruction& it) {
  const Id word = ids_[it.arguments[0].id];
  if (it.format == bfloat16) {
    const Id bits = it.immediate == 0 ? module_.value(Op::OpShiftLeftLogical, uint32, {word, module_.word(16)})
                                      : module_.value(Op::OpBitwiseAnd, uint32, {word, module_.word(0xffff0000)});
    return module_.value(Op::OpBitcast, float32, {bits});
  }
  const bool converts = context_.target.converts_half;
  if (it.opcode == Opcode::bitcast && !(converts && context_.dialect.keeps_subnormal_halves)) {
    const Id low = it.immediate == 0 ? word : module_.value(Op::OpShiftRightLogical, uint32, {word, module_.word(16)});
    return call(widening_of_float16(), {low});
  }
  const Dtype dtype = converts ? float16 : float32;
  const Id type = module_.declare(Op::OpTypeVector, {module_.type(dtype), 2});
  const Id pair = converts ? module_.value(Op::OpBitcast, type, {word})
                           : module_.standard({GLSLstd450UnpackHalf2x16, "UnpackHalf2x16"}, type, {word});
  const Id half = module_.value(Op::OpCompositeExtract, dtype, {pair, it.immediate});
  return converts ? as_written(Op::OpFConvert, float32, {half}) : half;
}

}  // namespace tegula::codegen::spirv
