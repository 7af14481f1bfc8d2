#pragma once

#include <chrono>
#include <string>

namespace tegula::hub {

/// What the environment says, read as huggingface_hub reads it.
struct Settings {
  static Settings from_environment();

  std::string endpoint;  ///< Without a closing slash.
  std::string cache_folder;
  std::string token;
  bool withholds_token = false;  ///< `token` is then empty.
  std::string certificates;      ///< Empty for libcurl's own.
  std::string offline;           ///< The variable that forbids requests, if any.
  /// How long the server may stay silent.
  std::chrono::seconds lookup_timeout;
  std::chrono::seconds download_timeout;
};

}  // namespace tegula::hub
