#include "codegen/wgsl/memory.h"

#include <algorithm>

#include "codegen/wgsl/wgsl.h"
#include "core/extent.h"
#include "core/text.h"

namespace tegula::codegen::wgsl {
namespace {

int word_count(const Instruction& instruction) { return std::max(instruction.bytes / 4, 1); }

std::string element_type(int words) { return words == 1 ? "u32" : str("vec", words, 'u'); }

std::string window_name(int buffer, int window) {
  return window == 0 ? str("buffer", buffer) : str("buffer", buffer, '_', window);
}

/// One element made of `words`.
std::string compose(std::span<const Reg> words) {
  std::vector<std::string> names;
  for (const Reg word : words) names.push_back(name(word));
  return words.size() == 1 ? names[0] : str(element_type(static_cast<int>(words.size())), '(', join(names, ", "), ')');
}

/// Declares `words` as those of `element`.
std::string decompose(const std::string& element, std::span<const Reg> words) {
  if (words.size() == 1) return str(" let ", name(words[0]), " = ", element, ';');
  std::string text;
  for (std::size_t i = 0; i < words.size(); ++i)
    text += str(" let ", name(words[i]), " = ", element, '.', "xyzw"[i], ';');
  return text;
}

/// Where a part of a word starts in it, and its bits once shifted down.
constexpr std::string_view part_shift = "((at & 3u) * 8u)";
std::string_view part_mask(int bytes) { return bytes == 1 ? "0xffu" : "0xffffu"; }

/// WGSL's exchange may fail for no reason, and that of a part of a word also because its neighbour changed.
std::string compare_and_swap(const std::string& place, int bytes, const std::string& expected, const std::string& value,
                             const std::string& old) {
  if (bytes == 4) {
    return str(" loop { let swap = atomicCompareExchangeWeak(&", place, ", ", expected, ", ", value, "); ", old,
               " = swap.old_value; if (swap.exchanged || ", old, " != ", expected, ") { break; } }");
  }
  return str(" var word = atomicLoad(&", place, "); loop { ", old, " = (word >> ", part_shift, ") & ", part_mask(bytes),
             "; if (", old, " != ", expected, ") { break; } let swap = atomicCompareExchangeWeak(&", place,
             ", word, word ^ ((", old, " ^ ", value, ") << ", part_shift,
             ")); if (swap.exchanged) { break; } word = swap.old_value; }");
}

}  // namespace

Memory::Memory(const Program& program, const Target& target, const Expressions& expressions)
    : program_(program), target_(target), expressions_(expressions), arrays_(program.buffers.size()) {
  walk(program.body, [&](const Instruction& instruction) {
    atomic_words_ |= instruction.kind == Kind::atomic_shared;
    if (instruction.kind < Kind::load_global || instruction.kind > Kind::atomic) return;
    Array& array = arrays_[instruction.space];
    array.words = std::min(array.words, word_count(instruction));
    array.atomic |= instruction.kind == Kind::store_global && instruction.bytes < 4;
    array.atomic |= instruction.kind == Kind::atomic && program.buffers[instruction.space].writable;
  });
}

std::string Memory::declarations() const {
  std::string text;
  int binding = 0;
  const auto bind = [&](std::string_view space, const std::string& variable, const std::string& type) {
    text += str("@group(0) @binding(", binding++, ") var<", space, "> ", variable, ": ", type, ";\n");
  };

  text += "struct Launch { zero: u32, blocks: u32, row_blocks: u32, first_check: u32, grid: vec4i,";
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

  if (const std::int64_t bytes = program_.shared_bytes[vectors]; bytes > 0) {
    text += str("var<workgroup> shared_vectors: array<vec4u, ", ceil_div(bytes, 16), ">;\n");
  }
  if (const std::int64_t bytes = program_.shared_bytes[words]; bytes > 0) {
    text += str("var<workgroup> shared_words: array<", atomic_words_ ? "atomic<u32>, " : "u32, ", ceil_div(bytes, 4),
                ">;\n");
  }
  return text;
}

std::string_view Memory::agreement() const {
  const auto [vector_bytes, word_bytes] = program_.shared_bytes;
  if (round_up(vector_bytes, 16) + round_up(word_bytes, 16) < target_.local_bytes) return "agree";
  return vector_bytes > 0 ? "agree_through_shared_vectors" : "agree_through_shared_words";
}

// A block in which `at` holds the low 32 bits of the access's distance in bytes from the start of the first window.
std::string Memory::access(const Instruction& instruction, const Move& move) const {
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
    text += str(" let at = launch.origin", buffer, ".x + ",
                expressions_.cast(name(offset), program_.dtype(offset), uint32), " * ", scale, "u + ",
                expressions_.literal(uint32, extra), "; let index = at >> ", exact_log2(element_bytes), "u;");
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

std::string Memory::load_global(const Instruction& load) const {
  const Array& array = arrays_[load.space];
  const auto element = [&](int piece) { return str(name(load.results[0]), '_', piece); };
  // Whatever used a loaded word within the guard would wait for it there, and hold back the next load.
  const std::string shift = name(load.results[0]) + "_shift";
  const std::string moves = access(load, [&](int piece, const std::string& place) {
    return str(load.bytes < 4 ? str(' ', shift, " = ", part_shift, ';') : "", ' ', element(piece), " = ",
               array.atomic ? str("atomicLoad(&", place, ')') : place, ';');
  });
  if (load.bytes < 4) {
    return str("var ", element(0), " = 0u; var ", shift, " = 0u; ", moves,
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

std::string Memory::store_global(const Instruction& store) const {
  const Array& array = arrays_[store.space];
  return access(store, [&](int piece, const std::string& place) {
    const std::string value = compose(std::span(store.arguments).subspan(2 + piece * array.words, array.words));
    if (store.bytes >= 4) {
      return array.atomic ? str(" atomicStore(&", place, ", ", value, ");") : str(' ', place, " = ", value, ';');
    }
    const std::string_view mask = part_mask(store.bytes);
    return str(" atomicAnd(&", place, ", ~(", mask, " << ", part_shift, ")); atomicOr(&", place, ", (", value, " & ",
               mask, ") << ", part_shift, ");");
  });
}

std::string Memory::atomic(const Instruction& atomic) const {
  if (atomic.atomic == ir::Atomic::load) return load_global(atomic);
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

// The constant is added last, where a driver can fold it into the instruction.
std::string Memory::shared_place(const Instruction& instruction, int word) const {
  const int shift = instruction.space == vectors ? 4 : 2;
  const std::int64_t extra = instruction.immediate + std::int64_t{4} * word;
  const std::int64_t within = extra & ((1 << shift) - 1);
  const std::string base = name(instruction.arguments[0]);
  const std::string address = within == 0 ? base : str('(', base, " + ", within, ')');
  const std::string index = str("[(", address, " >> ", shift, "u) + ", extra >> shift, ']');
  if (instruction.space == words) return "shared_words" + index;
  return str("shared_vectors", index, instruction.bytes == 16 ? "" : str("[(", address, " >> 2u) & 3]"));
}

std::string Memory::load_shared(const Instruction& load) const {
  if (load.space == vectors && load.bytes == 16) {
    const std::string element = name(load.results[0]) + "_0";
    return str("let ", element, " = ", shared_place(load, 0), ';', decompose(element, load.results));
  }
  std::vector<std::string> moves;
  moves.reserve(load.results.size());
  for (int word = 0; word < word_count(load); ++word) {
    const std::string place = shared_place(load, word);
    const bool atomic = atomic_words_ && load.space == words;
    moves.push_back(
        str("let ", name(load.results[word]), " = ", atomic ? str("atomicLoad(&", place, ')') : place, ';'));
  }
  return join(moves, " ");
}

std::string Memory::store_shared(const Instruction& store) const {
  const std::span<const Reg> values = std::span(store.arguments).subspan(1);
  if (store.space == vectors) return str(shared_place(store, 0), " = ", compose(values), ';');
  std::vector<std::string> moves;
  moves.reserve(values.size());
  for (int word = 0; word < word_count(store); ++word) {
    const std::string place = shared_place(store, word);
    moves.push_back(atomic_words_ ? str("atomicStore(&", place, ", ", name(values[word]), ");")
                                  : str(place, " = ", name(values[word]), ';'));
  }
  return join(moves, " ");
}

std::string Memory::atomic_shared(const Instruction& atomic) const {
  const std::string place = shared_place(atomic, 0);
  const std::string old = name(atomic.results[0]);
  const std::string value = name(atomic.arguments[1]);
  if (atomic.atomic == ir::Atomic::add) return str("let ", old, " = atomicAdd(&", place, ", ", value, ");");
  return str("var ", old, " = 0u;", compare_and_swap(place, 4, name(atomic.arguments[2]), value, old));
}

}  // namespace tegula::codegen::wgsl
