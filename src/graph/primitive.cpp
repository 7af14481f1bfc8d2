#include "graph/primitive.h"

#include "core/text.h"
#include "graph/rules.h"

namespace tegula::graph {

std::vector<Tensor> Primitive::vjp(const Backward&) const {
  fail(ErrorCode::unsupported, name(), ": has no derivative; give it one with custom_vjp, or use stop_gradient");
}

std::vector<Tensor> Primitive::jvp(const Forward&) const { return {}; }

std::vector<Tensor> Primitive::batch(const Batch&) const {
  fail(ErrorCode::unsupported, name(), ": has no rule for vmap");
}

}  // namespace tegula::graph
