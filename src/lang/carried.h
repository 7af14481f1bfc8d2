// The values that a loop or a branch carries.
#pragma once

#include <vector>

#include "lang/ir.h"

namespace tegula::ir {

/// For each result of a `for_`, a `while_` or an `if_`: every value that stands for it, on its way in, round and out.
inline std::vector<std::vector<Value>> carried_values(const Op& op) {
  std::vector lists{&op.results};
  if (op.code != Opcode::if_) lists.push_back(&op.operands);
  for (const Region& region : op.regions) {
    if (op.code != Opcode::if_) lists.push_back(&region.arguments);
    lists.push_back(&region.yields);
  }
  std::vector<std::vector<Value>> carried(op.results.size());
  for (const std::vector<Value>* list : lists) {
    for (std::size_t i = 0; i < carried.size(); ++i) carried[i].push_back((*list)[list->size() - carried.size() + i]);
  }
  return carried;
}

}  // namespace tegula::ir
