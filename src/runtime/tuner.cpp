#include "runtime/tuner.h"

#include <algorithm>
#include <limits>
#include <mutex>
#include <set>
#include <span>
#include <sstream>

#include "core/lru_cache.h"
#include "core/text.h"
#include "device/disk_cache.h"
#include "device/failure_log.h"
#include "device/kernel_cache.h"
#include "device/memory_pool.h"
#include "graph/fusion.h"
#include "kernels/tuning.h"
#include "lang/carried.h"

namespace tegula::runtime {
namespace {

using kernels::ranked_choice;
using kernels::Variation;

constexpr int most_doublings = 2;
// Less than this is noise, and the rule's choice stays.
constexpr double least_gain = 0.03;
constexpr double never = std::numeric_limits<double>::infinity();

// Under these names a variation holds a hint itself, or 0 for the kernel's own.
constexpr const char* threads_hint = "threads";
constexpr const char* stages_hint = "stages";

/// The values that may come from what was loaded, as any float may.
std::set<ir::Value> find_data(const ir::Kernel& kernel) {
  std::set<ir::Value> data;
  const auto is_data = [&](ir::Value value) { return is_floating(kernel.type(value).dtype) || data.contains(value); };
  const auto spread = [&](const ir::Op& op) {
    if (op.regions.empty() || ir::has_combiner(op.code)) {
      if (ir::effects(op.code).reads || std::ranges::any_of(op.operands, is_data))
        data.insert(op.results.begin(), op.results.end());
      return;
    }
    for (const std::vector<ir::Value>& carried : ir::carried_values(op)) {
      if (std::ranges::any_of(carried, is_data)) data.insert(carried.begin(), carried.end());
    }
  };
  for (std::size_t known = SIZE_MAX; std::exchange(known, data.size()) != data.size();) ir::walk(kernel.body, spread);
  return data;
}

/// Whether `kernel` multiplies, and would do as much on zeros as on its real operands.
bool can_be_tuned(const ir::Kernel& kernel) {
  const std::set<ir::Value> data = find_data(kernel);
  const auto is_data = [&](ir::Value value) { return data.contains(value); };
  const auto is_looked_up = [&](const ir::Access::Axis& axis) { return is_data(axis.index) || is_data(axis.size); };
  bool multiplies = false;
  bool depends_on_values = false;
  ir::walk(kernel.body, [&](const ir::Op& op) {
    const std::size_t steering = op.code == ir::Opcode::for_ ? 3 : op.code == ir::Opcode::if_ ? 1 : 0;
    multiplies |= op.code == ir::Opcode::dot;
    depends_on_values |= (op.code == ir::Opcode::while_ && is_data(op.regions[0].yields[0])) ||
                         (ir::is_access(op.code) && std::ranges::any_of(ir::Access::of(op).axes, is_looked_up)) ||
                         std::ranges::any_of(std::span(op.operands).first(steering), is_data);
  });
  return multiplies && !depends_on_values;
}

lang::Call record(const graph::Step& step, const Target& target, Variation& variation) {
  const kernels::VariationScope scope(variation);
  lang::Call call = step.record(target);
  if (!target.has_threads()) return call;
  // The schedule can be varied in any kernel, a user's too.
  if (const int threads = variation[threads_hint]) call.kernel.hints.threads = threads;
  if (const int stages = variation[stages_hint]) call.kernel.hints.stages = stages;
  return call;
}

/// The other hints that are worth timing. Far too few threads would only spill, and take long to compile.
std::vector<std::pair<const char*, int>> hints_beside(const ir::Hints& own, const Target& target) {
  std::vector<std::pair<const char*, int>> hints;
  for (const int threads : own.threads > 0 ? std::vector{own.threads / 2, own.threads * 2} : std::vector{64, 128, 256})
    hints.emplace_back(threads_hint, threads);
  // Without asynchronous copies, a load is either one step ahead or not.
  for (const int stages : target.async_copy ? std::vector{2, 3, 4, 5, 6} : std::vector{1, 2}) {
    if (stages != own.stages) hints.emplace_back(stages_hint, stages);
  }
  return hints;
}

bool is_size(const std::string& name) { return name != ranked_choice && name != threads_hint && name != stages_hint; }

class Search {
 public:
  Search(const graph::Step& step, const Device& device) : step_(step), device_(device) {}

