#define SPV_ENABLE_UTILITY_CODE  // The names of enumerants.
#include "codegen/spirv/module.h"

#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>

#include "core/text.h"

namespace tegula::codegen::spirv {
namespace {

using spv::Capability;
using spv::Decoration;
using spv::StorageClass;

constexpr std::uint32_t version = 0x00010600;  // 1.6, as Vulkan 1.3 takes.

std::uint32_t word_of(auto enumerant) { return static_cast<std::uint32_t>(enumerant); }

const Operand no_control(0, "None");

/// Assembly has no digits for infinities and NaNs, but takes any word after a `!`.
template <class Float>
std::string float_text(Float value, std::uint64_t bits) {
  if (!std::isnormal(value) && bits != 0) {
    return sizeof value == 4 ? str('!', bits) : str('!', word_of(bits), " !", bits >> 32);
  }
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr};
}

}  // namespace

Operand::Operand(spv::BuiltIn value) : Operand(word_of(value), spv::BuiltInToString(value)) {}
Operand::Operand(Capability value) : Operand(word_of(value), spv::CapabilityToString(value)) {}
Operand::Operand(Decoration value) : Operand(word_of(value), spv::DecorationToString(value)) {}
Operand::Operand(spv::ExecutionMode value) : Operand(word_of(value), spv::ExecutionModeToString(value)) {}
Operand::Operand(StorageClass value) : Operand(word_of(value), spv::StorageClassToString(value)) {}

Operand Operand::literal(Dtype dtype, std::uint64_t bits) {
  Operand operand(bits);
  if (dtype == float32) operand.kind_ = Kind::single;
  if (itemsize(dtype) == 8) {
    operand.kind_ = dtype == float64 ? Kind::twofold : Kind::two_words;
    operand.value_ = bits;
  }
  return operand;
}

void Operand::encode(std::vector<std::uint32_t>& words) const {
  if (kind_ == Kind::string) {
    const std::size_t start = words.size(), length = std::strlen(text_);
    words.resize(start + length / 4 + 1);
    std::memcpy(&words[start], text_, length);
    return;
  }
  words.push_back(word_of(value_));
  if (kind_ == Kind::two_words || kind_ == Kind::twofold) words.push_back(word_of(value_ >> 32));
}

std::string Operand::text() const {
  switch (kind_) {
    case Kind::id: return str('%', value_);
    case Kind::single: return float_text(std::bit_cast<float>(word_of(value_)), value_);
    case Kind::twofold: return float_text(std::bit_cast<double>(value_), value_);
    case Kind::name: return text_;
    case Kind::string: return str('"', text_, '"');
    default: return str(value_);
  }
}

void Module::Section::append(const Section& other) {
  words.insert(words.end(), other.words.begin(), other.words.end());
  text += other.text;
}

Module::Module(bool keeps_text) : keeps_text_(keeps_text), standard_(fresh()), main_(fresh()) {
  require(Capability::Shader);
  require(Capability::VulkanMemoryModel);
  require(Capability::PhysicalStorageBufferAddresses);
}

void Module::write(Section& section, Op op, Id type, Id result, const Operands& operands) const {
  std::vector<std::uint32_t>& words = section.words;
  const std::size_t start = words.size();
  words.push_back(word_of(op));
  if (type) words.push_back(type.number);
  if (result) words.push_back(result.number);
  for (const Operand& operand : operands) operand.encode(words);
  words[start] |= word_of(words.size() - start) << spv::WordCountShift;
  if (!keeps_text_) return;
  if (result) section.text += str('%', result.number, " = ");
  section.text += spv::OpToString(op);
  if (type) section.text += str(" %", type.number);
  for (const Operand& operand : operands) section.text += ' ' + operand.text();
  section.text += '\n';
}

Id Module::write_once(Section& section, Op op, Id type, bool has_result, const Operands& operands) {
  std::vector<std::uint32_t> key = {word_of(op), type.number};
  for (const Operand& operand : operands) operand.encode(key);
  const auto [entry, is_new] = written_.try_emplace(std::move(key));
  if (is_new) write(section, op, type, entry->second = has_result ? fresh() : Id{}, operands);
  return entry->second;
}

void Module::require(Capability capability, const char* extension) {
  write_once(capabilities_, Op::OpCapability, {}, false, {capability});
  if (extension != nullptr) write_once(extensions_, Op::OpExtension, {}, false, {extension});
}

