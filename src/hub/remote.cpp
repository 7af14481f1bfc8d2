#include "hub/remote.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>

#include "core/file.h"
#include "core/text.h"
#include "formats/json.h"

namespace tegula::hub {
namespace {

using std::chrono::seconds;

constexpr int max_redirects = 10;
constexpr int max_retries = 5;
constexpr std::size_t max_listing_bytes = 1 << 24;
constexpr seconds max_backoff{8};
constexpr seconds max_pause{600};                        // The hub counts requests over five minutes.
constexpr std::int64_t max_git_file_bytes = 10'000'000;  // The hub keeps larger ones in its storage.

bool is_unreserved(unsigned char letter) {
  return (letter < 0x80 && std::isalnum(letter) != 0) || letter == '-' || letter == '_' || letter == '.';
}

bool is_hash(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string escape(std::string_view text, bool keep_slashes) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  std::string escaped;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    escaped += is_unreserved(byte) || (keep_slashes && letter == '/') ? str(letter)
                                                                      : str('%', digits[byte / 16], digits[byte % 16]);
  }
  return escaped;
}

// "https://host:port"
std::string_view origin_of(std::string_view url) { return url.substr(0, url.find('/', url.find("//") + 2)); }

std::optional<std::int64_t> leading_count(std::string_view text) {
  std::int64_t count = -1;
  std::from_chars(text.data(), text.data() + text.size(), count);
  return count < 0 ? std::nullopt : std::optional(count);
}

// A large file is a redirect to its storage, and the redirect itself describes it in x-linked-* headers.
std::string etag_of(const Response& response) {
  std::string etag = response.header(response.headers.contains("x-linked-etag") ? "x-linked-etag" : "etag");
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

std::optional<std::int64_t> size_of(const Response& response) {
  if (const auto size = leading_count(response.header("x-linked-size"))) return size;
  return response.succeeded() ? leading_count(response.header("content-length")) : std::nullopt;
}

// From "content-range: bytes 100-199/200".
std::int64_t first_offset(const Response& response) {
  if (response.status != 206) return 0;
  const std::string range = response.header("content-range");
  return leading_count(std::string_view(range).substr(range.find(' ') + 1)).value_or(-1);
}

bool is_busy(const Response& response) {
  return std::ranges::count(std::array<long, 6>{408, 429, 500, 502, 503, 504}, response.status) > 0;
}

// From `ratelimit: "resolvers";r=0;t=55`, which says that no requests remain for 55 seconds, or from "retry-after".
std::optional<seconds> requested_pause(const Response& response) {
  std::string limit = response.header("ratelimit");
  std::erase(limit, ' ');
  constexpr std::string_view exhausted = ";r=0;t=";
  const std::size_t at = limit.find(exhausted);
  const bool is_exhausted = response.status == 429 && at != std::string::npos;
  const auto count = leading_count(is_exhausted ? limit.substr(at + exhausted.size()) : response.header("retry-after"));
  return count ? std::optional(seconds(*count)) : std::nullopt;
}

}  // namespace

bool is_commit(std::string_view revision) { return is_hash(revision, 40); }

Listing Remote::list(const std::string& revision) {
  std::string body;
  const auto on_body = [&](const Response&, std::string_view bytes) {
    if (body.append(bytes).size() > max_listing_bytes) fail(ErrorCode::unavailable, "its list of files is too long");
  };
  const std::string url = str(settings_.endpoint, "/api/models/", model_, "/revision/", escape(revision, false));
  const Response response = persist({.url = url, .timeout = settings_.lookup_timeout, .on_body = on_body});
  if (!response.succeeded()) fail_with(response, revision, "list of files");
  try {
    const Json answer = Json::parse(body, "its list of files");
    Listing listing{answer.at("sha").as_string()};
    require(is_commit(listing.commit), "its list of files names no commit");
    for (const Json& file : answer.at("siblings").elements()) listing.files.push_back(file.at("rfilename").as_string());
    return listing;
  } catch (const Error& error) {
    fail(ErrorCode::unavailable, settings_.endpoint, " does not answer as a model hub: ", error.what());
  }
}

RemoteFile Remote::look_up(const std::string& revision, const std::string& name) {
  const Response response = persist({.url = url_of(revision, name), .timeout = settings_.lookup_timeout});
  const std::string commit = response.header("x-repo-commit");
  const std::string code = response.header("x-error-code");
  if (response.status == 404 && (code.empty() || code == "EntryNotFound"))
    return {name, is_commit(commit) ? commit : ""};
  if (!response.succeeded() && response.redirect.empty()) fail_with(response, revision, name);

  // Both become file names.
  const std::string etag = etag_of(response);
  if (!is_commit(commit) || etag.empty() || etag.starts_with('.') || !std::ranges::all_of(etag, is_unreserved)) {
    fail(ErrorCode::unavailable, settings_.endpoint,
         " does not answer as a model hub: it gives no valid commit and ETag for ", name);
  }
  return {name, commit, true, etag, size_of(response), hashes_of(name, response)};
}

std::vector<Hash> Remote::hashes_of(const std::string& name, const Response& response) const {
  // The plain ETag of a file in storage is the storage's own, also through a mirror, and has the digits of a SHA-256.
  const bool is_in_git = is_on_hub(response.url) && size_of(response).value_or(0) < max_git_file_bytes &&
                         !has_extension(name, ".safetensors") && !has_extension(name, ".gguf");
  const std::string etag = etag_of(response);
  if (is_hash(etag, 64) && (is_in_git || response.headers.contains("x-linked-etag"))) return {Hash::sha256};
  // The hub names such a file as Git does, and some mirrors by its content alone.
  if (is_hash(etag, 40) && is_on_hub(response.url)) return {Hash::git_blob, Hash::sha1};
  return {};
}

void Remote::read(const RemoteFile& file, std::int64_t offset, const Sink& sink) {
  Request request{.url = url_of(file.commit, file.name), .timeout = settings_.download_timeout};
  if (offset > 0) request.headers.push_back(str("Range: bytes=", offset, '-'));
  std::int64_t received = 0;
  request.on_body = [&](const Response& response, std::string_view bytes) {
    const std::int64_t start = first_offset(response);
    if (start != 0 && start != offset) fail(ErrorCode::unavailable, "it sent the wrong part of ", file.name);
    sink(start + received, bytes);
    received += std::ssize(bytes);
  };
  const Response response = persist(request);
  if (!response.succeeded()) fail_with(response, file.commit, file.name);
}

std::string Remote::url_of(const std::string& revision, const std::string& name) const {
  return str(settings_.endpoint, '/', model_, "/resolve/", escape(revision, false), '/', escape(name, true));
}

bool Remote::is_on_hub(std::string_view url) const { return origin_of(url) == origin_of(settings_.endpoint); }

Response Remote::send(const Request& request) {
  Request full = request;
  full.headers.emplace_back("Accept-Encoding: identity");  // So that the size is the file's own.
  if (!settings_.token.empty() && is_on_hub(request.url))
    full.headers.push_back("Authorization: Bearer " + settings_.token);
  try {
    return http_.send(full);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unavailable) throw;
    fail(ErrorCode::unavailable, "cannot reach ", origin_of(request.url), ": ", error.what());
  }
}

