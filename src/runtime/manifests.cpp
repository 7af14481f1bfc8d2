#include "runtime/manifests.h"

#include <algorithm>
#include <set>

#include "core/text.h"

namespace tegula::runtime {

std::vector<std::shared_ptr<const backend::Manifest>> manifests(const graph::Plan& plan, const graph::Calls& calls) {
  std::vector<std::shared_ptr<const backend::Manifest>> all;
  std::set<int> begun;  // The values that some step has written to.
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    const graph::Step& step = plan.steps[i];
    const lang::Call& call = calls.distinct[calls.places[i]];
    for (const graph::Step::Overwrite& overwrite : step.overwrites) begun.insert(overwrite.to);
    backend::Manifest manifest{step.name};
    for (std::size_t j = 0; j < call.buffers.size(); ++j) {
      const auto& [slot, dtype, shape, strides, offset] = call.buffers[j];
      const bool fresh = !begun.contains(slot) && std::ranges::count(step.writes, slot) > 0;
      manifest.arguments.push_back(
          {j < call.buffer_names.size() ? call.buffer_names[j] : str("buffer ", j), dtype, shape, strides, fresh});
    }
    begun.insert(step.writes.begin(), step.writes.end());
    all.push_back(std::make_shared<backend::Manifest>(std::move(manifest)));
  }
  return all;
}

}  // namespace tegula::runtime
