// Values as Python spells them. An escape has the tag of the character that it stands for.
#pragma once

#include <optional>

#include "text/jinja/value.h"

namespace tegula::jinja {

Text repr(const Value& value);

/// The arguments of `json.dumps`.
struct JsonStyle {
  std::optional<Text> indent;
  Text comma{", "}, colon{": "};
  bool ensure_ascii = false;
  bool sort_keys = false;
};
Text to_json(const Value& value, const JsonStyle& style);

}  // namespace tegula::jinja