  /// Times the cost model's best candidates, and then other hints. At last it moves one size at a time, for as long as
  /// that pays.
  Variation descend(Variation best) {
    double fastest = seconds(best);
    const auto attempt = [&](const Variation& candidate) {
      const double time = tried_.contains(candidate) ? never : seconds(candidate);
      if (time >= fastest * (1 - least_gain)) return false;
      fastest = time;
      best = candidate;
      return true;
    };
    for (Variation candidate = best;
         best.contains(ranked_choice) && ++candidate[ranked_choice] < kernels::timed_ranks;) {
      attempt(candidate);
    }
    if (best.contains(threads_hint) && fastest < never) {
      const ir::Hints own = record(step_, device_.target(), best).kernel.hints;
      for (const auto& [name, hint] : hints_beside(own, device_.target())) {
        Variation candidate = best;
        candidate[name] = hint;
        attempt(candidate);
      }
    }
    for (bool improved = fastest < never; std::exchange(improved, false);) {
      for (const auto& [name, doublings] : Variation(best)) {
        for (const int change : {-1, 1}) {
          Variation candidate = best;
          candidate[name] = doublings + change;
          improved |= is_size(name) && std::abs(candidate[name]) <= most_doublings && attempt(candidate);
        }
      }
    }
    return best;
  }

 private:
  double seconds(Variation variation) {
    tried_.insert(variation);
    try {
      const lang::Call call = record(step_, device_.target(), variation);
      return time({device_.kernels().get(call.kernel), call.grid, bind(call), call.scalars});
    } catch (const Error& error) {
      if (error.code() == ErrorCode::device_lost || error.code() == ErrorCode::cancelled) throw;
      return never;  // It does not fit the device.
    }
  }

  double time(const backend::Launch& launch) const {
    backend::Device& backend = *device_.backend();
    const auto seconds_each = [&](int count) {
      const std::vector launches(count, launch);
      return backend.time([&] { backend.run(launches); }) / count;
    };
    seconds_each(1);
    const int count = static_cast<int>(std::clamp(1e-3 / seconds_each(1), 1.0, 64.0));
    return std::min({seconds_each(count), seconds_each(count), seconds_each(count)});
  }

  std::vector<backend::Binding> bind(const lang::Call& call) {
    std::vector<backend::Binding> bindings;
    for (const lang::Operand& operand : call.buffers) {
      const graph::Layout layout = graph::layout_of(operand);
      const std::int64_t size = itemsize(operand.dtype);
      std::shared_ptr<backend::Buffer>& buffer = scratch_[{bindings.size(), layout.end() * size}];
      if (!buffer) {
        buffer = device_.pool().allocate(layout.end() * size);
        device_.backend()->upload(*buffer, 0, std::vector<std::byte>(layout.end() * size));
      }
      bindings.push_back({buffer, layout.offset * size, layout.begin() * size, layout.end() * size});
    }
    return bindings;
  }

  const graph::Step& step_;
  const Device& device_;
  std::set<Variation> tried_;
  std::map<std::pair<std::size_t, std::int64_t>, std::shared_ptr<backend::Buffer>> scratch_;
};

std::string to_text(const Variation& variation) {
  std::string text;
  for (const auto& [name, doublings] : variation) text += str(name, ' ', doublings, '\n');
  return text;
}

Variation from_text(const std::string& text) {
  Variation variation;
  std::istringstream lines(text);
  std::string name;
  for (int number = 0; lines >> name >> number;) {
    variation[name] = is_size(name) ? std::clamp(number, -most_doublings, most_doublings) : std::max(number, 0);
  }
  return variation;
}

/// With `searches`, a choice that is not known yet is made.
lang::Call chosen_call(const graph::Step& step, const Device& device, bool searches) {
  Variation names;
  lang::Call call = record(step, device.target(), names);
  if (names.empty() || !can_be_tuned(call.kernel)) return call;

  const DeviceOptions& options = device.backend()->identity().options;
  std::string key = str("tuning 3 ", device.name(), ' ', device.description(), ' ', options.threads, ' ',
                        options.baseline, '\n', ir::to_string(call.kernel));
  for (const lang::Operand& operand : call.buffers) key += str(operand.shape, operand.strides);

  // One search at a time, or they would time each other.
  static std::mutex mutex;
  static LruCache<const std::string> known(4096);
  const std::scoped_lock lock(mutex);
  const std::string known_key = str(options.cache_folder.value_or("?"), '\n', key);
  std::shared_ptr<const std::string> choice = known.find(known_key);
  if (!choice) {
    backend::DiskCache disk(options.cache_folder);
    std::optional<std::string> text = disk.load(key);
    if (!text && !searches) return call;
    if (!text) {
      // No other work may be under way, or it would be timed too.
      device.failures().settle([&] {
        device.backend()->synchronize();
        text = to_text(Search(step, device).descend(names));
      });
      disk.store(key, *text);
    }
    choice = known.insert(known_key, std::make_shared<const std::string>(*text));
  }
  Variation chosen = from_text(*choice);
  return record(step, device.target(), chosen);
}

}  // namespace

lang::Call tuned_call(const graph::Step& step, const Device& device) { return chosen_call(step, device, true); }

lang::Call call_as_last_tuned(const graph::Step& step, const Device& device) {
  return chosen_call(step, device, false);
}

}  // namespace tegula::runtime
