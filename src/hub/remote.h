#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "hub/http.h"
#include "hub/settings.h"

namespace tegula::hub {

struct RemoteFile {
  std::string name;
  std::string commit;  ///< Of a missing file, only if the hub confirms that this commit lacks it.
  bool exists = false;
  std::string etag;  ///< Names the content.
  std::optional<std::int64_t> size;
  bool etag_is_sha256 = false;
};

bool is_commit(std::string_view revision);

/// One model's repository on the hub.
class Remote {
 public:
  /// Takes bytes of a file, and their offset in it.
  using Sink = std::function<void(std::int64_t, std::string_view)>;

  Remote(const Settings& settings, std::string model, std::stop_token stop)
      : settings_(settings), model_(std::move(model)), http_(settings.certificates, std::move(stop)) {}

  RemoteFile look_up(const std::string& revision, const std::string& name);
  /// Asks for the file from `offset` on. A server may send it from the start instead.
  void read(const RemoteFile& file, std::int64_t offset, const Sink& sink);

 private:
  std::string url_of(const std::string& revision, const std::string& name) const;
  bool is_on_hub(std::string_view url) const;
  Response send(const Request& request);
  Response follow(Request request);
  [[noreturn]] void fail_with(const Response& response, const std::string& revision, const std::string& name) const;

  Settings settings_;
  std::string model_;
  HttpClient http_;
};

}  // namespace tegula::hub