void Module::set_mode(spv::ExecutionMode mode, Operands operands) {
  operands.insert(operands.begin(), {main_, mode});
  write_once(modes_, Op::OpExecutionMode, {}, false, operands);
}

void Module::decorate(Id target, Decoration decoration, Operands operands) {
  operands.insert(operands.begin(), {target, decoration});
  write_once(decorations_, Op::OpDecorate, {}, false, operands);
}

void Module::name(Id target, const std::string& name) { write(names_, Op::OpName, {}, {}, {target, name.c_str()}); }

Id Module::type(Dtype dtype) {
  if (const auto found = types_.find(dtype); found != types_.end()) return found->second;
  const int width = 8 * itemsize(dtype);
  if (dtype == bool_) return types_[dtype] = declare(Op::OpTypeBool, {});
  if (dtype == bfloat16) {
    require(Capability::BFloat16TypeKHR, "SPV_KHR_bfloat16");
    return types_[dtype] = declare(Op::OpTypeFloat, {width, {word_of(spv::FPEncoding::BFloat16KHR), "BFloat16KHR"}});
  }
  if (is_floating(dtype)) {
    if (width != 32) require(width == 16 ? Capability::Float16 : Capability::Float64);
    return types_[dtype] = declare(Op::OpTypeFloat, {width});
  }
  if (width != 32) require(width == 8 ? Capability::Int8 : width == 16 ? Capability::Int16 : Capability::Int64);
  return types_[dtype] = declare(Op::OpTypeInt, {width, 0});
}

Id Module::words(int count) { return count == 1 ? type(uint32) : declare(Op::OpTypeVector, {type(uint32), count}); }

Id Module::pointer(StorageClass storage, Id pointee) { return declare(Op::OpTypePointer, {storage, pointee}); }

Id Module::declare(Op op, const Operands& operands, Id type) {
  return write_once(declarations_, op, type, true, operands);
}

Id Module::block(const std::vector<std::pair<Id, std::int64_t>>& members_and_offsets, bool read_only) {
  const Id result = fresh();
  Operands members;
  for (const auto& [member, offset] : members_and_offsets) {
    const std::size_t index = members.size();
    write(decorations_, Op::OpMemberDecorate, {}, {}, {result, index, Decoration::Offset, offset});
    if (read_only) write(decorations_, Op::OpMemberDecorate, {}, {}, {result, index, Decoration::NonWritable});
    members.emplace_back(member);
  }
  write(declarations_, Op::OpTypeStruct, {}, result, members);
  decorate(result, Decoration::Block);
  return result;
}

Id Module::constant(Dtype dtype, std::uint64_t bits) {
  if (dtype == bool_) return declare(bits != 0 ? Op::OpConstantTrue : Op::OpConstantFalse, {}, type(dtype));
  return declare(Op::OpConstant, {Operand::literal(dtype, bits)}, type(dtype));
}

Id Module::variable(StorageClass storage, Id type) {
  const Id pointer_type = pointer(storage, type);
  const Id result = fresh();
  const bool is_local = storage == StorageClass::Function;
  write(is_local ? open_.back().variables : declarations_, Op::OpVariable, pointer_type, result, {storage});
  if (!is_local) interface_.emplace_back(result);
  return result;
}

void Module::define(Id id, Id result, const std::vector<Id>& parameters,
                    const std::function<Id(const std::vector<Id>&)>& body) {
  Operands signature(parameters.begin(), parameters.end());
  signature.insert(signature.begin(), result);
  Section head;
  write(head, Op::OpFunction, result, id, {no_control, declare(Op::OpTypeFunction, signature)});
  std::vector<Id> arguments;
  for (const Id parameter : parameters)
    write(head, Op::OpFunctionParameter, parameter, arguments.emplace_back(fresh()), {});
  write(head, Op::OpLabel, {}, open_.emplace_back(OpenFunction{.label = fresh()}).label, {});

  const Id returned = body(arguments);
  returned ? statement(Op::OpReturnValue, {returned}) : statement(Op::OpReturn, {});
  statement(Op::OpFunctionEnd, {});
  for (const Section* section : {&head, &open_.back().variables, &open_.back().body}) functions_.append(*section);
  open_.pop_back();
}

