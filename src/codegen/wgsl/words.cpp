#include "codegen/wgsl/words.h"

#include <algorithm>

#include "codegen/wgsl/expressions.h"
#include "core/text.h"

namespace tegula::codegen::wgsl {

int word_count(const Instruction& access) { return std::max(access.bytes / 4, 1); }

std::string element_type(int words) { return words == 1 ? "u32" : str("vec", words, 'u'); }

std::string compose(std::span<const Reg> words) {
  std::vector<std::string> names;
  for (const Reg word : words) names.push_back(name(word));
  return words.size() == 1 ? names[0] : str(element_type(static_cast<int>(words.size())), '(', join(names, ", "), ')');
}

std::string decompose(const std::string& element, std::span<const Reg> words) {
  if (words.size() == 1) return str(" let ", name(words[0]), " = ", element, ';');
  std::string text;
  for (std::size_t i = 0; i < words.size(); ++i)
    text += str(" let ", name(words[i]), " = ", element, '.', "xyzw"[i], ';');
  return text;
}

std::string part_shift(std::string_view address) { return str("((", address, " & 3u) * 8u)"); }

std::string_view part_mask(int bytes) { return bytes == 1 ? "0xffu" : "0xffffu"; }

// WGSL's exchange may fail for no reason, and that of a part of a word also because its neighbour changed.
std::string compare_and_swap(const std::string& place, int bytes, const std::string& expected, const std::string& value,
                             const std::string& old) {
  if (bytes == 4) {
    return str(" loop { let swap = atomicCompareExchangeWeak(&", place, ", ", expected, ", ", value, "); ", old,
               " = swap.old_value; if (swap.exchanged || ", old, " != ", expected, ") { break; } }");
  }
  const std::string shift = part_shift("at");
  return str(" var word = atomicLoad(&", place, "); loop { ", old, " = (word >> ", shift, ") & ", part_mask(bytes),
             "; if (", old, " != ", expected, ") { break; } let swap = atomicCompareExchangeWeak(&", place,
             ", word, word ^ ((", old, " ^ ", value, ") << ", shift,
             ")); if (swap.exchanged) { break; } word = swap.old_value; }");
}

}  // namespace tegula::codegen::wgsl
