#include "graph/region.h"

#include <algorithm>

#include "core/text.h"

namespace tegula::graph {

std::string to_string(Control::Kind kind) {
  switch (kind) {
    case Control::Kind::call: return "remat";
    case Control::Kind::branch: return "cond";
    case Control::Kind::loop: return "while_loop";
    case Control::Kind::scan: return "scan";
  }
  return {};
}

std::string Region::parameters() const {
  std::string key = "\n";
  for (const std::int64_t number : {std::int64_t{control_.carries}, std::int64_t{control_.scanned}, control_.length,
                                    std::int64_t{control_.reverse}}) {
    append_key(key, number);
  }
  for (const Body& body : bodies_) {
    key += cache_key(body.graph);
    for (const int source : body.sources) append_key(key, source);
    for (const Use& result : body.results) {
      append_key(key, result.value);
      append_key(key, result.layout);
    }
  }
  return key;
}

void Region::schedule(const Op& /*op*/, Scheduler& /*scheduler*/) const {
  fail(ErrorCode::unsupported, name(), " cannot be part of a fixed list of launches, such as an export");
}

const Region* as_region(const Op& op) { return dynamic_cast<const Region*>(op.primitive.get()); }

bool has_regions(const Graph& graph) { return std::ranges::any_of(graph.ops, as_region); }

}  // namespace tegula::graph