Id Module::function(Id result, const std::vector<Id>& parameters,
                    const std::function<Id(const std::vector<Id>&)>& body) {
  const Id id = fresh();
  define(id, result, parameters, body);
  return id;
}

void Module::main(int threads, const std::function<void()>& body) {
  set_mode(spv::ExecutionMode::LocalSize, {threads, 1, 1});
  define(main_, declare(Op::OpTypeVoid, {}), {}, [&](const std::vector<Id>&) {
    body();
    return Id{};
  });
}

Id Module::value(Op op, Id type, const Operands& operands) {
  const Id result = fresh();
  write(open_.back().body, op, type, result, operands);
  return result;
}

void Module::statement(Op op, const Operands& operands) { write(open_.back().body, op, {}, {}, operands); }

Id Module::standard(const Operand& function, Id type, Operands operands) {
  operands.insert(operands.begin(), {standard_, function});
  return value(Op::OpExtInst, type, operands);
}

Id Module::built_in(spv::BuiltIn which, int component) {
  const Id whole = words(component < 0 ? 1 : 3);
  Id& input = built_ins_[which];
  if (!input) decorate(input = variable(StorageClass::Input, whole), Decoration::BuiltIn, {which});
  const Id loaded = value(Op::OpLoad, whole, {input});
  return component < 0 ? loaded : value(Op::OpCompositeExtract, uint32, {loaded, component});
}

Id Module::element(StorageClass storage, Id type, const Operands& base_and_indices) {
  return value(Op::OpAccessChain, pointer(storage, type), base_and_indices);
}

void Module::start_block(Id label) { write(open_.back().body, Op::OpLabel, {}, open_.back().label = label, {}); }

void Module::if_(Id condition, const std::function<void()>& then, const std::function<void()>& otherwise) {
  const Id first = fresh(), merge = fresh(), second = otherwise ? fresh() : merge;
  statement(Op::OpSelectionMerge, {merge, no_control});
  statement(Op::OpBranchConditional, {condition, first, second});
  const auto branch = [&](Id label, const std::function<void()>& body) {
    start_block(label);
    body();
    statement(Op::OpBranch, {merge});
  };
  branch(first, then);
  if (otherwise) branch(second, otherwise);
  start_block(merge);
}

Id Module::zero_unless(Id condition, Id type, const std::function<Id()>& then) {
  const Id before = open_.back().label;
  Id result, inside;
  if_(condition, [&] {
    result = then();
    inside = open_.back().label;
  });
  return value(Op::OpPhi, type, {result, inside, zero(type), before});
}

void Module::loop(const std::function<void()>& body) {
  const Id header = fresh(), first = fresh(), next = fresh(), merge = fresh();
  const auto go_to = [&](Id target, Id following) {
    statement(Op::OpBranch, {target});
    start_block(following);
  };
  go_to(header, header);
  // Tiles unroll a loop's body already.
  statement(Op::OpLoopMerge, {merge, next, {word_of(spv::LoopControlMask::DontUnroll), "DontUnroll"}});
  go_to(first, first);
  open_.back().merges.push_back(merge);
  body();
  open_.back().merges.pop_back();
  go_to(next, next);
  go_to(header, merge);
}

void Module::break_unless(Id condition) {
  const Id rest = fresh();
  statement(Op::OpBranchConditional, {condition, rest, open_.back().merges.back()});
  start_block(rest);
}

Module::Section Module::assemble() const {
  Section all{{spv::MagicNumber, version, 0, next_id_, 0}};
  all.append(capabilities_);
  all.append(extensions_);
  write(all, Op::OpExtInstImport, {}, standard_, {"GLSL.std.450"});
  write(all, Op::OpMemoryModel, {}, {},
        {{word_of(spv::AddressingModel::PhysicalStorageBuffer64), "PhysicalStorageBuffer64"},
         {word_of(spv::MemoryModel::Vulkan), "Vulkan"}});
  Operands entry = {{word_of(spv::ExecutionModel::GLCompute), "GLCompute"}, main_, "main"};
  entry.insert(entry.end(), interface_.begin(), interface_.end());
  write(all, Op::OpEntryPoint, {}, {}, entry);
  for (const Section* section : {&modes_, &names_, &decorations_, &declarations_, &functions_}) all.append(*section);
  return all;
}

}  // namespace tegula::codegen::spirv
