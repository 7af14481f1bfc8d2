#include "tegula/jit.h"

#include "core/lru_cache.h"
#include "runtime/explain.h"
#include "tensor/promotion.h"
#include "tensor/traced_function.h"

namespace tegula {

using namespace tensor;

struct JitCache::State : LruCache<const TracedFunction> {
  using LruCache::LruCache;
};

JitCache::JitCache(std::size_t capacity) : state_(std::make_shared<State>(capacity)) {}

std::size_t JitCache::size() const { return state_->size(); }

JitCache::Results JitCache::call(std::vector<Argument> arguments, const std::string& key, const Body& body) const {
  if (is_nested(arguments)) {
    std::vector<Tensor> tensors;
    tensors.reserve(arguments.size());
    for (const auto& [value, donated] : arguments) {
      tensors.push_back(value.tensor() != nullptr ? *value.tensor() : weak_constant(*value.scalar()));
    }
    return body(std::move(tensors));
  }

  eval(place_tensors(arguments));
  std::string full_key = signature(arguments) + '|' + key;
  std::shared_ptr<const TracedFunction> function = state_->find(full_key);
  if (!function) {
    const auto traced = std::make_shared<TracedFunction>(arguments, body);
    traced->compile();
    function = state_->insert(std::move(full_key), traced);
  }
  return function->run(arguments);
}

Explanation JitCache::explain(std::vector<Argument> arguments, const Body& body, const ExplainOptions& options) {
  place_tensors(arguments);
  const TracedFunction function(arguments, body);
  return runtime::explain(function.graph(), function.device(), options);
}

}  // namespace tegula
