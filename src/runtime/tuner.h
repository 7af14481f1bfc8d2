#pragma once

#include "graph/step.h"
#include "tegula/device.h"

namespace tegula::runtime {

/// `step` in the fastest blocking that a search finds. Candidates run on scratch buffers, and the choice is kept, in
/// the device's cache folder too.
lang::Call tuned_call(const graph::Step& step, const Device& device);
/// The same if a search has been made, and otherwise `step` as it is. Nothing runs.
lang::Call call_as_last_tuned(const graph::Step& step, const Device& device);

}  // namespace tegula::runtime
