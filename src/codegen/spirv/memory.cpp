#include "codegen/spirv/memory.h"

#include <cstddef>

#include "codegen/codegen.h"
#include "core/extent.h"
#include "core/text.h"

namespace tegula::codegen::spirv {
namespace {

using ir::Atomic;
using spv::Capability;
using spv::Scope;
using spv::StorageClass;
using Access = spv::MemoryAccessMask;
using Semantics = spv::MemorySemanticsMask;

constexpr int vector_bytes = 16;

std::uint32_t word_of(auto mask) { return static_cast<std::uint32_t>(mask); }

/// Of a value of 1, 2, 4, 8 or 16 bytes in memory.
Id access_type(Module& module, int bytes) {
  return bytes < 4 ? module.type(bytes == 1 ? uint8 : uint16) : module.words(bytes / 4);
}

Id widen(Module& module, Id loaded, int bytes) {
  return bytes < 4 ? module.value(Op::OpUConvert, uint32, {loaded}) : loaded;
}

Id narrow(Module& module, Id words, int bytes) {
  return bytes < 4 ? module.value(Op::OpUConvert, access_type(module, bytes), {words}) : words;
}

Id global_access_type(Module& module, int bytes) {
  if (bytes < 4)
    module.require(bytes == 1 ? Capability::StorageBuffer8BitAccess : Capability::StorageBuffer16BitAccess);
  return access_type(module, bytes);
}

Id shared_access_type(Module& module, int bytes) {
  if (bytes == 1) module.require(Capability::WorkgroupMemoryExplicitLayout8BitAccessKHR);
  if (bytes == 2) module.require(Capability::WorkgroupMemoryExplicitLayout16BitAccessKHR);
  return access_type(module, bytes);
}

/// Also declares what the operation needs.
Op atomic_operation(Module& module, Atomic::Kind kind, Dtype dtype) {
  if (itemsize(dtype) == 8) module.require(Capability::Int64Atomics);
  if (kind == Atomic::add && is_floating(dtype)) {
    module.require(Capability::AtomicFloat32AddEXT, "SPV_EXT_shader_atomic_float_add");
    return Op::OpAtomicFAddEXT;
  }
  switch (kind) {
    case Atomic::load: return Op::OpAtomicLoad;
    case Atomic::store: return Op::OpAtomicStore;
    case Atomic::exchange: return Op::OpAtomicExchange;
    case Atomic::cas: return Op::OpAtomicCompareExchange;
    case Atomic::add: return Op::OpAtomicIAdd;
    case Atomic::min: return is_signed_integer(dtype) ? Op::OpAtomicSMin : Op::OpAtomicUMin;
    case Atomic::max: return is_signed_integer(dtype) ? Op::OpAtomicSMax : Op::OpAtomicUMax;
    case Atomic::bit_and: return Op::OpAtomicAnd;
    case Atomic::bit_or: return Op::OpAtomicOr;
    default: return Op::OpAtomicXor;
  }
}

}  // namespace

Arguments::Arguments(Module& module, std::size_t buffers, const std::vector<Dtype>& scalars)
    : module_(module), buffers_(buffers) {
  const Id word = module.type(uint32), address = module.type(uint64);
  constexpr std::int64_t grid = offsetof(SpirvLaunch, grid);
  std::vector<std::pair<Id, std::int64_t>> members = {{address, offsetof(SpirvLaunch, report)},
                                                      {address, offsetof(SpirvLaunch, counters)},
                                                      {word, grid},
                                                      {word, grid + 4},
                                                      {word, grid + 8},
                                                      {word, offsetof(SpirvLaunch, first_check)}};
  for (std::size_t i = 0; i < buffers + scalars.size(); ++i) {
    members.emplace_back(i < buffers || itemsize(scalars[i - buffers]) == 8 ? address : word,
                         sizeof(SpirvLaunch) + 8 * i);
  }
  uniforms_ = module.variable(StorageClass::Uniform, module.block(members));
  module.decorate(uniforms_, spv::Decoration::DescriptorSet, {0});
  module.decorate(uniforms_, spv::Decoration::Binding, {0});
  blocks_ = module.variable(StorageClass::PushConstant, module.block({{word, offsetof(SpirvBlocks, first)},
                                                                      {word, offsetof(SpirvBlocks, end)},
                                                                      {word, offsetof(SpirvBlocks, zero)}}));
}

Id Arguments::counter(int index) const {
  return global_pointer(module_, module_.type(uint32), member(1, uint64), std::int64_t{4} * index);
}

Id Arguments::member(std::size_t index, Dtype dtype) const {
  const Id type = module_.type(dtype);
  return module_.value(Op::OpLoad, type,
                       {module_.element(StorageClass::Uniform, type, {uniforms_, module_.word(index)})});
}

Id Arguments::pushed(int index) const {
  const Id type = module_.type(uint32);
  return module_.value(Op::OpLoad, type,
                       {module_.element(StorageClass::PushConstant, type, {blocks_, module_.word(index)})});
}

Id global_pointer(Module& module, Id type, Id address, std::int64_t offset) {
  if (offset != 0) address = module.value(Op::OpIAdd, uint64, {address, module.constant(uint64, offset)});
  return module.value(Op::OpConvertUToPtr, module.pointer(StorageClass::PhysicalStorageBuffer, type), {address});
}

Operands aligned(Operands operands, int bytes, bool shared) {
  operands.push_back(shared ? Operand(word_of(Access::Aligned | Access::NonPrivatePointer), "Aligned|NonPrivatePointer")
                            : Operand(word_of(Access::Aligned), "Aligned"));
  operands.emplace_back(bytes);
  return operands;
}

GlobalMemory::GlobalMemory(Module& module, const Program& program, const Arguments& arguments, Registers& registers)
    : module_(module), program_(program), arguments_(arguments), registers_(registers) {
  walk(program.body, [&](const Instruction& it) {
    ordered_among_blocks_ |= it.kind == Kind::atomic_at && it.order != Atomic::relaxed;
    ordered_ |= ordered_among_blocks_ || (it.kind == Kind::barrier && it.immediate == 1);
  });
  origins_.reserve(program.buffers.size());
  while (origins_.size() < program.buffers.size()) origins_.push_back(arguments.origin(origins_.size()));
}

Id GlobalMemory::address(const Instruction& access) {
  const Reg reg = access.arguments[0];
  const Id offset =
      itemsize(registers_.dtype(reg)) == 8 ? registers_[reg] : module_.value(Op::OpSConvert, uint64, {registers_[reg]});
  const Id bytes = module_.value(Op::OpIMul, uint64, {offset, module_.constant(uint64, itemsize(access.format))});
  return module_.value(Op::OpIAdd, uint64, {origins_[access.space], bytes});
}

void GlobalMemory::load(const Instruction& it) {
  const Id type = global_access_type(module_, it.bytes);
  const std::int64_t offset = it.immediate * itemsize(it.format);
  Id pointer;
  if (program_.buffers[it.space].writable) {
    pointer = global_pointer(module_, type, address(it), offset);
  } else {
    // Only a member of a block can be called read-only, which opens more caches to it.
    Id& block = read_only_blocks_[type];
    if (!block) block = module_.block({{type, 0}}, true);
    pointer = module_.element(StorageClass::PhysicalStorageBuffer, type,
                              {global_pointer(module_, block, address(it), offset), module_.word(0)});
  }
  const auto move = [&] { return module_.value(Op::OpLoad, type, aligned({pointer}, it.bytes, is_shared(it.space))); };
  const Reg guard = it.arguments[1];
  const Id loaded = registers_.constant(guard) == 1 ? move() : module_.zero_unless(registers_[guard], type, move);
  registers_.decompose(widen(module_, loaded, it.bytes), it.results);
}

void GlobalMemory::store(const Instruction& it) {
  const Id start = address(it);
  // A driver may store a vector's words one by one, and two stores that race would then mix.
  const bool by_elements = it.contended && itemsize(it.format) == 8;
  const int bytes = by_elements ? 8 : it.bytes;
  const Id type = by_elements ? module_.type(uint64) : global_access_type(module_, bytes);
  const auto move = [&] {
    for (int done = 0; done < it.bytes; done += bytes) {
      const Id words = registers_.compose(std::span(it.arguments).subspan(2 + done / 4, std::max(bytes / 4, 1)));
      const Id value = by_elements ? module_.value(Op::OpBitcast, type, {words}) : narrow(module_, words, bytes);
      const Id pointer = global_pointer(module_, type, start, it.immediate * itemsize(it.format) + done);
      module_.statement(Op::OpStore, aligned({pointer, value}, bytes, is_shared(it.space)));
    }
  };
  const Reg guard = it.arguments[1];
  registers_.constant(guard) == 1 ? move() : module_.if_(registers_[guard], move);
}

Id GlobalMemory::semantics(Atomic atomic) {
  Semantics mask = Semantics::MaskNone;
  if (atomic.acquires()) mask = Semantics::UniformMemory | Semantics::MakeVisible;
  if (atomic.releases()) mask = mask | Semantics::UniformMemory | Semantics::MakeAvailable;
  if (atomic.acquires() && atomic.releases()) return module_.word(word_of(mask | Semantics::AcquireRelease));
  if (atomic.acquires()) return module_.word(word_of(mask | Semantics::Acquire));
  return module_.word(word_of(atomic.releases() ? mask | Semantics::Release : mask));
}

Id GlobalMemory::perform(Atomic atomic, Dtype dtype, Id pointer, Id value, Id expected) {
  const Op op = atomic_operation(module_, atomic.kind, dtype);
  Operands operands = {pointer, module_.word(Scope::QueueFamily), semantics(atomic)};
  if (atomic.kind == Atomic::cas) operands.emplace_back(semantics({Atomic::load, atomic.order}));
  if (value) operands.emplace_back(value);
  if (expected) operands.emplace_back(expected);
  if (atomic.kind != Atomic::store) return module_.value(op, dtype, operands);
  module_.statement(op, operands);
  return {};
}

// Atomics take whole words, so a swap is repeated for as long as only the other half of the word is in its way.
Id GlobalMemory::perform_on_half(Atomic atomic, Id address, Id value, Id expected) {
  const auto apply = [&](Op op, Id a, Id b) { return module_.value(op, uint32, {a, b}); };
  const Id whole = module_.value(Op::OpBitwiseAnd, uint64, {address, module_.constant(uint64, ~std::uint64_t{3})});
  const Id pointer = global_pointer(module_, module_.type(uint32), whole);
  const Id odd = apply(Op::OpBitwiseAnd, module_.value(Op::OpUConvert, uint32, {address}), module_.word(2));
  const Id shift = apply(Op::OpIMul, odd, module_.word(8)), width = module_.word(16);
  const auto half_of = [&](Id word) { return module_.value(Op::OpBitFieldUExtract, uint32, {word, shift, width}); };
  const auto with = [&](Id word, Id half) {
    return module_.value(Op::OpBitFieldInsert, uint32, {word, half, shift, width});
  };
  if (atomic.kind == Atomic::load) return half_of(perform(atomic, uint32, pointer));

  const Id seen = module_.variable(StorageClass::Function, module_.type(uint32));
  module_.statement(Op::OpStore, {seen, perform({Atomic::load}, uint32, pointer)});
  module_.loop([&] {
    const Id word = module_.value(Op::OpLoad, uint32, {seen});
    const Id guess = expected ? with(word, expected) : word;
    const Id found = perform({Atomic::cas, atomic.order}, uint32, pointer, with(word, value), guess);
    module_.statement(Op::OpStore, {seen, found});
    module_.break_unless(module_.value(Op::OpINotEqual, bool_, {found, guess}));
    if (expected) module_.break_unless(module_.value(Op::OpIEqual, bool_, {half_of(found), expected}));
  });
  return half_of(module_.value(Op::OpLoad, uint32, {seen}));
}

void GlobalMemory::atomic(const Instruction& it) {
  const Atomic atomic{it.atomic, it.order};
  // Vulkan has no sequential consistency. Changes of one word are in one order, though, and each synchronises with the
  // last, so a change before every such atomic is a fence that gives it.
  if (atomic.order == Atomic::seq_cst)
    perform({Atomic::add, Atomic::acq_rel}, uint32, arguments_.counter(1), module_.word(0));
  const Id address = registers_[it.arguments[0]];
  const Id value = atomic.kind == Atomic::load ? Id{} : registers_[it.arguments.back()];
  const Id expected = atomic.kind == Atomic::cas ? registers_[it.arguments[1]] : Id{};
  Id previous;
  if (it.bytes == 2) {
    previous = perform_on_half(atomic, address, value, expected);
  } else if (atomic.kind == Atomic::add && is_floating(it.format)) {
    const Id pointer = global_pointer(module_, module_.type(float32), address);
    const Id sum = perform(atomic, float32, pointer, module_.value(Op::OpBitcast, float32, {value}));
    previous = module_.value(Op::OpBitcast, uint32, {sum});
  } else {
    const Dtype dtype = is_integer(it.format) ? it.format : it.bytes == 8 ? uint64 : uint32;
    previous = perform(atomic, dtype, global_pointer(module_, module_.type(dtype), address), value, expected);
  }
  if (!it.results.empty()) registers_.set(it.results[0], previous);
}

void GlobalMemory::raise(const Instruction& it) {
  const Id word = module_.type(uint32), report = arguments_.report(), blank = module_.word(0);
  const Id code = module_.value(Op::OpIAdd, uint32, {arguments_.first_check(), module_.word(it.immediate)});
  const Id earlier = perform({Atomic::cas}, uint32, global_pointer(module_, word, report), code, blank);
  module_.if_(module_.value(Op::OpIEqual, bool_, {earlier, blank}), [&] {
    for (std::int64_t offset = offsetof(CheckReport, words); const Reg argument : it.arguments) {
      module_.statement(Op::OpStore, aligned({global_pointer(module_, word, report, offset), registers_[argument]}, 4));
      offset += 4;
    }
  });
}

// One thread's release need not pass on what another has made available only to the block, hence the wider scope.
void GlobalMemory::barrier(bool orders_global) {
  Semantics mask = Semantics::AcquireRelease | Semantics::WorkgroupMemory;
  if (orders_global) mask = mask | Semantics::UniformMemory | Semantics::MakeAvailable | Semantics::MakeVisible;
  const Scope scope = orders_global && ordered_among_blocks_ ? Scope::QueueFamily : Scope::Workgroup;
  module_.statement(Op::OpControlBarrier,
                    {module_.word(Scope::Workgroup), module_.word(scope), module_.word(word_of(mask))});
}

Id GlobalMemory::draw_ticket(Id count) {
  const Id counter = arguments_.counter(0), one = module_.word(1);
  const Id ticket = perform({Atomic::add}, uint32, counter, one);
  const Id is_last = module_.value(Op::OpIEqual, bool_, {module_.value(Op::OpIAdd, uint32, {ticket, one}), count});
  module_.if_(is_last, [&] { perform({Atomic::store}, uint32, counter, module_.word(0)); });
  return ticket;
}

SharedMemory::SharedMemory(const Context& context, const Program& program, Registers& registers,
                           std::int64_t spare_bytes)
    : module_(context.module),
      registers_(registers),
      typed_(context.target.typed_shared_memory),
      spare_start_(round_up(program.shared_bytes[vectors], vector_bytes)),
      bytes_{spare_start_ + spare_bytes, program.shared_bytes[words]} {}

Id SharedMemory::array(int space, Id type, int bytes) {
  Id& variable = arrays_[type];
  if (variable) return variable;
  const Id elements = module_.declare(Op::OpTypeArray, {type, module_.word(ceil_div(bytes_[space], bytes))});
  if (typed_) return variable = module_.variable(StorageClass::Workgroup, elements);
  module_.require(Capability::WorkgroupMemoryExplicitLayoutKHR, "SPV_KHR_workgroup_memory_explicit_layout");
  module_.decorate(elements, spv::Decoration::ArrayStride, {bytes});
  variable = module_.variable(StorageClass::Workgroup, module_.block({{elements, 0}}));
  module_.decorate(variable, spv::Decoration::Aliased);
  return variable;
}

Id SharedMemory::pointer(const Place& place, Id type, int bytes) {
  const auto apply = [&](Op op, Id value, std::int64_t constant) {
    return constant == 0 ? value : module_.value(op, uint32, {value, module_.word(constant)});
  };
  // The constant stays outside, where it can become part of the instruction.
  const auto index = [&](int size) {
    const Id own = apply(Op::OpIAdd, place.address, place.offset % size);
    // NVIDIA's driver would turn the shift and the scaling that follows it into a mask, after adding the constant.
    const Id first = registers_.hide(apply(Op::OpShiftRightLogical, own, exact_log2(size)));
    return apply(Op::OpIAdd, first, place.offset / size);
  };
  const auto at = [&](const Operands& path) { return module_.element(StorageClass::Workgroup, type, path); };
  if (!typed_) return at({array(vectors, type, bytes), module_.word(0), index(bytes)});
  if (place.space == words || bytes == vector_bytes) return at({array(place.space, type, bytes), index(bytes)});
  return at(
      {array(vectors, module_.words(4), vector_bytes), index(vector_bytes), apply(Op::OpBitwiseAnd, index(4), 3)});
}

Operands SharedMemory::visible(Operands operands) {
  operands.emplace_back(word_of(Access::MakePointerVisible | Access::NonPrivatePointer),
                        "MakePointerVisible|NonPrivatePointer");
  operands.emplace_back(module_.word(Scope::Workgroup));
  return operands;
}

Operands SharedMemory::available(Operands operands) {
  operands.emplace_back(word_of(Access::MakePointerAvailable | Access::NonPrivatePointer),
                        "MakePointerAvailable|NonPrivatePointer");
  operands.emplace_back(module_.word(Scope::Workgroup));
  return operands;
}

Id SharedMemory::load(Id type, Id pointer) { return module_.value(Op::OpLoad, type, visible({pointer})); }

void SharedMemory::store(Id pointer, Id value) { module_.statement(Op::OpStore, available({pointer, value})); }

SharedMemory::Place SharedMemory::place_of(const Instruction& it, int word) const {
  return {registers_[it.arguments[0]], it.immediate + std::int64_t{4} * word, it.space};
}

bool SharedMemory::moves_by_words(const Instruction& it) const {
  return typed_ && (it.space == words || it.bytes < vector_bytes);
}

void SharedMemory::load(const Instruction& it) {
  const int bytes = moves_by_words(it) ? 4 : it.bytes;
  const int count = std::max(bytes / 4, 1);
  const Id type = shared_access_type(module_, bytes);
  for (int word = 0; word < std::ssize(it.results); word += count) {
    const Id loaded = load(type, pointer(place_of(it, word), type, bytes));
    registers_.decompose(widen(module_, loaded, bytes), std::span(it.results).subspan(word, count));
  }
}

void SharedMemory::store(const Instruction& it) {
  const int bytes = moves_by_words(it) ? 4 : it.bytes;
  const int count = std::max(bytes / 4, 1);
  const Id type = shared_access_type(module_, bytes);
  for (int word = 0; word + 1 < std::ssize(it.arguments); word += count) {
    const Id value = narrow(module_, registers_.compose(std::span(it.arguments).subspan(1 + word, count)), bytes);
    store(pointer(place_of(it, word), type, bytes), value);
  }
}

void SharedMemory::atomic(const Instruction& it) {
  const Dtype dtype = registers_.dtype(it.results[0]);
  const Id relaxed = module_.word(0);
  Operands operands = {pointer(place_of(it), module_.type(dtype), itemsize(dtype)), module_.word(Scope::Workgroup),
                       relaxed};
  if (it.atomic == Atomic::cas) operands.emplace_back(relaxed);
  for (const Reg argument : std::span(it.arguments).subspan(1)) operands.emplace_back(registers_[argument]);
  registers_.set(it.results[0], module_.value(atomic_operation(module_, it.atomic, dtype), dtype, operands));
}

}  // namespace tegula::codegen::spirv
