// Small maps that do not depend on each other share a launch.
#pragma once

#include <span>
#include <vector>

#include "graph/step.h"

namespace tegula::graph {

/// Holds each small map back until a step needs it, and joins those that are waiting then. Values that share memory
/// have one number in `homes`.
/// A program `fails_as_one` if no result could survive a failed check, so that maps with checks need not be kept apart.
std::vector<Step> bundle_maps(std::vector<Step> steps, std::span<const int> homes, const Target& target,
                              bool fails_as_one);

}  // namespace tegula::graph
