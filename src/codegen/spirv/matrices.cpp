#include "codegen/spirv/matrices.h"

#include <algorithm>
#include <utility>

namespace tegula::codegen {
namespace spirv {
namespace {

using spv::StorageClass;
using Use = spv::CooperativeMatrixUse;

constexpr std::array uses = {Use::MatrixAKHR, Use::MatrixBKHR, Use::MatrixAccumulatorKHR};

Id order(Module& module, bool by_columns) {
  using Layout = spv::CooperativeMatrixLayout;
  return module.word(static_cast<std::uint32_t>(by_columns ? Layout::ColumnMajorKHR : Layout::RowMajorKHR));
}

Dtype bits_dtype(Dtype dtype) { return itemsize(dtype) == 1 ? uint8 : itemsize(dtype) == 2 ? uint16 : uint32; }

Id to_bits(Module& module, Id element, Dtype dtype) {
  return is_floating(dtype) ? module.value(Op::OpBitcast, bits_dtype(dtype), {element}) : element;
}

/// Drivers also go by the sign of the elements' type, which no other integer here has.
Id element_type(Module& module, Dtype dtype) {
  const Id plain = module.type(dtype);
  return is_signed_integer(dtype) ? module.declare(Op::OpTypeInt, {8 * itemsize(dtype), 1}) : plain;
}

Operand signs_of(const MatrixInstruction& mma) {
  using Signs = spv::CooperativeMatrixOperandsMask;
  constexpr std::array names = {"MatrixCSignedComponentsKHR|MatrixResultSignedComponentsKHR",
                                "MatrixASignedComponentsKHR|MatrixCSignedComponentsKHR|MatrixResultSignedComponentsKHR",
                                "MatrixBSignedComponentsKHR|MatrixCSignedComponentsKHR|MatrixResultSignedComponentsKHR",
                                "MatrixASignedComponentsKHR|MatrixBSignedComponentsKHR|MatrixCSignedComponentsKHR|"
                                "MatrixResultSignedComponentsKHR"};
  const std::uint32_t operands = (is_signed_integer(mma.left) ? 1 : 0) | (is_signed_integer(mma.right) ? 2 : 0);
  return {
      operands | static_cast<std::uint32_t>(Signs::MatrixCSignedComponentsKHR | Signs::MatrixResultSignedComponentsKHR),
      names[operands]};
}

std::int64_t passage_bytes(const Target& target) {
  std::int64_t bytes = 0;
  for (const MatrixInstruction& mma : target.matrix_instructions) bytes = std::max(bytes, opaque_matrix_bytes(mma));
  return bytes;
}

}  // namespace

Matrices::Kind::Kind(const MatrixInstruction& mma, Use use)
    : use(use),
      dtype(use == Use::MatrixAKHR   ? mma.left
            : use == Use::MatrixBKHR ? mma.right
                                     : mma.accumulator),
      rows(use == Use::MatrixBKHR ? mma.k : mma.m),
      columns(use == Use::MatrixAKHR ? mma.k : mma.n),
      layout(use == Use::MatrixAKHR   ? &mma.a
             : use == Use::MatrixBKHR ? &mma.b
                                      : &mma.c) {}

Id Matrices::Kind::type(Module& module) const {
  module.require(spv::Capability::CooperativeMatrixKHR, "SPV_KHR_cooperative_matrix");
  if (dtype == bfloat16) module.require(spv::Capability::BFloat16CooperativeMatrixKHR);
  return module.declare(Op::OpTypeCooperativeMatrixKHR,
                        {element_type(module, dtype), module.word(spv::Scope::Subgroup), module.word(rows),
                         module.word(columns), module.word(static_cast<std::uint32_t>(use))});
}

Matrices::Matrices(const Context& context, Registers& registers, SharedMemory& shared)
    : context_(context), module_(context.module), registers_(registers), shared_(shared) {}

std::int64_t Matrices::spare_bytes(const Context& context, const Program& program) {
  bool multiplies = false;
  walk(program.body, [&](const Instruction& it) { multiplies |= it.kind == codegen::Kind::mma; });
  if (!multiplies || !context.dialect.opaque_matrices) return 0;
  return program.threads / context.target.lanes * passage_bytes(context.target);
}

void Matrices::load(const Instruction& it) {
  const Kind kind(*it.matrix.instruction, uses[it.space]);
  const bool by_columns = it.space == 0 ? it.matrix.a_transposed : !it.matrix.b_transposed;
  const int unit = std::min((by_columns ? kind.rows : kind.columns) * itemsize(kind.dtype), 16);
  const Id pointer = shared_.pointer({registers_[it.arguments[0]], it.immediate}, module_.words(unit / 4), unit);
  loaded_[it.results] =
      module_.value(Op::OpCooperativeMatrixLoadKHR, kind.type(module_),
                    shared_.visible({pointer, order(module_, by_columns), module_.word(it.bytes / unit)}));
}

void Matrices::multiply(const Instruction& it) {
  const MatrixInstruction& mma = *it.matrix.instruction;
  const std::span<const Reg> arguments = it.arguments;
  const std::size_t c_count = mma.c.element_count(), a_count = mma.a.element_count() * itemsize(mma.left) / 4;
  const Id a = operand({mma, Use::MatrixAKHR}, arguments.subspan(c_count, a_count));
  const Id b = operand({mma, Use::MatrixBKHR}, arguments.subspan(c_count + a_count));

  const Kind kind(mma, Use::MatrixAccumulatorKHR);
  const auto [entry, is_new] =
      accumulators_.try_emplace({arguments.begin(), arguments.begin() + std::ptrdiff_t(c_count)}, Accumulator{kind});
  Id& c = entry->second.matrix;
  if (is_new) {
    std::vector<Id> elements;
    for (const Reg variable : entry->first) elements.push_back(registers_.read(variable));
    c = from_elements(kind, elements);
  }
  Operands operands = {a, b, c};
  if (is_integer(mma.accumulator)) operands.push_back(signs_of(mma));
  c = module_.value(Op::OpCooperativeMatrixMulAddKHR, kind.type(module_), operands);
}

void Matrices::settle() {
  assembled_.clear();
  for (const auto& [variables, accumulator] : std::exchange(accumulators_, {})) {
    const std::vector<Id> elements = to_elements(accumulator.kind, accumulator.matrix);
    for (std::size_t i = 0; i < variables.size(); ++i) registers_.assign(variables[i], elements[i]);
  }
}

Id Matrices::operand(const Kind& kind, std::span<const Reg> words) {
  const std::vector key(words.begin(), words.end());
  if (const auto found = loaded_.find(key); found != loaded_.end()) return found->second;
  Id& matrix = assembled_[key];
  if (matrix) return matrix;
  const int count = 4 / itemsize(kind.dtype);
  const Id vector = module_.declare(Op::OpTypeVector, {module_.type(kind.dtype), count});
  std::vector<Id> elements;
  for (const Reg word : words) {
    const Id parts = module_.value(Op::OpBitcast, vector, {registers_[word]});
    for (int i = 0; i < count; ++i) elements.push_back(module_.value(Op::OpCompositeExtract, kind.dtype, {parts, i}));
  }
  return matrix = from_elements(kind, elements);
}

Id Matrices::from_elements(const Kind& kind, const std::vector<Id>& elements) {
  const Id type = kind.type(module_);
  if (context_.dialect.opaque_matrices) {
    std::vector<Id> places;
    const Id whole = passage(kind, places);
    for (std::size_t i = 0; i < elements.size(); ++i)
      shared_.store(places[i], to_bits(module_, elements[i], kind.dtype));
    subgroup_barrier();
    const Id stride = module_.word(kind.columns * itemsize(kind.dtype) / 4);
    return module_.value(Op::OpCooperativeMatrixLoadKHR, type, shared_.visible({whole, order(module_, false), stride}));
  }
  const Id variable = module_.variable(StorageClass::Function, type);
  const Id element = element_type(module_, kind.dtype);
  module_.statement(Op::OpStore, {variable, module_.zero(type)});
  for (std::size_t i = 0; i < elements.size(); ++i) {
    const Id value = is_signed_integer(kind.dtype) ? module_.value(Op::OpBitcast, element, {elements[i]}) : elements[i];
    module_.statement(Op::OpStore,
                      {module_.element(StorageClass::Function, element, {variable, module_.word(i)}), value});
  }
  return module_.value(Op::OpLoad, type, {variable});
}

std::vector<Id> Matrices::to_elements(const Kind& kind, Id matrix) {
  std::vector<Id> elements;
  if (context_.dialect.opaque_matrices) {
    const Id whole = passage(kind, elements);
    module_.statement(Op::OpCooperativeMatrixStoreKHR,
                      shared_.available({whole, matrix, order(module_, false), module_.word(kind.columns)}));
    subgroup_barrier();
    for (Id& element : elements) element = shared_.load(module_.type(uint32), element);
  } else {
    for (int i = 0; i < kind.layout->element_count(); ++i) {
      elements.push_back(module_.value(Op::OpCompositeExtract, element_type(module_, kind.dtype), {matrix, i}));
    }
  }
  if (context_.dialect.opaque_matrices == is_floating(kind.dtype)) {
    for (Id& element : elements) element = module_.value(Op::OpBitcast, kind.dtype, {element});
  }
  return elements;
}

Id Matrices::passage(const Kind& kind, std::vector<Id>& elements) {
  subgroup_barrier();  // After the last matrix that passed.
  const auto apply = [&](Op op, Id value, std::int64_t constant) {
    return module_.value(op, uint32, {value, module_.word(constant)});
  };
  const int size = itemsize(kind.dtype);
  const auto offset = [&](int lane, int element) {
    const auto [row, column] = kind.layout->position(lane, element);
    return (row * kind.columns + column) * size;
  };
  const Id start = apply(Op::OpIMul, module_.built_in(spv::BuiltIn::SubgroupId), passage_bytes(context_.target));
  const Id lane = module_.built_in(spv::BuiltIn::SubgroupLocalInvocationId);
  Id own = start;
  for (int bit = 0; bit < std::ssize(kind.layout->threads); ++bit) {
    const Id is_set = apply(Op::OpBitwiseAnd, apply(Op::OpShiftRightLogical, lane, bit), 1);
    own = module_.value(Op::OpIAdd, uint32, {own, apply(Op::OpIMul, is_set, offset(1 << bit, 0))});
  }
  for (int i = 0; i < kind.layout->element_count(); ++i) {
    elements.push_back(
        shared_.pointer({own, shared_.spare_start() + offset(0, i)}, module_.type(bits_dtype(kind.dtype)), size));
  }
  return shared_.pointer({start, shared_.spare_start()}, module_.type(uint32), 4);
}

void Matrices::subgroup_barrier() {
  using Semantics = spv::MemorySemanticsMask;
  const Id scope = module_.word(spv::Scope::Subgroup);
  const auto mask = static_cast<std::uint32_t>(Semantics::AcquireRelease | Semantics::WorkgroupMemory);
  module_.statement(Op::OpControlBarrier, {scope, scope, module_.word(mask)});
}

}  // namespace spirv

std::int64_t opaque_matrix_bytes(const MatrixInstruction& mma) {
  return std::max(mma.m * mma.n * itemsize(mma.accumulator), mma.m * mma.k * itemsize(mma.left));
}

SpirvKernel MatrixProbe::compile(const MatrixInstruction& mma, int lanes) {
  using namespace spirv;
  Module module(false);
  module.require(spv::Capability::GroupNonUniform);
  module.main(lanes, [&] {
    const Arguments arguments(module, 2, {});
    const Id word = module.type(uint32);
    const auto advance = [&](Id address, Id steps, std::int64_t bytes) {
      const Id distance = module.value(Op::OpIMul, uint32, {steps, module.word(bytes)});
      return module.value(Op::OpIAdd, uint64, {address, module.value(Op::OpUConvert, uint64, {distance})});
    };
    const Id own =
        advance(arguments.origin(0), module.built_in(spv::BuiltIn::SubgroupLocalInvocationId), sizeof(Report));
    const Id words = module.declare(Op::OpTypeRuntimeArray, {word});
    module.decorate(words, spv::Decoration::ArrayStride, {4});
    const Id table = global_pointer(module, module.block({{words, 0}}), arguments.origin(1));
    for (std::int64_t which = 0; which < std::ssize(uses); ++which) {
      const Matrices::Kind kind(mma, uses[which]);
      const Id type = kind.type(module), element = element_type(module, kind.dtype);
      const Id first = module.element(StorageClass::PhysicalStorageBuffer, word,
                                      {table, module.word(0), module.word(which * matrix_bytes / 4)});
      const Id stride = module.word(kind.columns * itemsize(kind.dtype) / 4);
      const Id matrix = module.variable(StorageClass::Function, type);
      module.statement(Op::OpStore, {matrix, module.value(Op::OpCooperativeMatrixLoadKHR, type,
                                                          aligned({first, order(module, false), stride}, 16))});
      const auto report = [&](Id index, Id value) {
        const Id pointer =
            global_pointer(module, word, advance(own, index, 4), which * lanes * std::int64_t{sizeof(Report)});
        module.statement(Op::OpStore, aligned({pointer, value}, 4));
      };
      const Id length = module.value(Op::OpCooperativeMatrixLengthKHR, uint32, {type});
      report(module.word(0), length);
      const Id counter = module.variable(StorageClass::Function, word);
      module.statement(Op::OpStore, {counter, module.word(0)});
      module.loop([&] {
        const Id index = module.value(Op::OpLoad, word, {counter});
        module.break_unless(module.value(Op::OpULessThan, bool_, {index, length}));
        module.break_unless(module.value(Op::OpULessThan, bool_, {index, module.word(Report{}.elements.size())}));
        const Id held =
            module.value(Op::OpLoad, element, {module.element(StorageClass::Function, element, {matrix, index})});
        const Id bits =
            is_unsigned_integer(kind.dtype) ? held : module.value(Op::OpBitcast, bits_dtype(kind.dtype), {held});
        const Id next = module.value(Op::OpIAdd, word, {index, module.word(1)});
        report(next, itemsize(kind.dtype) < 4 ? module.value(Op::OpUConvert, word, {bits}) : bits);
        module.statement(Op::OpStore, {counter, next});
      });
    }
  });
  return {.words = module.binary(), .threads = lanes};
}

}  // namespace tegula::codegen
