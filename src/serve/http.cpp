#include "serve/http.h"

// Many clients may connect in one instant, and an idle connection should not wake its thread often.
#define CPPHTTPLIB_LISTEN_BACKLOG 4096
#define CPPHTTPLIB_KEEPALIVE_TIMEOUT_CHECK_INTERVAL_USECOND 200000
#include <httplib.h>

#include "core/text.h"
#include "serve/api_error.h"

namespace tegula::serve {
namespace {

constexpr int transfer_seconds = 30;
/// Longer than clients and proxies keep an idle connection, so that they never use one as it closes.
constexpr int idle_seconds = 75;
/// A client that is still sending cannot read a refusal, so this much of a refused body is read and dropped.
constexpr std::size_t max_dropped_bytes = 64 << 20;
constexpr std::size_t max_path_bytes = 256;

/// cpp-httplib's own pool may leave a connection waiting for another to close.
class ThreadForEach : public httplib::TaskQueue {
 public:
  explicit ThreadForEach(std::size_t limit) : limit_(limit) {}

  bool enqueue(std::function<void()> connection) override {
    const std::scoped_lock lock(mutex_);
    join_finished();
    if (threads_.size() == limit_) return false;
    const auto own = threads_.emplace(threads_.end());
    try {
      *own = std::thread([this, own, connection = std::move(connection)] {
        connection();
        const std::scoped_lock lock(mutex_);
        finished_.push_back(own);
      });
    } catch (const std::system_error&) {
      threads_.erase(own);
      return false;
    }
    return true;
  }

  void shutdown() override {
    for (std::thread& thread : threads_) thread.join();
  }

 private:
  void join_finished() {
    for (const auto& thread : std::exchange(finished_, {})) {
      thread->join();
      threads_.erase(thread);
    }
  }

  std::size_t limit_;
  std::mutex mutex_;
  std::list<std::thread> threads_;
  std::vector<std::list<std::thread>::iterator> finished_;
};

std::string read_body(const httplib::Request& request, const httplib::ContentReader& reader) {
  const auto too_large = [] {
    return ApiError(413, str("the body has more than ", HttpServer::max_body_bytes, " bytes"));
  };
  if (request.is_multipart_form_data() || request.get_header_value("Content-Encoding", "identity") != "identity") {
    throw ApiError(415, "the body must be JSON, and not compressed");
  }
  if (request.get_header_value_u64("Content-Length") > HttpServer::max_body_bytes) throw too_large();
  std::string body;
  const bool is_whole = reader([&](const char* bytes, std::size_t size) {
    return body.append(bytes, size).size() <= HttpServer::max_body_bytes;
  });
  if (body.size() > HttpServer::max_body_bytes) throw too_large();
  if (!is_whole) throw ApiError(400, "the body did not arrive whole");
  return body;
}

void respond(const HttpServer::Handler& handler, const httplib::Request& request, httplib::Response& response,
             const httplib::ContentReader* reader) {
  HttpResponse own = handler({.method = request.method,
                              .path = request.path,
                              .header = [&](const char* name) { return request.get_header_value(name); },
                              .read_body = [&] { return reader == nullptr ? "" : read_body(request, *reader); },
                              .client_has_left = request.is_connection_closed});
  response.status = own.status;
  for (const auto& [name, value] : own.headers) response.set_header(name, value);
  if (!own.stream) return response.set_content(std::move(own.body), own.content_type);
  response.set_chunked_content_provider(
      own.content_type, [stream = std::move(own.stream)](std::size_t, httplib::DataSink& sink) {
        stream([&](std::string_view text) { return sink.write(text.data(), text.size()); });
        sink.done();
        return true;
      });
}

}  // namespace

bool is_ip_address(const std::string& host) {
  in6_addr address{};
  return inet_pton(AF_INET, host.c_str(), &address) == 1 || inet_pton(AF_INET6, host.c_str(), &address) == 1;
}

bool is_loopback(const std::string& host) {
  return host == "localhost" || host == "::1" || (host.starts_with("127.") && is_ip_address(host));
}

struct HttpServer::State {
  /// cpp-httplib closes only a socket that has listened.
  struct Listener : httplib::Server {
    ~Listener() override {
      if (!has_listened && svr_sock_ != INVALID_SOCKET) httplib::detail::close_socket(svr_sock_);
    }
    bool has_listened = false;
  };

  Listener server;
  int port = 0;
  std::thread thread;
};

HttpServer::HttpServer(const std::string& host, int port, std::size_t max_connections)
    : state_(std::make_unique<State>()) {
  httplib::Server& server = state_->server;
  server.new_task_queue = [max_connections] { return new ThreadForEach(max_connections); };
  server.set_tcp_nodelay(true)
      .set_read_timeout(transfer_seconds)
      .set_write_timeout(transfer_seconds)
      .set_keep_alive_timeout(idle_seconds)
      .set_keep_alive_max_count(10'000)
      .set_payload_max_length(max_dropped_bytes);
  // By default a second server would share the port, and take every other connection.
  server.set_socket_options([](socket_t socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });

  const std::string address = host == "localhost" ? "127.0.0.1" : host;
  errno = 0;
  state_->port = port == 0 ? server.bind_to_any_port(address) : server.bind_to_port(address, port) ? port : -1;
  if (state_->port > 0) return;
  const std::string reason = errno == EADDRINUSE ? "it is in use"
                             : errno == EACCES   ? "that needs privileges"
                                                 : "this machine has no such address";
  fail(ErrorCode::unavailable, "cannot listen on port ", port, " of ", host, ": ", reason);
}

HttpServer::~HttpServer() { stop(); }

int HttpServer::port() const { return state_->port; }

void HttpServer::start(const Handler& handler, std::function<void()> on_failure) {
  using Handled = httplib::Server::HandlerResponse;
  httplib::Server& server = state_->server;
  require(!std::exchange(state_->server.has_listened, true), "a server can run only once");
  // Only a route gets to read the body as it likes. Routes are regular expressions, which a long path must not reach.
  server.set_pre_routing_handler([handler](const httplib::Request& request, httplib::Response& response) {
    const bool is_routable =
        request.path.size() <= max_path_bytes && request.path.find_first_of("\r\n") == std::string::npos;
    if (request.method == "POST" && is_routable) return Handled::Unhandled;
    respond(handler, request, response, nullptr);
    return Handled::Handled;
  });
  server.Post(".*", [handler](const httplib::Request& request, httplib::Response& response,
                              const httplib::ContentReader& reader) { respond(handler, request, response, &reader); });
  server.set_error_handler([](const httplib::Request&, httplib::Response& response) {
    if (!response.body.empty()) return Handled::Unhandled;
    response.set_content(ApiError(response.status, httplib::status_message(response.status)).to_json(),
                         "application/json");
    return Handled::Handled;
  });

  state_->thread = std::thread([&server, on_failure = std::move(on_failure)] {
    if (!server.listen_after_bind()) on_failure();
  });
  server.wait_until_ready();
}

void HttpServer::stop() {
  if (!state_->thread.joinable()) return;
  state_->server.stop();
  state_->thread.join();
}

}  // namespace tegula::serve
