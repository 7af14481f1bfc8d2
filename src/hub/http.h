#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "hub/wait.h"

namespace tegula::hub {

struct Response {
  std::string url;  ///< That was asked for.
  long status = 0;
  std::map<std::string, std::string> headers;  ///< With names in lower case.
  std::string redirect;                        ///< An absolute URL, or empty.

  bool succeeded() const { return status == 200 || status == 206; }
  /// Empty if there is none.
  std::string header(const std::string& name) const;
};

struct Request {
  std::string url;
  std::vector<std::string> headers;
  std::chrono::seconds timeout;  ///< How long the server may stay silent.
  /// Takes the body of a successful response, a piece at a time. Without it, the request is a HEAD.
  std::function<void(const Response&, std::string_view)> on_body;
};

/// Sends one request at a time through libcurl, and keeps connections open between them.
class HttpClient {
 public:
  HttpClient(std::string certificates, Poll poll) : certificates_(std::move(certificates)), poll_(std::move(poll)) {}

  /// Follows no redirect. Throws `unavailable` unless a whole response arrives.
  Response send(const Request& request);

 private:
  std::string certificates_;
  Poll poll_;
  std::shared_ptr<void> handle_;
};

}  // namespace tegula::hub
