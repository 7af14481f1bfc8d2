#pragma once

#include <string>

#include "tegula/error.h"

namespace tegula::llm {

/// Logits that are NaN or infinite. Unlike the other errors with its code, it is no fault of the request's.
struct LogitsError : Error {
  explicit LogitsError(const std::string& message) : Error(ErrorCode::out_of_range, message) {}
};

}  // namespace tegula::llm
