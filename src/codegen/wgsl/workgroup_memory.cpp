#include "codegen/wgsl/workgroup_memory.h"

#include <algorithm>
#include <cstdlib>

#include "codegen/wgsl/words.h"
#include "core/extent.h"
#include "core/text.h"

namespace tegula::codegen::wgsl {
namespace {

using ir::Opcode;

constexpr std::int64_t vector_bytes = 16;

int element_bytes(int space) { return space == vectors ? vector_bytes : 4; }

std::uint32_t shift_right(std::uint32_t bits, std::uint32_t count) { return static_cast<std::int32_t>(bits) >> count; }

/// For each int32 register, the bits that it can have. It knows the operations that addresses are made with.
std::vector<std::uint32_t> find_possible_bits(const Program& program, const Expressions& expressions) {
  std::vector<std::uint32_t> bits(program.dtypes.size(), UINT32_MAX);
  const auto of_binary = [&](const Instruction& operation) -> std::uint32_t {
    const std::uint32_t a = bits[operation.arguments[0].id], b = bits[operation.arguments[1].id];
    const bool by_constant = expressions.constant(operation.arguments[1]) && b < 32;
    switch (operation.opcode) {
      case Opcode::bit_and: return a & b;
      case Opcode::bit_or:
      case Opcode::bit_xor: return a | b;
      case Opcode::add: return (a + b) | a | b;
      case Opcode::shift_left: return by_constant ? a << b : UINT32_MAX;
      case Opcode::shift_right: return by_constant ? shift_right(a, b) : UINT32_MAX;
      default: return UINT32_MAX;
    }
  };
  walk(program.body, [&](const Instruction& instruction) {
    if (instruction.results.size() != 1 || program.dtype(instruction.results[0]) != int32) return;
    std::uint32_t& result = bits[instruction.results[0].id];
    if (instruction.kind == Kind::constant) result = static_cast<std::uint32_t>(instruction.immediate);
    if (instruction.kind == Kind::thread_index) result = ceil_pow2(program.threads) - 1;
    if (instruction.kind == Kind::compute && instruction.arguments.size() == 2) result = of_binary(instruction);
  });
  return bits;
}

/// The byte address of a word, without the whole elements in its constant part.
std::string own_address(const Instruction& access, int word) {
  const std::int64_t within = (access.immediate + std::int64_t{4} * word) % element_bytes(access.space);
  return within == 0 ? name(access.arguments[0]) : str('(', name(access.arguments[0]), " + ", within, ')');
}

}  // namespace

WorkgroupMemory::WorkgroupMemory(const Program& program, const Target& target, const Expressions& expressions)
    : possible_bits_(find_possible_bits(program, expressions)) {
  std::array<std::vector<WorkgroupArray::Index>, 2> accesses;
  bool agrees = false;
  walk(program.body, [&](const Instruction& instruction) {
    agrees |= instruction.kind == Kind::uniform;
    atomic_words_ |= instruction.kind == Kind::atomic_shared;
    if (instruction.kind < Kind::load_shared || instruction.kind > Kind::atomic_shared) return;
    for (int word = 0; word < word_count(instruction); word += element_bytes(instruction.space) / 4) {
      accesses[instruction.space].push_back(index(instruction, word));
    }
  });

  const auto& sizes = program.shared_bytes;
  const std::int64_t spare = target.local_bytes - round_up(sizes[vectors], vector_bytes) -
                             round_up(sizes[words], vector_bytes) - (agrees ? vector_bytes : 0);
  if (spare < 0) agreement_ = sizes[vectors] > 0 ? "agree_through_shared_vectors" : "agree_through_shared_words";
  for (const SharedSpace space : {vectors, words}) {
    // What is lent for agreeing must be flat. Much padding would leave room for fewer blocks.
    const std::int64_t padding = std::min(spare / 2 / vector_bytes * vector_bytes, sizes[space] / 8);
    const std::int64_t longest = spare < 0 ? 0 : (sizes[space] + padding) / element_bytes(space);
    arrays_[space] = {ceil_div(sizes[space], element_bytes(space)), longest, std::move(accesses[space])};
  }
}

std::string WorkgroupMemory::declarations() const {
  const auto declare = [&](SharedSpace space, std::string_view variable, const std::string& element) {
    const WorkgroupArray& array = arrays_[space];
    return array.length() == 0 ? "" : array.declaration(variable, element);
  };
  return declare(vectors, "shared_vectors", "vec4u") +
         declare(words, "shared_words", atomic_words_ ? "atomic<u32>" : "u32");
}

WorkgroupArray::Index WorkgroupMemory::index(const Instruction& access, int word) const {
  const int size = element_bytes(access.space);
  const int shift = exact_log2(size);
  const auto [constant, within] = std::div(access.immediate + std::int64_t{4} * word, std::int64_t{size});
  const std::uint32_t bits = possible_bits_[access.arguments[0].id];
  const bool may_carry = bits % size + within >= size;
  return {.base = str('(', may_carry ? own_address(access, word) : name(access.arguments[0]), " >> ", shift, "u)"),
          .mask = may_carry ? UINT32_MAX : shift_right(bits, shift),
          .constant = constant};
}

std::string WorkgroupMemory::place(const Instruction& access, int word) const {
  const std::string subscripts = arrays_[access.space].subscripts(index(access, word));
  if (access.space == words) return "shared_words" + subscripts;
  return str("shared_vectors", subscripts,
             access.bytes == vector_bytes ? "" : str("[(", own_address(access, word), " >> 2u) & 3]"));
}

std::string WorkgroupMemory::load(const Instruction& load) const {
  if (load.space == vectors && load.bytes == vector_bytes) {
    const std::string element = name(load.results[0]) + "_0";
    return str("let ", element, " = ", place(load, 0), ';', decompose(element, load.results));
  }
  const bool atomic = atomic_words_ && load.space == words;
  std::vector<std::string> moves;
  moves.reserve(load.results.size());
  for (int word = 0; word < word_count(load); ++word) {
    const std::string source = place(load, word);
    moves.push_back(
        str("let ", name(load.results[word]), " = ", atomic ? str("atomicLoad(&", source, ')') : source, ';'));
  }
  return join(moves, " ");
}

std::string WorkgroupMemory::store(const Instruction& store) const {
  const std::span<const Reg> values = std::span(store.arguments).subspan(1);
  if (store.space == vectors) return str(place(store, 0), " = ", compose(values), ';');
  std::vector<std::string> moves;
  moves.reserve(values.size());
  for (int word = 0; word < word_count(store); ++word) {
    const std::string destination = place(store, word);
    moves.push_back(atomic_words_ ? str("atomicStore(&", destination, ", ", name(values[word]), ");")
                                  : str(destination, " = ", name(values[word]), ';'));
  }
  return join(moves, " ");
}

std::string WorkgroupMemory::atomic(const Instruction& atomic) const {
  const std::string word = place(atomic, 0);
  const std::string old = name(atomic.results[0]);
  const std::string value = name(atomic.arguments[1]);
  if (atomic.atomic == ir::Atomic::add) return str("let ", old, " = atomicAdd(&", word, ", ", value, ");");
  return str("var ", old, " = 0u;", compare_and_swap(word, 4, name(atomic.arguments[2]), value, old));
}

}  // namespace tegula::codegen::wgsl
