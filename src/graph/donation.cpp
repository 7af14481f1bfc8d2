#include "graph/donation.h"

#include <algorithm>
#include <map>

namespace tegula::graph {
namespace {

using kernels::Formula;

/// A counter or a key saves nothing, and its step could no longer share a launch with those that read it.
constexpr std::int64_t few_bytes = 16;

class Rehouser {
 public:
  Rehouser(const Graph& graph, Schedule& schedule, std::vector<int>& homes)
      : schedule_(schedule), homes_(homes), vacant_(homes.size()), homeless_(homes.size()), last_read_(homes.size()) {
    for (const Graph::Input& input : graph.inputs) vacant_[input.value] = input.donated && is_large(input.value);
    for (const int output : graph.outputs) homeless_[output] = homes[output] == output && is_large(output);
    for (int value = 0; value < std::ssize(homes); ++value) {
      if (homes[value] != value) vacant_[homes[value]] = false;
    }
    for (int time = 0; time < std::ssize(schedule.steps); ++time) {
      for (const int value : schedule.steps[time].reads) last_read_[value] = time;
    }
  }

  void update_in_place() {
    std::vector<bool> begun(homes_.size());
    for (int time = 0; time < std::ssize(schedule_.steps); ++time) {
      Step& step = schedule_.steps[time];
      if (step.maps.size() == 1 && step.maps.front().shifts.empty()) {
        for (const lang::Operand& output : step.maps.front().outputs) {
          if (homeless_[output.slot] && !begun[output.slot]) update_in_place(step, time, output);
        }
      }
      for (const int value : step.writes) begun[value] = true;
    }
  }

  void move_into_dead_inputs() {
    std::multimap<std::int64_t, int> dead;  // By their bytes.
    for (int time = 0; time < std::ssize(schedule_.steps); ++time) {
      const Step& step = schedule_.steps[time];
      for (const int value : step.writes) {
        if (!homeless_[value]) continue;
        homeless_[value] = false;
        const auto found = dead.lower_bound(bytes(value));
        if (found != dead.end() && found->first == bytes(value)) homes_[value] = dead.extract(found).mapped();
      }
      for (const int value : step.reads) {
        if (!vacant_[value] || last_read_[value] != time) continue;
        vacant_[value] = false;
        dead.emplace(bytes(value), value);
      }
    }
  }

 private:
  std::int64_t bytes(int value) const { return schedule_.types[value].bytes(); }
  bool is_large(int value) const { return bytes(value) > few_bytes; }

  /// Whether `formula` reads each element of `value` only for the element of `output` that would take its place.
  static bool reads_in_step(const Formula& formula, int value, const lang::Operand& output) {
    return std::ranges::all_of(formula.terms, [&](const Formula::Term& term) {
      if (const auto* lookup = std::get_if<Formula::Lookup>(&term.kind)) return lookup->array.slot != value;
      const auto* load = std::get_if<Formula::Load>(&term.kind);
      return load == nullptr || load->array.slot != value ||
             (load->array.dtype == output.dtype && layout_of(load->array) == layout_of(output));
    });
  }

  void update_in_place(Step& step, int time, const lang::Operand& output) {
    Formula& formula = step.maps.front().formula;
    const auto old = std::ranges::find_if(step.reads, [&](int value) {
      return vacant_[value] && last_read_[value] == time && bytes(value) == bytes(output.slot) &&
             reads_in_step(formula, value, output);
    });
    if (old == step.reads.end()) return;
    // One operand for both tells the kernel's compiler that the store must follow the load.
    for (Formula::Term& term : formula.terms) {
      auto* load = std::get_if<Formula::Load>(&term.kind);
      if (load != nullptr && load->array.slot == *old) load->array = output;
    }
    step.overwrites.push_back({*old, output.slot});
    homes_[output.slot] = *old;
    vacant_[*old] = homeless_[output.slot] = false;
  }

  Schedule& schedule_;
  std::vector<int>& homes_;
  // By value.
  std::vector<bool> vacant_;
  std::vector<bool> homeless_;
  std::vector<int> last_read_;
};

}  // namespace

void reuse_donations(const Graph& graph, Schedule& schedule, std::vector<int>& homes) {
  Rehouser rehouser(graph, schedule, homes);
  rehouser.update_in_place();
  rehouser.move_into_dead_inputs();
}

}  // namespace tegula::graph
