#pragma once

#include <functional>
#include <string>

#include "core/file_bytes.h"

namespace tegula {

/// Gives `visit` the name and the checked contents of each file in a ZIP archive, whether stored or deflated.
void read_zip(const FileBytes& archive, const std::string& source,
              const std::function<void(const std::string& name, const FileBytes& contents)>& visit);

/// Empty if it is no archive.
std::string first_name_in_zip(const FileBytes& archive);

}  // namespace tegula
