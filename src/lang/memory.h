// What loads, stores and atomics share.
#pragma once

#include "lang/view.h"

namespace tegula::lang {

/// An operand of an access is a scalar, or has the tile's shape.
Value spread(Recorder& recorder, Value value, const Shape& shape);

/// The access to a tile of `shape` at `origin`, without its data. `name` is the function, for its errors.
ir::Access locate(Recorder& recorder, const char* name, const Recorder::ViewState& view,
                  const std::vector<Tile>& origin, const Shape& shape, const std::optional<Tile>& mask);

}  // namespace tegula::lang
