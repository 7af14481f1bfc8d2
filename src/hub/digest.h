#pragma once

#include <stop_token>
#include <string>

namespace tegula::hub {

/// Of the file at `path`, in hexadecimal digits.
std::string sha256(const std::string& path, const std::stop_token& stop);

}  // namespace tegula::hub
