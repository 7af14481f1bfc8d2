#include "codegen/ring.h"

#include <array>

#include "core/text.h"

namespace tegula::codegen {

std::string Ring::describe_means() const {
  constexpr std::array names{"stores", "asynchronous copies", "the producer's asynchronous copies", "TMA"};
  return str(names.at(means), ", ", slots, slots == 1 ? " stage" : " stages",
             cluster > 1 ? str(", shared by ", cluster, " blocks") : "");
}

std::string add_ring(Rings& rings, const Ring& ring) {
  return rings.emplace(str("ring", rings.size()), ring).first->first;
}

}  // namespace tegula::codegen
