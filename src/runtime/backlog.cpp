#include "runtime/backlog.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

namespace tegula::runtime {
namespace {

using graph::Value;

/// What recipes may keep alive before they are run.
constexpr double most_bytes = 32 << 20;
/// What an operation counts as. It takes less, but planning a program takes more than linear time.
constexpr double operation_bytes = 4 << 10;

double bytes_of(const Value& value) { return static_cast<double>(value.type.bytes()); }

}  // namespace

bool Backlog::add(std::span<const std::shared_ptr<Value>> results) {
  double bytes = operation_bytes;
  for (const graph::Node& input : results.front()->producer->inputs) bytes += bytes_of(*input.value);
  const std::scoped_lock lock(mutex_);
  values_.insert(values_.end(), results.begin(), results.end());
  added_bytes_ += bytes;
  return added_bytes_ >= most_bytes && values_.size() >= next_review_;
}

Backlog::List Backlog::pending() {
  const std::scoped_lock lock(mutex_);
  List pending;
  for (const std::weak_ptr<Value>& weak : values_) {
    if (std::shared_ptr<Value> value = weak.lock()) pending.push_back(std::move(value));
  }
  std::erase_if(pending, [](const auto& value) { return !value->producer; });
  values_.assign(pending.begin(), pending.end());
  added_bytes_ = 0;
  // A review takes time in proportion to the backlog, so that must grow by a fraction first.
  next_review_ = values_.size() + values_.size() / 8;
  return pending;
}

Backlog::List Backlog::hoarders(const List& pending) {
  struct Use {
    int references = 0;
    double hoard = 0;  ///< The bytes that only its recipe keeps alive.
  };
  std::unordered_map<const Value*, Use> uses;
  const graph::Operation* previous = nullptr;
  for (const std::shared_ptr<Value>& value : pending) {
    ++uses[value.get()].references;
    if (std::exchange(previous, value->producer.get()) == value->producer.get()) continue;
    for (const graph::Node& input : value->producer->inputs) ++uses[input.value.get()].references;
  }
  const auto is_held = [&](const std::shared_ptr<Value>& value) {
    return value.use_count() > uses[value.get()].references;
  };

  List hoarders;
  double total = 0;
  for (const std::shared_ptr<Value>& value : pending) {
    double hoard = operation_bytes;
    for (const graph::Node& input : value->producer->inputs) {
      if (is_held(input.value)) continue;
      // Each reader is charged its share.
      const Use& use = uses[input.value.get()];
      hoard +=
          input.value->storage ? bytes_of(*input.value) / use.references : use.hoard / std::max(use.references - 1, 1);
    }
    uses[value.get()].hoard = hoard;
    if (!is_held(value) || hoard < 2 * bytes_of(*value) || hoard <= operation_bytes) continue;
    hoarders.push_back(value);
    total += hoard;
  }
  return total >= most_bytes ? hoarders : List();
}

Backlog::List Backlog::readers(const List& pending, const Value& value) {
  List readers;
  std::ranges::copy_if(pending, std::back_inserter(readers), [&](const std::shared_ptr<Value>& reader) {
    return std::ranges::any_of(reader->producer->inputs,
                               [&](const graph::Node& input) { return input.value.get() == &value; });
  });
  return readers;
}

}  // namespace tegula::runtime
