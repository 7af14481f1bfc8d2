#pragma once

#include <cstdint>
#include <string>

#include "hub/wait.h"

namespace tegula::hub {

enum class Hash : std::uint8_t {
  sha256,
  sha1,
  git_blob,  ///< The SHA-1 of a short header and the content.
};

/// Of the file at `path`, in hexadecimal digits.
std::string digest(Hash hash, const std::string& path, const Poll& poll);

}  // namespace tegula::hub
