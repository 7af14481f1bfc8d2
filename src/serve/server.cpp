// Who may ask, how many at once, and the routes.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <condition_variable>
#include <mutex>
#include <numeric>

#include "core/text.h"
#include "llm/engine/logits_error.h"
#include "serve/api_error.h"
#include "serve/exchange.h"
#include "serve_page.h"
#include "tegula/serve.h"

namespace tegula::serve {
namespace {

using Array = JsonValue::Array;
using Object = JsonValue::Object;

/// Beyond one for each request under way: idle ones, and those that are being refused.
constexpr std::size_t spare_connections = 2048;
/// Parsing and tokenizing take tens of times a body's size, so larger ones take turns.
constexpr std::size_t large_body_bytes = 256 << 10;

constexpr const char* page_policy =
    "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'";

std::string lower_case(std::string text) {
  for (char& letter : text) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return text;
}

/// Of "name:8000" or "[::1]:8000".
std::string host_name(const std::string& header) {
  return lower_case(header.starts_with('[') ? header.substr(1, header.find(']') - 1)
                                            : header.substr(0, header.find(':')));
}

/// In a time that does not tell how much of the key is right.
bool is_key(std::string_view given, std::string_view key) {
  std::size_t difference = given.size() ^ key.size();
  for (std::size_t i = 0; i < given.size(); ++i)
    difference |= static_cast<unsigned char>(given[i] ^ key[i % key.size()]);
  return difference == 0;
}

Options checked(Options options) {
  require(options.port >= 0 && options.port <= 65535, "the port is ", options.port, ", not 0 to 65535");
  require(options.max_requests > 0, "max_requests is ", options.max_requests);
  require(is_loopback(options.host) || !options.api_key.empty(), "other machines could reach \"", options.host,
          "\", so listening there needs an API key");
  for (std::string& host : options.allowed_hosts) host = host_name(host);
  for (std::string& origin : options.allowed_origins) {
    const std::size_t scheme = origin.find("://");
    require(scheme != std::string::npos && origin.find_first_of("/*", scheme + 3) == std::string::npos, "the origin \"",
            origin, "\" is not like https://app.example");
    origin = lower_case(origin);
  }
  return options;
}

std::string base64(std::span<const std::byte> bytes) {
  constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (std::size_t at = 0; at < bytes.size(); at += 3) {
    std::uint32_t group = 0;
    for (std::size_t i = 0; i < 3; ++i)
      group = group << 8 | (at + i < bytes.size() ? std::to_integer<std::uint32_t>(bytes[at + i]) : 0);
    for (std::size_t i = 0; i < 4; ++i) text += at + i <= bytes.size() ? digits[group >> (18 - 6 * i) & 63] : '=';
  }
  return text;
}

std::string embed(const Embedder& embedder, const std::string& name, const EmbeddingRequest& request) {
  const std::int64_t width = embedder.dimension(), kept = request.dimensions.value_or(width);
  if (kept > width)
    throw ApiError(400, str("dimensions is ", kept, ", but the model has ", width), "dimensions", "invalid_value");
  std::vector<std::vector<llm::TokenId>> texts;
  std::size_t tokens = 0;
  for (const std::string& text : request.texts)
    tokens += texts.emplace_back(embedder.tokenize(text, {request.prompt_name})).size();
  std::vector<float> values = embedder.embed(texts).to_vector<float>();

  Array data;
  for (std::size_t index = 0; index < texts.size(); ++index) {
    const std::span<float> vector = std::span(values).subspan(index * width, kept);
    if (kept < width && embedder.normalises()) {
      const double length = std::sqrt(std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.0));
      for (float& value : vector) value = static_cast<float>(value / std::max(length, 1e-12));
    }
    Object entry{{"object", "embedding"}, {"index", index}};
    entry.emplace_back("embedding", request.wants_base64 ? JsonValue(base64(std::as_bytes(vector)))
                                                         : JsonValue(Array(vector.begin(), vector.end())));
    data.emplace_back(std::move(entry));
  }
  Object response{
      {"object", "list"}, {"model", name}, {"usage", Object{{"prompt_tokens", tokens}, {"total_tokens", tokens}}}};
  response.emplace_back("data", std::move(data));
  return JsonValue(std::move(response)).dump();
}

/// Counts the requests under way, so as to bound them and to wait for them.
class Admissions {
 public:
  explicit Admissions(std::int64_t limit) : limit_(limit) {}

  /// The request is under way for as long as the result lasts.
  std::shared_ptr<void> admit() {
    const std::scoped_lock lock(mutex_);
    refuse_if_closed();
    if (count_ == limit_)
      throw ApiError(429, str(limit_, " requests are under way; try again later"), "", "queue_full");
    ++count_;
    return {this, [](Admissions* self) {
              const std::scoped_lock lock(self->mutex_);
              --self->count_;
              self->changed_.notify_all();
            }};
  }

