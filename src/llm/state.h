#pragma once

#include <algorithm>
#include <cstdint>

#include "tegula/dtype.h"
#include "tegula/shape.h"

namespace tegula::llm {

/// One tensor that a layer keeps for each sequence, from one step to the next.
struct State {
  enum class Kind : std::uint8_t {
    history,    ///< Something of every token, such as its keys.
    window,     ///< The same for the latest `window` tokens, in a ring: each lies at its position modulo `window`.
    recurrent,  ///< A summary of the text so far, which starts as zeros.
  };

  Kind kind = Kind::history;
  /// [heads, size] of one token, or the whole of a recurrent state.
  Shape shape;
  Dtype dtype = float32;
  /// If not 0, a token sees only so many, its own included.
  std::int64_t window = 0;

  /// For a batch of sequences of up to `capacity` tokens.
  Shape shape_for(std::int64_t batch, std::int64_t capacity) const {
    Shape whole = shape;
    whole.insert(whole.begin(), batch);
    if (kind == Kind::recurrent) return whole;
    whole.insert(whole.begin() + 2, kind == Kind::window ? std::min(window, capacity) : capacity);
    return whole;
  }

  /// Whether, after `length` tokens, it still holds all that it held at any earlier point.
  bool can_rewind(std::int64_t length) const {
    return kind == Kind::history || (kind == Kind::window && length <= window);
  }
};

}  // namespace tegula::llm
