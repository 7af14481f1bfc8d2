#include "graph/bundle.h"

#include <algorithm>
#include <set>
#include <utility>

#include "core/extent.h"
#include "graph/fusion.h"

namespace tegula::graph {
namespace {

/// Beyond this a launch costs little beside its work.
constexpr std::int64_t most_elements = 1 << 20;
/// A map that reduces rows takes more registers, which would slow the others if it had many blocks.
constexpr std::int64_t most_elements_in_rows = 1 << 14;
constexpr std::size_t most_maps = 8;

bool is_small(const kernels::Formula& formula) {
  return element_count(formula.shape) <= (formula.reduces_rows() ? most_elements_in_rows : most_elements);
}

/// The values that decide whether a map's checks pass.
std::set<int> checked_values(const kernels::Map& map) {
  const auto raises = [](const kernels::Formula::Term& term) {
    const auto* lookup = std::get_if<kernels::Formula::Lookup>(&term.kind);
    return lookup != nullptr && !lookup->raising_operator.empty();
  };
  std::set<int> values;
  for (const kernels::Map::Shift& shift : map.shifts) values.insert(shift.amount.slot);
  if (std::ranges::any_of(map.formula.terms, raises)) values.insert(map.outputs.front().slot);
  return values;
}

class Bundler {
 public:
  Bundler(std::span<const int> homes, const Target& target, bool fails_as_one)
      : homes_(homes), target_(target), fails_as_one_(fails_as_one) {}

  void add(Step step) {
    const bool small = step.maps.size() == 1 && is_small(step.maps.front().formula);
    const bool full =
        waiting_.maps.size() == most_maps || bindings(waiting_) + bindings(step) > usable_bindings(target_);
    // A launch reports only its first failure, so the maps that have checks must fail together.
    const std::set<int> checked = small && !fails_as_one_ ? checked_values(step.maps.front()) : std::set<int>();
    const bool apart = !checked.empty() && !checked_.empty() && checked != checked_;
    if (depends(step) || (small && full) || apart) flush();
    checked_.insert(checked.begin(), checked.end());
    if (!small) return steps_.push_back(std::move(step));

    if (waiting_.maps.empty()) {
      waiting_.name = step.name;
    } else if (!waiting_.name.ends_with(step.name)) {
      waiting_.name += "_and_" + step.name;
    }
    for (const auto list : {&Step::ops, &Step::reads, &Step::writes}) {
      (waiting_.*list).insert((waiting_.*list).end(), (step.*list).begin(), (step.*list).end());
    }
    waiting_.overwrites.insert(waiting_.overwrites.end(), step.overwrites.begin(), step.overwrites.end());
    waiting_.maps.push_back(std::move(step.maps.front()));
  }

  std::vector<Step> finish() {
    flush();
    return std::move(steps_);
  }

 private:
  int bindings(const Step& step) const {
    int count = 0;
    for (const kernels::Map& map : step.maps) {
      count += count_bindings(map.sources(), target_) + count_bindings(map.destinations(), target_);
    }
    return count;
  }

  bool share_memory(const std::vector<int>& a, const std::vector<int>& b) const {
    return std::ranges::find_first_of(a, b, [&](int x, int y) { return homes_[x] == homes_[y]; }) != a.end();
  }

  bool depends(const Step& step) const {
    // Maps that write one value write different parts of it, unless one updates the copy that another makes. The parts
    // may interleave, which bindings may not.
    const bool parts = !target_.exclusive_writes && !step.maps.empty() && step.overwrites.empty() &&
                       step.writes.size() == 1 && std::ranges::count(waiting_.writes, step.writes.front()) > 0;
    return share_memory(step.reads, waiting_.writes) || share_memory(step.writes, waiting_.reads) ||
           (!parts && share_memory(step.writes, waiting_.writes));
  }

  void flush() {
    if (!waiting_.maps.empty()) steps_.push_back(std::exchange(waiting_, {}));
    checked_.clear();
  }

  std::span<const int> homes_;
  const Target& target_;
  bool fails_as_one_;
  Step waiting_;
  std::set<int> checked_;  // By the maps that are waiting.
  std::vector<Step> steps_;
};

}  // namespace

std::vector<Step> bundle_maps(std::vector<Step> steps, std::span<const int> homes, const Target& target,
                              bool fails_as_one) {
  Bundler bundler(homes, target, fails_as_one);
  for (Step& step : steps) bundler.add(std::move(step));
  return bundler.finish();
}

}  // namespace tegula::graph