  void refuse_if_closed() const {
    if (is_closed_) throw ApiError(503, "the server is shutting down");
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
    changed_.notify_all();
  }

  void wait_until_closed_and_idle() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_closed_ && count_ == 0; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::int64_t limit_, count_ = 0;
  std::atomic<bool> is_closed_ = false;
};

class Routes {
 public:
  Routes(const Options& options, Models models)
      : admissions(options.max_requests),
        options_(options),
        embedder_(std::move(models.embedder)),
        embedder_name_(std::move(models.embedder_name)) {
    if (models.engine) language_model_.emplace(*std::move(models.engine), std::move(models.name));
  }

  HttpResponse respond(const HttpRequest& request) {
    const std::string origin = lower_case(request.header("Origin"));
    HttpResponse response;
    try {
      check_host_and_origin(request.header("Host"), origin);
      response = route(request);
    } catch (...) {
      const ApiError error = current_error();
      response = {error.status(), error.to_json()};
    }
    if (request.method == "POST") metrics_.count_response(response.status);
    response.headers.insert(response.headers.end(),
                            {{"Cache-Control", "no-store"}, {"X-Content-Type-Options", "nosniff"}});
    if (response.status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
    if (response.status == 429) response.headers.emplace_back("Retry-After", "1");
    if (std::ranges::count(options_.allowed_origins, origin) > 0) {
      response.headers.insert(response.headers.end(), {{"Access-Control-Allow-Origin", origin},
                                                       {"Access-Control-Allow-Headers", "Authorization, *"}});
    }
    return response;
  }

  Admissions admissions;

 private:
  ApiError current_error() {
    try {
      throw;
    } catch (const ApiError& error) {
      return error;
    } catch (const llm::LogitsError& error) {
      return fault(error);
    } catch (const Error& error) {
      constexpr std::array of_requests{ErrorCode::invalid_argument, ErrorCode::out_of_range, ErrorCode::unsupported,
                                       ErrorCode::invalid_file};
      if (std::ranges::count(of_requests, error.code()) > 0) return {400, error.what()};
      if (error.code() == ErrorCode::unavailable) return {429, error.what(), "", "queue_full"};
      if (error.code() == ErrorCode::device_lost) has_lost_device_ = true;
      return fault(error);
    } catch (const std::exception& error) {
      return fault(error);
    }
  }

  ApiError fault(const std::exception& error) const {
    if (options_.on_fault) options_.on_fault(error.what());
    return {500, error.what()};
  }

  // A page from elsewhere can reach loopback through its visitor's browser: openly, or under a name of its own that it
  // has pointed here. An address cannot be pointed anywhere.
  void check_host_and_origin(const std::string& host, const std::string& origin) const {
    const std::string name = host_name(host);
    const bool is_own =
        is_loopback(name) || name == lower_case(options_.host) || (!is_loopback(options_.host) && is_ip_address(name));
    if (!is_own && std::ranges::count(options_.allowed_hosts, name) == 0) {
      throw ApiError(403,
                     str("the Host ", JsonValue(host).excerpt(), " is not this server's; --allow-host adds a name"), "",
                     "foreign_host");
    }
    const bool is_same = origin == "http://" + lower_case(host) || origin == "https://" + lower_case(host);
    if (!origin.empty() && !is_same && std::ranges::count(options_.allowed_origins, origin) == 0) {
      throw ApiError(
          403, str("the Origin ", JsonValue(origin).excerpt(), " may not call this server; --allow-origin adds one"),
          "", "foreign_origin");
    }
  }

  void check_key(const std::string& header) const {
    constexpr std::string_view scheme = "bearer ";
    if (options_.api_key.empty()) return;
    if (lower_case(header).starts_with(scheme) &&
        is_key(std::string_view(header).substr(scheme.size()), options_.api_key))
      return;
    throw ApiError(401, "the API key is missing or wrong; send it as Authorization: Bearer KEY", "", "invalid_api_key");
  }

  HttpResponse route(const HttpRequest& request) {
    const std::string& path = request.path;
    const auto is = [&](std::string_view method, std::string_view own) {
      if (path != own) return false;
      if (request.method == method || (request.method == "HEAD" && method == "GET")) return true;
      throw ApiError(405, str(own, " takes ", method));
    };
    if (request.method == "OPTIONS") return {.status = 204};
    if (is("GET", "/")) return {200, page_html, "text/html; charset=utf-8", {{"Content-Security-Policy", page_policy}}};
    if (is("GET", "/chat.js")) return {200, page_script, "text/javascript; charset=utf-8"};
    if (is("GET", "/health")) {
      admissions.refuse_if_closed();
      if (has_lost_device_) throw ApiError(503, "the device is lost");
      return {200, R"({"status":"ok"})"};
    }

    check_key(request.header("Authorization"));
    if (is("GET", "/metrics")) {
      const auto stats = language_model_ ? std::optional(language_model_->engine.stats()) : std::nullopt;
      return {200, metrics_.report(stats), "text/plain; version=0.0.4; charset=utf-8"};
    }
    if (is("GET", "/v1/models")) return {200, JsonValue(Object{{"object", "list"}, {"data", models()}}).dump()};
    if (is("POST", "/v1/chat/completions")) return generate(request, parse_chat_request);
    if (is("POST", "/v1/completions")) return generate(request, parse_completion_request);
    if (is("POST", "/v1/embeddings")) return embeddings(request);
    for (const JsonValue& model : models()) {
      if (is("GET", "/v1/models/" + *model.find("id")->string())) return {200, model.dump()};
    }
    throw ApiError(404, str("nothing is served at ", JsonValue(path).excerpt()));
  }

  Array models() const {
    Array list;
    const auto add = [&](const std::string& name, std::int64_t context) {
      list.emplace_back(Object{{"id", name},
                               {"object", "model"},
                               {"created", started_},
                               {"owned_by", "tegula"},
                               {"max_model_len", context}});
    };
    if (language_model_) add(language_model_->name, language_model_->engine.context());
    if (embedder_) add(embedder_name_, embedder_->max_tokens());
    return list;
  }

  /// `served` is null if there is no model for the route.
  static void check_model(const std::optional<std::string>& wanted, const std::string* served, std::string_view kind) {
    if (served != nullptr && wanted.value_or(*served) == *served) return;
    const std::string message =
        served == nullptr ? str("this server has no ", kind)
                          : str("this server's ", kind, " is \"", *served, "\", not ", JsonValue(*wanted).excerpt());
    throw ApiError(404, message, "model", "model_not_found");
  }

  std::unique_lock<std::mutex> turn_for(const std::string& body) {
    return body.size() > large_body_bytes ? std::unique_lock(large_body_) : std::unique_lock<std::mutex>();
  }

  HttpResponse generate(const HttpRequest& request, const auto& parse) {
    const Exchange::Context context{metrics_, Clock::now(), request.client_has_left};
    const std::shared_ptr<void> admission = admissions.admit();
    const auto [exchange, streams] = [&] {
      const std::string body = request.read_body();
      const auto turn = turn_for(body);
      auto parsed = parse(body);
      check_model(parsed.model, language_model_ ? &language_model_->name : nullptr, "language model");
      const bool wants_stream = parsed.streams;
      return std::pair(std::make_shared<Exchange>(*language_model_, std::move(parsed)), wants_stream);
    }();

    if (!streams) {
      std::optional<std::string> body = exchange->finish(context);
      if (!body) throw ApiError(499, "the client has left");
      return {200, *std::move(body)};
    }
    const auto stream = [this, admission, exchange, context](const Send& send) {
      try {
        if (!exchange->stream(context, send)) return;
      } catch (...) {
        send(str("data: ", current_error().to_json(), "\n\n"));
      }
      send("data: [DONE]\n\n");
    };
    return {.content_type = "text/event-stream", .headers = {{"X-Accel-Buffering", "no"}}, .stream = stream};
  }

  HttpResponse embeddings(const HttpRequest& request) {
    const std::shared_ptr<void> admission = admissions.admit();
    const std::string body = request.read_body();
    const std::scoped_lock turn(embedding_);  // One at a time bounds the memory, and a batch fills the device anyway.
    if (request.client_has_left()) throw ApiError(499, "the client has left");
    const EmbeddingRequest parsed = parse_embedding_request(body);
    check_model(parsed.model, embedder_ ? &embedder_name_ : nullptr, "embedding model");
    return {200, embed(*embedder_, embedder_name_, parsed)};
  }

  const Options& options_;
  std::optional<LanguageModel> language_model_;
  std::optional<Embedder> embedder_;
  std::string embedder_name_;
  std::int64_t started_ = unix_time();
  Metrics metrics_;
  std::mutex large_body_, embedding_;
  std::atomic<bool> has_lost_device_ = false;
};

}  // namespace

struct Server::State {
  explicit State(Options given)
      : options(checked(std::move(given))),
        http(options.host, options.port, options.max_requests + spare_connections) {}

  Options options;
  HttpServer http;
};

Server::Server(Options options) : state_(std::make_shared<State>(std::move(options))) {}

std::string Server::address() const {
  const std::string& host = state_->options.host;
  return str("http://", host.find(':') == std::string::npos ? host : str('[', host, ']'), ':', state_->http.port());
}

void Server::run(Models models, const std::stop_token& stop) {
  Routes routes(state_->options, std::move(models));
  const std::stop_callback on_stop(stop, [&] { routes.admissions.close(); });
  std::atomic<bool> has_failed = false;
  state_->http.start([&](const HttpRequest& request) { return routes.respond(request); },
                     [&] {
                       has_failed = true;
                       routes.admissions.close();
                     });
  routes.admissions.wait_until_closed_and_idle();
  state_->http.stop();
  if (has_failed) fail(ErrorCode::io, "cannot accept connections at ", address());
}

}  // namespace tegula::serve
