// Maps that normalise the same rows, one after the other, share a launch.
#pragma once

#include "graph/scheduler.h"

namespace tegula::graph {

/// Where a map reduces the rows that an earlier such map writes, the earlier one goes on to compute it. That is so for
/// a residual sum between two norms, which has to be stored anyway.
void join_rows(Schedule& schedule, const Target& target);

}  // namespace tegula::graph
