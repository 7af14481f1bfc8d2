#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hub/digest.h"
#include "hub/http.h"
#include "hub/settings.h"

namespace tegula::hub {

struct RemoteFile {
  std::string name;
  std::string commit;  ///< Of a missing file, only if the hub confirms that this commit lacks it.
  bool exists = false;
  std::string etag;  ///< Names the content.
  std::optional<std::int64_t> size;
  std::vector<Hash> hashes;  ///< The ETag is one of these. None if it may be anything.
};

bool is_commit(std::string_view revision);

struct Listing {
  std::string commit;
  std::vector<std::string> files;
};

/// One model's repository on the hub.
class Remote {
 public:
  /// Takes bytes of a file, and their offset in it.
  using Sink = std::function<void(std::int64_t, std::string_view)>;

  /// While the hub says that it is busy, requests are sent again, if the caller `waits`.
  Remote(const Settings& settings, std::string model, const Poll& poll, bool waits)
      : settings_(settings), model_(std::move(model)), poll_(poll), waits_(waits), http_(settings.certificates, poll) {}

  Listing list(const std::string& revision);
  RemoteFile look_up(const std::string& revision, const std::string& name);
  /// Asks for the file from `offset` on. A server may send it from the start instead.
  void read(const RemoteFile& file, std::int64_t offset, const Sink& sink);

 private:
  std::string url_of(const std::string& revision, const std::string& name) const;
  bool is_on_hub(std::string_view url) const;
  Response send(const Request& request);
  Response follow(Request request);
  Response persist(const Request& request);
  std::vector<Hash> hashes_of(const std::string& name, const Response& response) const;
  [[noreturn]] void fail_with(const Response& response, const std::string& revision, const std::string& name) const;

  Settings settings_;
  std::string model_;
  Poll poll_;
  bool waits_;
  int retries_ = 0;  ///< Since the last answer.
  HttpClient http_;
};

}  // namespace tegula::hub
