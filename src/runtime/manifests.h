#pragma once

#include <memory>
#include <vector>

#include "device/manifest.h"
#include "graph/plan.h"

namespace tegula::runtime {

/// One for each step of `plan`, whose recordings are `calls`.
std::vector<std::shared_ptr<const backend::Manifest>> manifests(const graph::Plan& plan, const graph::Calls& calls);

}  // namespace tegula::runtime
