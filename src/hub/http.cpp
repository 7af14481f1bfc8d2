#include "hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <exception>
#include <new>

#include "core/shared_library.h"
#include "core/text.h"
#include "core/utf8.h"

namespace tegula::hub {
namespace {

constexpr long connect_timeout_seconds = 10;
constexpr int max_reconnections = 2;

bool was_dropped(CURLcode result) {
  return result == CURLE_GOT_NOTHING || result == CURLE_RECV_ERROR || result == CURLE_SEND_ERROR ||
         result == CURLE_HTTP2_STREAM;
}

// The system's copy comes first, since it knows where the system keeps its certificates.
SharedLibrary open_libcurl() {
  std::vector<std::string> candidates;
  for (const char* folder :
       {"/usr/lib/x86_64-linux-gnu/", "/usr/lib/aarch64-linux-gnu/", "/usr/lib64/", "/usr/lib/", ""}) {
    for (const char* name : {"libcurl.so.4", "libcurl-gnutls.so.4"}) candidates.push_back(str(folder, name));
  }
  try {
    return SharedLibrary(candidates);
  } catch (const Error& error) {
    fail(ErrorCode::unavailable, "downloading needs libcurl, which is not installed: ", error.what());
  }
}

struct Curl {
  Curl() {
    const SharedLibrary library = open_libcurl();
    library.bind(init, "curl_easy_init");
    library.bind(cleanup, "curl_easy_cleanup");
    library.bind(reset, "curl_easy_reset");
    library.bind(set, "curl_easy_setopt");
    library.bind(perform, "curl_easy_perform");
    library.bind(get, "curl_easy_getinfo");
    library.bind(describe, "curl_easy_strerror");
    cleanup(init());  // The first handle sets libcurl up, which older versions cannot do on two threads at once.
  }

  decltype(&curl_easy_init) init = nullptr;
  decltype(&curl_easy_cleanup) cleanup = nullptr;
  decltype(&curl_easy_reset) reset = nullptr;
  decltype(&curl_easy_setopt) set = nullptr;
  decltype(&curl_easy_perform) perform = nullptr;
  decltype(&curl_easy_getinfo) get = nullptr;
  decltype(&curl_easy_strerror) describe = nullptr;
};

const Curl& curl() {
  static const Curl functions;
  return functions;
}

struct Transfer {
  void take_header(std::string_view line) {
    if (line.starts_with("HTTP/")) {  // Also after a proxy's or an interim response.
      response = {request.url};
      line.remove_prefix(line.find(' ') + 1);
      std::from_chars(line.data(), line.data() + line.size(), response.status);
    } else if (const std::size_t colon = line.find(':'); colon != std::string_view::npos) {
      std::string name(line.substr(0, colon));
      std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
      response.headers[name] =
          utf8::trim_back(utf8::trim_front(line.substr(colon + 1), utf8::is_space), utf8::is_space);
    }
  }

  void take_body(std::string_view bytes) {
    if (response.succeeded()) request.on_body(response, bytes);
  }

  const Request& request;
  const Poll& poll;
  Response response;
  std::exception_ptr failure;
};

// An exception must not pass through libcurl, so it waits in the transfer.
template <void (Transfer::*take)(std::string_view)>
std::size_t deliver(char* bytes, std::size_t /*one*/, std::size_t size, void* context) noexcept {
  auto& transfer = *static_cast<Transfer*>(context);
  try {
    (transfer.*take)({bytes, size});
    return size;
  } catch (...) {
    transfer.failure = std::current_exception();
    return 0;
  }
}

int keep_going(void* context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) noexcept {
  auto& transfer = *static_cast<Transfer*>(context);
  try {
    transfer.poll();
    return 0;
  } catch (...) {
    transfer.failure = std::current_exception();
    return 1;
  }
}

}  // namespace

std::string Response::header(const std::string& name) const {
  const auto entry = headers.find(name);
  return entry == headers.end() ? "" : entry->second;
}

Response HttpClient::send(const Request& request) {
  poll_();
  if (!handle_) handle_ = {curl().init(), curl().cleanup};
  if (!handle_) throw std::bad_alloc();

  std::vector<std::string> headers = request.headers;
  std::vector<curl_slist> list(headers.size());
  for (std::size_t i = 0; i < list.size(); ++i)
    list[i] = {headers[i].data(), i + 1 < list.size() ? &list[i + 1] : nullptr};
  Transfer transfer{request, poll_};
  std::array<char, CURL_ERROR_SIZE> detail{};

  const auto set = [&](CURLoption option, auto value) { curl().set(handle_.get(), option, value); };
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_NOBODY, request.on_body ? 0L : 1L);
  set(CURLOPT_HTTPHEADER, list.data());
  set(CURLOPT_USERAGENT, "tegula");
  if (!certificates_.empty()) set(CURLOPT_CAINFO, certificates_.c_str());
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_CONNECTTIMEOUT, connect_timeout_seconds);
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_LOW_SPEED_TIME, static_cast<long>(request.timeout.count()));
  set(CURLOPT_BUFFERSIZE, 512L * 1024);
  set(CURLOPT_ERRORBUFFER, detail.data());
  set(CURLOPT_HEADERFUNCTION, &deliver<&Transfer::take_header>);
  set(CURLOPT_WRITEFUNCTION, &deliver<&Transfer::take_body>);
  set(CURLOPT_XFERINFOFUNCTION, &keep_going);
  for (const CURLoption context : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA})
    set(context, &transfer);
  set(CURLOPT_NOPROGRESS, 0L);

  CURLcode result = curl().perform(handle_.get());
  // A body that is cut off is the caller's to resume.
  for (int i = 0; i < max_reconnections && !request.on_body && was_dropped(result); ++i)
    result = curl().perform(handle_.get());
  const char* redirect = nullptr;
  curl().get(handle_.get(), CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr) transfer.response.redirect = redirect;
  curl().reset(handle_.get());  // The handle must not keep pointers into this frame.

  if (transfer.failure) std::rethrow_exception(transfer.failure);
  poll_();
  if (result != CURLE_OK) fail(ErrorCode::unavailable, detail[0] != '\0' ? detail.data() : curl().describe(result));
  return transfer.response;
}

}  // namespace tegula::hub
