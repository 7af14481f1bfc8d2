#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

namespace tegula::hub {

struct Response {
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

void throw_if_stopped(const std::stop_token& stop);

/// Sends one request at a time through libcurl, and keeps connections open between them.
class HttpClient {
 public:
  HttpClient(std::string certificates, std::stop_token stop)
      : certificates_(std::move(certificates)), stop_(std::move(stop)) {}

  /// Follows no redirect. Throws `unavailable` unless a whole response arrives.
  Response send(const Request& request);

 private:
  std::string certificates_;
  std::stop_token stop_;
  std::shared_ptr<void> handle_;
};

}  // namespace tegula::hub
