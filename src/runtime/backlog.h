// The values of one device that have been asked for and not yet computed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "graph/node.h"

namespace tegula::runtime {

/// Threads may share it. The members that give values need the lock that guards their producers.
class Backlog {
 public:
  using List = std::vector<std::shared_ptr<graph::Value>>;

  /// Notes the results of a new operation. Says whether so much has been added that `hoarders` should be asked.
  bool add(std::span<const std::shared_ptr<graph::Value>> results);

  /// The values to compute now, because their recipes alone keep much more memory alive than they would take.
  static List hoarders(const List& pending);
  /// The values that are made directly of `value`.
  static List readers(const List& pending, const graph::Value& value);

  /// All that are still to be computed, the oldest first.
  List pending();

 private:
  std::mutex mutex_;
  std::vector<std::weak_ptr<graph::Value>> values_;
  double added_bytes_ = 0;
  std::size_t next_review_ = 0;  // A size of `values_`.
};

}  // namespace tegula::runtime
