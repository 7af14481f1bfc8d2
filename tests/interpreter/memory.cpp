// The loads, stores and atomics that a thread makes itself.
#include <algorithm>
#include <cstring>

#include "core/text.h"
#include "interpreter/machine.h"

namespace tegula::interpreter {
namespace {

constexpr int word_bytes = 4;

Bits read(const std::byte* place, int bytes) {
  Bits bits = 0;
  std::memcpy(&bits, place, bytes);
  return bits;
}

/// Gives what was there.
Bits update(std::byte* place, ir::Atomic::Kind kind, Dtype dtype, Bits value, Bits expected) {
  const Bits old = read(place, itemsize(dtype));
  const Bits next = after_atomic(kind, dtype, old, value, expected);
  std::memcpy(place, &next, itemsize(dtype));
  return old;
}

/// A load into the results, or a store of the arguments from `first_word` on.
void move_words(std::byte* place, const Instruction& it, std::size_t first_word, std::vector<Bits>& registers) {
  const int size = std::min(it.bytes, word_bytes);
  for (int word = 0; word * word_bytes < it.bytes; ++word, place += word_bytes) {
    if (it.results.empty()) {
      std::memcpy(place, &registers[it.arguments[first_word + word].id], size);
    } else {
      registers[it.results[word].id] = read(place, size);
    }
  }
}

}  // namespace

Bits Machine::global_address(int buffer, std::int64_t offset) const {
  const auto& [memory, origin] = launch_.buffers.at(buffer);
  return reinterpret_cast<std::uintptr_t>(memory.data()) + origin + offset;
}

std::byte* Machine::global(Bits address, int bytes) const {
  for (const Buffer& buffer : launch_.buffers) {
    const Bits offset = address - reinterpret_cast<std::uintptr_t>(buffer.memory.data());
    if (offset < buffer.memory.size() && offset + bytes <= buffer.memory.size() && offset % bytes == 0) {
      return &buffer.memory[offset];
    }
  }
  fail(ErrorCode::internal, "an access to ", bytes, " bytes of global memory is misaligned, or outside every buffer");
}

void Machine::access_global(Thread& thread, const Instruction& it) {
  if (thread.argument(it, 1) == 0) {
    for (const codegen::Reg result : it.results) thread.registers[result.id] = 0;
    return;
  }
  const std::int64_t offset = (integer(thread, it, 0) + it.immediate) * itemsize(it.format);
  std::byte* place = global(global_address(it.space, offset), it.bytes);
  if (it.kind != Kind::atomic) return move_words(place, it, 2, thread.registers);
  const auto word = [&](std::size_t i) { return i < it.arguments.size() ? thread.argument(it, i) : 0; };
  thread.result(it) = update(place, it.atomic, it.format, word(2), word(3));
}

void Machine::access_shared(Thread& thread, const Instruction& it) {
  const std::int64_t start = it.space == codegen::words ? program_.shared_bytes[codegen::vectors] : 0;
  const auto access = [&](int bytes, Use use) {
    return shared_.access(start + integer(thread, it, 0) + it.immediate, bytes, use, thread.knowledge.of(Agent::thread),
                          thread.knowledge);
  };
  if (it.kind == Kind::atomic_shared) {
    const Dtype dtype = program_.dtype(it.results[0]);
    thread.result(it) = update(access(itemsize(dtype), Use::atomic), it.atomic, dtype, thread.argument(it, 1),
                               thread.argument(it, it.arguments.size() - 1));
    return;
  }
  const Use use = it.kind == Kind::store_shared ? Use::write : it.contended ? Use::atomic : Use::read;
  move_words(access(it.bytes, use), it, 1, thread.registers);
}

void Machine::atomic_at(Thread& thread, const Instruction& it) {
  std::byte* place = global(thread.argument(it, 0), it.bytes);
  const int size = itemsize(it.format);
  const int word = std::min(it.bytes, std::max(size, word_bytes));
  for (std::size_t i = 0; i < it.results.size(); ++i) thread.result(it, i) = read(place + i * word, word);
  if (it.atomic == ir::Atomic::load) return;
  const std::size_t first_value = it.atomic == ir::Atomic::cas ? 2 : 1;
  for (int at = 0; at < it.bytes; at += size) {
    const Bits words = thread.argument(it, first_value + at / word);
    const Bits value = size < word ? words >> 8 * (at % word) & 0xffff : words;
    update(place + at, it.atomic, it.format, value, thread.argument(it, 1));
  }
}

void Machine::bulk_add(Thread& thread, const Instruction& it) {
  constexpr int vector_bytes = 16;
  const int size = itemsize(it.format);
  for (std::int64_t done = 0; done < integer(thread, it, 2); done += vector_bytes) {
    std::byte* to = global(thread.argument(it, 0) + done, vector_bytes);
    const std::byte* from = shared_.access(integer(thread, it, 1) - shared_start + done, vector_bytes, Use::read,
                                           thread.open_group(Agent::bulk_reads), thread.knowledge);
    for (int at = 0; at < vector_bytes; at += size)
      update(to + at, ir::Atomic::add, it.format, read(from + at, size), 0);
  }
}

}  // namespace tegula::interpreter
