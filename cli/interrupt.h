#pragma once

#include <stop_token>

namespace tegula::cli {

/// What shells report for a program that Ctrl-C ended.
inline constexpr int interrupted_status = 130;

/// Turns the first Ctrl-C into a stop request; the second ends the program. Call it before any thread starts.
/// A later call starts that count again, with a new token. The first call says whether SIGTERM counts too.
std::stop_token stop_on_interrupt(bool and_termination = false);

}  // namespace tegula::cli
