#include "graph/join_rows.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace tegula::graph {
namespace {

using kernels::Formula;
using kernels::Map;

/// Bounds the time to compile a kernel, and its registers.
constexpr std::size_t most_terms = 96;

/// A map over whole rows that can neither fail nor write over anything.
bool is_plain_row_map(const Step& step) {
  if (step.maps.size() != 1 || !step.overwrites.empty()) return false;
  const Map& map = step.maps.front();
  return map.formula.reduces_rows() && map.shifts.empty() &&
         std::ranges::none_of(map.formula.terms, [](const Formula::Term& term) {
           return std::holds_alternative<Formula::Lookup>(term.kind);
         });
}

/// Nothing unless `second` reads what `first` writes only at the very elements that it has just computed.
std::optional<Map> join(Map first, const Map& second) {
  if (first.formula.shape != second.formula.shape ||
      first.formula.terms.size() + second.formula.terms.size() > most_terms) {
    return {};
  }
  std::vector<int> numbers;
  for (Formula::Term term : second.formula.terms) {
    const auto* load = std::get_if<Formula::Load>(&term.kind);
    const auto written = load == nullptr ? first.outputs.end()
                                         : std::ranges::find(first.outputs, load->array.slot, &lang::Operand::slot);
    if (written == first.outputs.end()) {
      for (int& argument : term.arguments) argument = numbers[argument];
      numbers.push_back(first.formula.add(std::move(term)));
    } else if (layout_of(*written) == layout_of(load->array)) {
      numbers.push_back(first.formula.results[written - first.outputs.begin()]);
    } else {
      return {};
    }
  }
  for (const int result : second.formula.results) first.formula.results.push_back(numbers[result]);
  first.outputs.insert(first.outputs.end(), second.outputs.begin(), second.outputs.end());
  return first;
}

}  // namespace

void join_rows(Schedule& schedule, const Target& target) {
  std::vector<int> writes(schedule.types.size());
  for (const Step& step : schedule.steps) {
    for (const int value : step.writes) ++writes[value];
  }
  const auto writes_alone = [&](const Step& step) {
    return std::ranges::all_of(step.writes, [&](int value) { return writes[value] == 1; });
  };

  std::vector<Step> steps;
  std::vector<int> last_writer(writes.size(), -1);
  for (Step& step : schedule.steps) {
    // It can move up to the last step that it depends on.
    int place = -1;
    for (const int value : step.reads) place = std::max(place, last_writer[value]);
    std::optional<Map> both;
    if (place >= 0 && is_plain_row_map(step) && is_plain_row_map(steps[place]) && writes_alone(step) &&
        writes_alone(steps[place])) {
      both = join(steps[place].maps.front(), step.maps.front());
    }
    if (both &&
        count_bindings(both->sources(), target) + count_bindings(both->outputs, target) <= usable_bindings(target)) {
      Step joined = Step::of_map(steps[place].name + '_' + step.name, *std::move(both));
      joined.ops = std::move(steps[place].ops);
      joined.ops.insert(joined.ops.end(), step.ops.begin(), step.ops.end());
      steps[place] = std::move(joined);
    } else {
      place = static_cast<int>(steps.size());
      steps.push_back(std::move(step));
    }
    for (const int value : steps[place].writes) last_writer[value] = place;
  }
  schedule.steps = std::move(steps);
}

}  // namespace tegula::graph
