#pragma once

#include <string_view>

#include "text/jinja/value.h"

namespace tegula::jinja {

/// Runs a template in the part of Jinja that chat templates use, as transformers sets it up. The rest is refused by
/// name, as `unsupported`. All text must be valid UTF-8.
Text render(std::string_view source, const Dict& variables);

}  // namespace tegula::jinja
