#include "codegen/ring.h"

#include <array>

#include "core/text.h"

namespace tegula::codegen {

std::string Ring::describe_means() const {
  constexpr std::array names{"stores", "asynchronous copies", "the producer's asynchronous copies", "TMA"};
  return str(names.at(means), ", ", slots, slots == 1 ? " stage" : " stages",
             cluster > 1 ? str(", shared by ", cluster, " blocks") : "");
}

bool is_plain_row(const ir::Type& tile) {
  constexpr std::int64_t least_bytes = 128, most_columns = 256;
  return tile.shape.size() == 2 && tile.shape[0] == 1 && tile.shape[1] <= most_columns && tile.dtype != bool_ &&
         tile.shape[1] * itemsize(tile.dtype) >= least_bytes;
}

std::string add_ring(Rings& rings, const Ring& ring) {
  return rings.emplace(str("ring", rings.size()), ring).first->first;
}

}  // namespace tegula::codegen
