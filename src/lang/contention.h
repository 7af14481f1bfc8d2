// Which stores of a user's kernel may race. WGSL writes some elements in several steps, which must then not mix.
#pragma once

#include <string_view>

#include "lang/ir.h"

namespace tegula::ir {

/// The text of a `store` whose elements another thread may store at the same time. The operators have none.
inline constexpr std::string_view contended_text = "contended";

/// Marks the stores that are not plainly to a part of an array that is their block's own.
void mark_contended_stores(Kernel& kernel);

}  // namespace tegula::ir
