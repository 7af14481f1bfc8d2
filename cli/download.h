#pragma once

#include <stop_token>
#include <string>

#include "tegula/hub.h"

namespace tegula::cli {

/// The model's folder, as `hub::resolve` gives it, with a progress bar on stderr for each file that is fetched.
std::string download(const std::string& name_or_path, const std::stop_token& stop,
                     hub::Kind kind = hub::Kind::language_model);

}  // namespace tegula::cli
