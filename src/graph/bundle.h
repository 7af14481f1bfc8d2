// Small maps that do not depend on each other share a launch.
#pragma once

#include <span>
#include <vector>

#include "graph/step.h"

namespace tegula::graph {

/// Holds each small map back until a step needs it, and joins those that are waiting then. Values that share memory
/// have one number in `homes`.
std::vector<Step> bundle_maps(std::vector<Step> steps, std::span<const int> homes, const Target& target);

}  // namespace tegula::graph
