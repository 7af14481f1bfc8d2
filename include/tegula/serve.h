// Models behind OpenAI's HTTP API. docs/serving.md lists the routes, the fields and the limits.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "tegula/embed.h"
#include "tegula/engine.h"

namespace tegula::serve {

struct Options {
  /// Any address but loopback needs an `api_key`.
  std::string host = "127.0.0.1";
  /// 0 takes a free one.
  int port = 8000;
  /// If it is not empty, requests must bear it, but for `/health` and the chat page.
  std::string api_key = {};
  /// The names by which clients or a proxy reach the server, besides its addresses and "localhost".
  std::vector<std::string> allowed_hosts = {};
  /// The sites, such as "https://app.example", whose pages may call it, besides its own.
  std::vector<std::string> allowed_origins = {};
  /// The most requests to the models that are under way at once. Any more get 429.
  std::int64_t max_requests = 320;
  /// Hears of the server's own faults, from any thread. It is never given a prompt.
  std::function<void(std::string_view)> on_fault = {};
};

/// Either may be absent. A request names one by its name.
struct Models {
  std::optional<llm::Engine> engine = {};
  std::string name = {};
  std::optional<Embedder> embedder = {};
  std::string embedder_name = {};
};

class Server {
 public:
  /// Takes the port at once, so that a mistake shows before a model is loaded. From then on the process ignores
  /// SIGPIPE.
  explicit Server(Options options = {});

  /// Such as "http://127.0.0.1:8000".
  std::string address() const;
  /// Serves until `stop` is requested. It then answers new requests with 503, and returns once those under way have
  /// finished. It can be called once.
  void run(Models models, const std::stop_token& stop);

 private:
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace tegula::serve
