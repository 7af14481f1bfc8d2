#pragma once

#include <string>
#include <utility>

#include "formats/json_value.h"
#include "tegula/error.h"

namespace tegula::serve {

/// A refusal, as OpenAI's API words it. `field` is the request's at fault, and `reason` a word for programs.
class ApiError : public Error {
 public:
  ApiError(int status, const std::string& message, std::string field = {}, std::string reason = {})
      : Error(ErrorCode::invalid_argument, message),
        status_(status),
        field_(std::move(field)),
        reason_(std::move(reason)) {}

  int status() const { return status_; }

  std::string to_json() const {
    const auto or_null = [](const std::string& text) { return text.empty() ? JsonValue() : JsonValue(text); };
    const char* type = status_ >= 500 ? "server_error" : status_ == 429 ? "rate_limit_error" : "invalid_request_error";
    JsonValue::Object error{
        {"message", what()}, {"type", type}, {"param", or_null(field_)}, {"code", or_null(reason_)}};
    return JsonValue(JsonValue::Object{{"error", std::move(error)}}).dump();
  }

 private:
  int status_;
  std::string field_, reason_;
};

}  // namespace tegula::serve
