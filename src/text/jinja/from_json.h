#pragma once

#include <string_view>

#include "text/jinja/value.h"

namespace tegula::jinja {

/// As `json.loads`, so keys keep their order. Every string and key gets `tag`. `source` stands for the text in errors.
Value from_json(std::string_view text, Text::Tag tag, std::string_view source);

}  // namespace tegula::jinja
