// What the passes have to say about a kernel, for `explain`.
#pragma once

#include <string>
#include <vector>

#include "lang/ir.h"

namespace tegula::codegen {

struct Remark {
  ir::Location location;
  std::string text;
  bool is_loss = false;  ///< The target could do better, and `text` says what stands in the way.
};

using Remarks = std::vector<Remark>;

}  // namespace tegula::codegen