Response Remote::follow(Request request) {
  std::string commit;
  for (int hop = 0; hop <= max_redirects; ++hop) {
    Response response = send(request);
    commit = response.headers.try_emplace("x-repo-commit", commit).first->second;
    const bool describes_file =
        !request.on_body && response.headers.contains("x-linked-etag") && !is_on_hub(response.redirect);
    if (response.redirect.empty() || describes_file) return response;

    const bool stays_secure = response.redirect.starts_with("https://") ||
                              (response.redirect.starts_with("http://") && request.url.starts_with("http://"));
    if (!stays_secure) {
      fail(ErrorCode::unavailable, settings_.endpoint, " redirects to ", origin_of(response.redirect),
           ", which is not HTTPS");
    }
    request.url = response.redirect;
  }
  fail(ErrorCode::unavailable, settings_.endpoint, " redirects more than ", max_redirects, " times");
}

Response Remote::persist(const Request& request) {
  while (true) {
    Response response = follow(request);
    if (!is_busy(response)) retries_ = 0;
    const seconds pause = requested_pause(response).value_or(std::min(seconds(1 << retries_), max_backoff));
    if (!is_busy(response) || !waits_ || retries_ == max_retries || pause > max_pause) return response;
    ++retries_;
    wait(pause, poll_);
  }
}

void Remote::fail_with(const Response& response, const std::string& revision, const std::string& name) const {
  const std::string code = response.header("x-error-code");
  const std::string status = str(" (HTTP ", response.status, ")");
  const char* advice = settings_.withholds_token ? "unset HF_HUB_DISABLE_IMPLICIT_TOKEN, which keeps the token back"
                       : settings_.token.empty() ? "set HF_TOKEN to a token that has access"
                                                 : "check that the token (HF_TOKEN) is valid and has access";
  if (code == "RevisionNotFound") fail(ErrorCode::not_found, model_, " has no revision \"", revision, '"', status);
  if (code == "GatedRepo") {
    fail(ErrorCode::not_found, model_, " is gated", status, ": accept its terms at ", settings_.endpoint, '/', model_,
         ", and ", advice);
  }
  if (response.status == 403)
    fail(ErrorCode::not_found, settings_.endpoint, " denies access to ", model_, status, ": ", advice);
  // To a stranger, the hub does not admit whether a private model exists.
  if (response.status == 401 || code == "RepoNotFound") {
    fail(ErrorCode::not_found, model_, " is neither a folder nor a public model on ", settings_.endpoint, status,
         ": if it is private, ", advice);
  }
  if (response.status == 404) fail(ErrorCode::not_found, model_, " has no ", name, status);
  const std::optional<seconds> pause = requested_pause(response);
  fail(ErrorCode::unavailable, settings_.endpoint, " cannot serve ", name, " of ", model_, status,
       pause ? str(": try again in ", pause->count(), " seconds") : "");
}

}  // namespace tegula::hub
