// What accesses to global and to workgroup memory share: both move whole words, or parts of one.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "codegen/thread_ir.h"

namespace tegula::codegen::wgsl {

int word_count(const Instruction& access);
std::string element_type(int words);

/// One element made of `words`.
std::string compose(std::span<const Reg> words);
/// Declares `words` as those of `element`.
std::string decompose(const std::string& element, std::span<const Reg> words);

/// Where the part of a word at a byte address starts in it, and its bits once shifted down.
std::string part_shift(std::string_view address);
std::string_view part_mask(int bytes);

/// Statements that leave in the variable `old` what was at `place`. For part of a word, `at` is its address.
std::string compare_and_swap(const std::string& place, int bytes, const std::string& expected, const std::string& value,
                             const std::string& old);

}  // namespace tegula::codegen::wgsl
