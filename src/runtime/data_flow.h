#pragma once

#include "device/failure_log.h"
#include "graph/plan.h"

namespace tegula::runtime {

/// What a failed check in each launch of `plan` would spoil.
backend::DataFlow data_flow(const graph::Graph& graph, const graph::Plan& plan, const graph::Calls& calls,
                            const Device& device);

}  // namespace tegula::runtime
