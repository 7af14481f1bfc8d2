#pragma once

#include <optional>
#include <vector>

#include "lang/recorder.h"

namespace tegula::lang {

struct View::State {
  struct Axis {
    Value size, stride;
    std::optional<Value> position;  ///< Set by `operator[]`, which hides the axis.
    bool narrowed = false;
    bool stepped = false;
    std::optional<std::int64_t> asked;  ///< The extent that it was narrowed to, if that was a plain number.
  };

  std::uint64_t recording = 0;
  Scope scope;
  int buffer = 0;
  bool writable = false;
  int alignment = 1;  ///< The origin and every stride but 1 are multiples of this many bytes.
  Operand whole;      ///< The argument before any narrowing, in this view's dtype.
  Value offset;
  std::vector<Axis> axes;  ///< One for each of `whole`; the hidden ones come first.
  int hidden = 0;

  std::size_t rank() const { return axes.size() - static_cast<std::size_t>(hidden); }
};

}  // namespace tegula::lang
