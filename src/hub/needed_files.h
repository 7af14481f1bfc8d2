// Which of a repository's files each kind of model needs.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "tegula/hub.h"

namespace tegula::hub {

/// One that every repository of this kind has.
const char* telltale_file(Kind kind);

/// Asks `obtain` to put each file into `folder`, and returns the first that is essential and missing. The essential
/// ones come last, so that a download that was cut off never looks complete.
std::optional<std::string> gather(const std::string& folder, const ResolveOptions& options,
                                  const std::function<bool(const std::string&)>& obtain);

}  // namespace tegula::hub
