#include "hub/settings.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>

#include "core/file.h"
#include "core/text.h"
#include "core/utf8.h"

namespace tegula::hub {
namespace {

std::string variable(const char* name, const std::string& fallback = "") {
  const char* value = std::getenv(name);
  return value == nullptr || *value == '\0' ? fallback : value;
}

std::string path_variable(const char* name, const std::string& fallback) {
  const std::string path = variable(name, fallback);
  return path == "~" || path.starts_with("~/") ? variable("HOME", ".") + path.substr(1) : path;
}

bool flag(const char* name) {
  std::string value = variable(name);
  std::ranges::transform(value, value.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::chrono::seconds timeout(const char* name) {
  const std::string text = variable(name, "10");
  std::int64_t seconds = 0;
  std::from_chars(text.data(), text.data() + text.size(), seconds);
  require(seconds > 0, name, " must be a positive number of seconds, but is \"", text, '"');
  return std::min<std::chrono::seconds>(std::chrono::seconds(seconds), std::chrono::hours(1));
}

std::string read_token(const std::string& home) {
  const std::string path = path_variable("HF_TOKEN_PATH", join_path(home, "token"));
  std::string text = variable("HF_TOKEN", variable("HUGGING_FACE_HUB_TOKEN"));
  if (text.empty() && is_file(path)) text = read_file(path);
  const auto is_padding = [](char32_t code) { return utf8::is_space(code) || code == 0xFEFF; };
  const std::string_view token = utf8::trim_back(utf8::trim_front(text, is_padding), is_padding);
  require(std::ranges::all_of(token, [](char letter) { return letter > ' ' && letter <= '~'; }),
          "the Hugging Face token, from HF_TOKEN or ", path, ", has a space or a character that no token has");
  return std::string(token);
}

}  // namespace

Settings Settings::from_environment() {
  const std::string home =
      path_variable("HF_HOME", join_path(path_variable("XDG_CACHE_HOME", "~/.cache"), "huggingface"));
  const std::string endpoint = variable("HF_ENDPOINT", "https://huggingface.co");
  require(endpoint.starts_with("https://") || endpoint.starts_with("http://"),
          "HF_ENDPOINT must begin with https:// or http://, but is \"", endpoint, '"');
  const bool withholds_token = flag("HF_HUB_DISABLE_IMPLICIT_TOKEN");
  const char* offline = variable("HF_HUB_OFFLINE").empty() ? "TRANSFORMERS_OFFLINE" : "HF_HUB_OFFLINE";
  return {.endpoint = endpoint.substr(0, endpoint.find_last_not_of('/') + 1),
          .cache_folder = path_variable("HF_HUB_CACHE", path_variable("HUGGINGFACE_HUB_CACHE", join_path(home, "hub"))),
          .token = withholds_token ? "" : read_token(home),
          .withholds_token = withholds_token,
          .certificates = variable("SSL_CERT_FILE", variable("CURL_CA_BUNDLE")),
          .offline = flag(offline) ? offline : "",
          .lookup_timeout = timeout("HF_HUB_ETAG_TIMEOUT"),
          .download_timeout = timeout("HF_HUB_DOWNLOAD_TIMEOUT")};
}

}  // namespace tegula::hub
