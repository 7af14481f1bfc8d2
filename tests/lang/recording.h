// Records kernels without a device, to look at their IR.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "core/extent.h"
#include "lang/trace.h"
#include "tegula/error.h"

namespace tegula::lang::test {

using ir::Opcode;

inline Operand dense(int slot, Dtype dtype, const Shape& shape) {
  return {slot, dtype, shape, row_major_strides(shape)};
}

inline Call record(const std::function<void()>& body, Grid grid = {}, const Target& target = {}) {
  return trace("test", target, [&] {
    body();
    return grid;
  });
}

inline std::string text(const std::function<void()>& body) { return to_string(record(body).kernel); }

/// A tile that nothing is known about. Another `slot` gives another.
inline Tile some(Dtype dtype, const Shape& shape = {}, int slot = 0) {
  return load(input(dense(slot, dtype, shape)), std::vector<Tile>(shape.size(), 0), shape);
}

/// Stores `tile`, so that it is not dead.
inline void keep(const Tile& tile) {
  store(output(dense(99, tile.dtype(), tile.shape())), std::vector<Tile>(tile.ndim(), 0), tile);
}

/// The operations with that code, in order, at any depth.
inline std::vector<ir::Op> find(const ir::Region& region, Opcode code) {
  std::vector<ir::Op> found;
  walk(region, [&](const ir::Op& op) {
    if (op.code == code) found.push_back(op);
  });
  return found;
}

inline std::vector<ir::Op> find(const Call& call, Opcode code) { return find(call.kernel.body, code); }

inline void expect_error(const std::function<void()>& action, const std::string& message,
                         ErrorCode code = ErrorCode::invalid_argument) {
  try {
    action();
    ADD_FAILURE() << "no error; expected: " << message;
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), code) << error.what();
    EXPECT_PRED_FORMAT2(testing::IsSubstring, message, error.what());
  }
}

}  // namespace tegula::lang::test
