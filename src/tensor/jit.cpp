#include "tegula/jit.h"

#include <algorithm>

#include "runtime/explain.h"
#include "tensor/apply.h"
#include "tensor/promotion.h"
#include "tensor/tape.h"
#include "tensor/trace_cache.h"
#include "tensor/tracing.h"

namespace tegula {

using namespace tensor;

namespace {

/// Gives every tensor a device, and gives the tensors.
std::vector<Tensor> place_tensors(Arguments& arguments) {
  std::vector<Tensor> tensors;
  tensors.reserve(arguments.size());
  for (const JitCache::Argument& argument : arguments) {
    if (const Tensor* tensor = argument.value.tensor()) tensors.push_back(*tensor);
  }
  const std::optional<Device> device = common_device("jit", tensors);
  auto next = tensors.begin();
  for (JitCache::Argument& argument : arguments) {
    if (argument.value.tensor() == nullptr) continue;
    if (!next->node()->value->device) argument.value = *next = place(*next, device);
    ++next;
  }
  return tensors;
}

bool is_followed(const JitCache::Argument& argument) {
  return argument.value.tensor() != nullptr && Tape::any_follows(*argument.value.tensor());
}

}  // namespace

JitCache::Results TraceCache::call(Arguments& arguments, const std::string& key, const JitCache::Body& body) {
  if (TraceScope::current() != 0 || Tape::encloses_thread() || std::ranges::any_of(arguments, is_followed)) {
    std::vector<Tensor> tensors;
    tensors.reserve(arguments.size());
    for (const auto& [value, donated] : arguments) {
      tensors.push_back(value.tensor() != nullptr ? *value.tensor() : weak_constant(*value.scalar()));
    }
    return body(std::move(tensors));
  }

  eval(place_tensors(arguments));
  std::string full_key = signature(arguments) + '|' + key;
  std::shared_ptr<const TracedFunction> function = functions_.find(full_key);
  if (!function) {
    const auto traced = std::make_shared<TracedFunction>(arguments, body);
    traced->compile();
    function = functions_.insert(std::move(full_key), traced);
  }
  return function->run(arguments);
}

struct JitCache::State : TraceCache {
  using TraceCache::TraceCache;
};

JitCache::JitCache(std::size_t capacity) : state_(std::make_shared<State>(capacity)) {}

std::size_t JitCache::size() const { return state_->size(); }

JitCache::Results JitCache::call(std::vector<Argument> arguments, const std::string& key, const Body& body) const {
  return state_->call(arguments, key, body);
}

Explanation JitCache::explain(std::vector<Argument> arguments, const Body& body, const ExplainOptions& options) {
  place_tensors(arguments);
  const TracedFunction function(arguments, body);
  return runtime::explain(function.graph(), function.device(), options);
}

}  // namespace tegula
