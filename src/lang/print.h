// `print` appends records to a log in device memory, with the language's own atomics and stores. The host words them.
#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace tegula::lang {

/// The `Operand::slot` of the log, which whoever launches a kernel must supply.
inline constexpr int print_slot = -1;
/// The log's first word counts the words that records have asked for, and those follow it.
inline constexpr std::int64_t print_log_words = std::int64_t{1} << 20;

/// A line for each record of `words`, which come after the count. If they fill the log, a last line says so.
std::string printed_text(std::span<const std::uint32_t> words);

}  // namespace tegula::lang
