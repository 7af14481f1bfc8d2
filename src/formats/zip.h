#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace tegula {

/// Gives `visit` the name and the checked contents of each file in a ZIP archive, whether stored or deflated.
void read_zip(std::string_view archive, const std::string& source,
              const std::function<void(const std::string& name, std::string_view contents)>& visit);

/// Empty if it is no archive.
std::string_view first_name_in_zip(std::string_view archive);

}  // namespace tegula
