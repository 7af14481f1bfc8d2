#include "graph/node.h"

#include <atomic>

#include "core/extent.h"

namespace tegula::graph {
namespace {

std::uint64_t next_serial() {
  static std::atomic<std::uint64_t> count = 0;
  return count++;
}

}  // namespace

std::int64_t Type::bytes() const { return element_count(shape) * itemsize(dtype); }

Operation::Operation(std::shared_ptr<const Primitive> primitive, std::vector<Node> inputs, std::vector<Type> types)
    : primitive(std::move(primitive)), inputs(std::move(inputs)), types(std::move(types)), serial(next_serial()) {}

Operation::~Operation() {
  // The outermost destructor on a thread lets go of the inputs of all those that it sets off.
  thread_local std::vector<std::vector<Node>>* outermost = nullptr;
  std::vector<std::vector<Node>> orphans;
  (outermost != nullptr ? *outermost : orphans).push_back(std::move(inputs));
  if (outermost != nullptr) return;
  outermost = &orphans;
  while (!orphans.empty()) {
    const std::vector<Node> released = std::move(orphans.back());
    orphans.pop_back();
  }
  outermost = nullptr;
}

}  // namespace tegula::graph
