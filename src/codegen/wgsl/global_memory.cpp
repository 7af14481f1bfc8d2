#include "codegen/wgsl/global_memory.h"

#include <algorithm>
#include <array>

#include "codegen/wgsl/wgsl.h"
#include "codegen/wgsl/words.h"
#include "core/extent.h"
#include "core/text.h"

namespace tegula::codegen::wgsl {
namespace {

std::string window_name(int buffer, int window) {
  return window == 0 ? str("buffer", buffer) : str("buffer", buffer, '_', window);
}

bool may_tear(const Instruction& store) { return store.contended && itemsize(store.format) == 8; }

// Clearing and setting never disturb the neighbours. If another store comes between the two, its bits show in the
// word, and the thread starts again; that store has then succeeded.
std::string store_part(const Instruction& store, const std::string& place, const std::string& value) {
  const std::string start = str(" let mask = ", part_mask(store.bytes), " << ", part_shift("at"), "; let bits = (",
                                value, " << ", part_shift("at"), ") & mask;");
  const std::string clear = str(" atomicAnd(&", place, ", ~mask);");
  const std::string set = str("atomicOr(&", place, ", bits)");
  if (!store.contended) return str(start, clear, ' ', set, ';');
  return str(start, " loop {", clear, " if ((", set, " & mask & ~bits) == 0u) { break; } }");
}

// Whoever stored the second word last stores both again until the first is its own too. The others leave, so threads
// that run in lockstep cannot undo each other for ever.
std::string mend_words(const std::array<std::string, 2>& places, std::span<const Reg> words) {
  return str(" while (atomicLoad(&", places[1], ") == ", name(words[1]), " && atomicLoad(&", places[0],
             ") != ", name(words[0]), ") { atomicStore(&", places[0], ", ", name(words[0]), "); atomicStore(&",
             places[1], ", ", name(words[1]), "); }");
}

}  // namespace

GlobalMemory::GlobalMemory(const Program& program, const Target& target, const Expressions& expressions)
    : program_(program), target_(target), expressions_(expressions), arrays_(program.buffers.size()) {
  walk(program.body, [&](const Instruction& instruction) {
    if (instruction.kind < Kind::load_global || instruction.kind > Kind::atomic) return;
    Array& array = arrays_[instruction.space];
    array.words = std::min(array.words, may_tear(instruction) ? 1 : word_count(instruction));
    array.atomic |= instruction.kind == Kind::store_global && (instruction.bytes < 4 || may_tear(instruction));
    array.atomic |= instruction.kind == Kind::atomic && program.buffers[instruction.space].writable;
  });
}

std::string GlobalMemory::declarations() const {
  std::string text;
  int binding = 0;
  const auto bind = [&](std::string_view space, const std::string& variable, const std::string& type) {
    text += str("@group(0) @binding(", binding++, ") var<", space, "> ", variable, ": ", type, ";\n");
  };

  text += "struct Launch { zero: u32, blocks: u32, row_blocks: u32, first_check: u32, grid: vec4i,";
  text += " first_block: u32,";
  for (std::size_t i = 0; i < program_.buffers.size(); ++i) text += str(" origin", i, ": vec2u,");
  for (std::size_t i = 0; i < program_.scalars.size(); ++i) text += str(" scalar", i, ": vec2u,");
  text += " }\n";
  bind("uniform", "launch", "Launch");
  for (int buffer = 0; buffer < std::ssize(arrays_); ++buffer) {
    const ir::BufferParameter& parameter = program_.buffers[buffer];
    const Array& array = arrays_[buffer];
    for (int window = 0; window < parameter.bindings; ++window) {
      bind(parameter.writable ? "storage, read_write" : "storage, read", window_name(buffer, window),
           str("array<", array.atomic ? "atomic<u32>" : element_type(array.words), '>'));
    }
  }
  if (!program_.checks.empty()) bind("storage, read_write", "report", "Report");
  return text;
}

std::string GlobalMemory::low_address(const Instruction& access, std::uint64_t extra) const {
  const Reg offset = access.arguments[0];
  return str("(launch.origin", access.space, ".x + ", expressions_.cast(name(offset), program_.dtype(offset), uint32),
             " * ", itemsize(access.format), "u + ", expressions_.literal(uint32, extra), ')');
}

// A block in which `at` holds the low 32 bits of the access's distance in bytes from the start of the first window.
std::string GlobalMemory::access(const Instruction& instruction, const Move& move) const {
  const int buffer = instruction.space;
  const int element_bytes = 4 * arrays_[buffer].words;
  const int scale = itemsize(instruction.format);
  const auto extra = static_cast<std::uint64_t>(instruction.immediate * scale);
  const Reg offset = instruction.arguments[0];
  const Reg guard = instruction.arguments[1];
  const auto move_all = [&](int window, std::int64_t first_index) {
    std::string text;
    for (int piece = 0; piece * element_bytes < instruction.bytes; ++piece) {
      const std::int64_t step = piece - first_index;
      const std::string index = step == 0 ? "index" : str("index ", step < 0 ? '-' : '+', ' ', std::abs(step), 'u');
      text += move(piece, str(window_name(buffer, window), '[', index, ']'));
    }
    return text;
  };

  std::string text = expressions_.constant(guard) == 1 ? "{" : str("if (", name(guard), ") {");
  const int windows = program_.buffers[buffer].bindings;
  if (windows == 1) {
    text += str(" let at = ", low_address(instruction, extra), "; let index = at >> ", exact_log2(element_bytes), "u;");
    return text + move_all(0, 0) + " }";
  }

  text += str(" let far = add_words(add_words(launch.origin", buffer, ", vec2u(", extra & 0xffffffff, "u, ",
              extra >> 32, "u)), shift_left_words(", Expressions::to_words(name(offset), program_.dtype(offset)), ", ",
              exact_log2(scale), "u)); let at = far.x; let index = shift_right_words(far, ", exact_log2(element_bytes),
              "u).x;");
  const std::int64_t window_elements = wgsl_window_bytes(target_) / element_bytes;
  for (int window = windows - 1; window > 0; --window) {
    const std::int64_t first = window * window_elements;
    if (first <= UINT32_MAX) text += str(" if (index >= ", first, "u) {", move_all(window, first), " } else");
  }
  return text + " {" + move_all(0, 0) + " } }";
}

std::string GlobalMemory::load(const Instruction& load) const {
  const Array& array = arrays_[load.space];
  const auto element = [&](int piece) { return str(name(load.results[0]), '_', piece); };
  // Whatever used a loaded word within the guard would wait for it there, and hold back the next load.
  const std::string moves = access(load, [&](int piece, const std::string& place) {
    return str(' ', element(piece), " = ", array.atomic ? str("atomicLoad(&", place, ')') : place, ';');
  });
  if (load.bytes < 4) {
    // Without its whole words the address is the same for many loads, which then share a shift.
    const std::string shift = part_shift(low_address(load, load.immediate * itemsize(load.format) % 4));
    return str("var ", element(0), " = 0u; ", moves,
               decompose(str('(', element(0), " >> ", shift, ") & ", part_mask(load.bytes)), load.results));
  }
  std::string before;
  std::string after;
  for (int word = 0; word < word_count(load); word += array.words) {
    before += str("var ", element(word / array.words), " = ", element_type(array.words), "(); ");
    after += decompose(element(word / array.words), std::span(load.results).subspan(word, array.words));
  }
  return before + moves + after;
}

std::string GlobalMemory::store(const Instruction& store) const {
  const Array& array = arrays_[store.space];
  const std::span<const Reg> words = std::span(store.arguments).subspan(2);
  std::array<std::string, 2> pair;
  return access(store, [&](int piece, const std::string& place) {
    const std::string value = compose(words.subspan(static_cast<std::size_t>(piece) * array.words, array.words));
    if (store.bytes < 4) return store_part(store, place, value);
    if (!array.atomic) return str(' ', place, " = ", value, ';');
    pair[piece % 2] = place;
    return str(" atomicStore(&", place, ", ", value, ");",
               may_tear(store) && piece % 2 == 1 ? mend_words(pair, words.subspan(piece - 1, 2)) : "");
  });
}

std::string GlobalMemory::atomic(const Instruction& atomic) const {
  if (atomic.atomic == ir::Atomic::load) return load(atomic);
  const std::string old = name(atomic.results[0]);
  const std::string value = name(atomic.arguments[2]);
  const auto move = [&](int, const std::string& place) {
    if (atomic.atomic == ir::Atomic::store) return str(" atomicStore(&", place, ", ", value, ");");
    if (atomic.atomic == ir::Atomic::cas) {
      return compare_and_swap(place, atomic.bytes, name(atomic.arguments[3]), value, old);
    }
    const std::string_view verb = to_string(atomic.atomic);
    return str(' ', old, " = atomic", static_cast<char>(verb[0] - 'a' + 'A'), verb.substr(1), "(&", place, ", ", value,
               ");");
  };
  return str("var ", old, " = 0u; ", access(atomic, move));
}

}  // namespace tegula::codegen::wgsl
