// HTTP, apart from what is served. Only its source includes cpp-httplib.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tegula::serve {

struct HttpRequest {
  std::string method, path;
  /// Empty if it is absent.
  std::function<std::string(const char* name)> header;
  /// Of a POST. Throws an `ApiError` if it is too large or does not arrive.
  std::function<std::string()> read_body;
  /// May be kept for as long as the response lasts.
  std::function<bool()> client_has_left;
};

/// Sends text that is not empty, and says whether the client still takes it.
using Send = std::function<bool(std::string_view)>;

struct HttpResponse {
  int status = 200;
  std::string body = {};
  std::string content_type = "application/json";
  std::vector<std::pair<std::string, std::string>> headers = {};
  /// In place of the body. It must not throw.
  std::function<void(const Send&)> stream = {};
};

bool is_ip_address(const std::string& host);
bool is_loopback(const std::string& host);

/// Each connection has a thread.
class HttpServer {
 public:
  /// It must not throw.
  using Handler = std::function<HttpResponse(const HttpRequest&)>;

  static constexpr std::size_t max_body_bytes = 8 << 20;

  /// Takes the port.
  HttpServer(const std::string& host, int port, std::size_t max_connections);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

  int port() const;
  /// Starts to serve, on other threads. `on_failure` is called if it can accept no more connections.
  void start(const Handler& handler, std::function<void()> on_failure);
  /// Cuts off the streams that have not begun, and waits for all else.
  void stop();

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace tegula::serve
