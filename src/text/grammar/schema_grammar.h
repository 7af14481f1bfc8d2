#pragma once

#include <string>
#include <string_view>

#include "formats/json_value.h"
#include "text/grammar/network.h"

namespace tegula::grammar {

/// How values are written. Some models have a notation of their own for a tool's arguments.
struct Notation {
  enum class Kind {
    json,
    gemma,           ///< JSON with bare keys, and strings as they are between two of `quote`.
    parameter_tags,  ///< An object as a <parameter=key> for each member, which holds a bare string or else JSON.
  };

  static constexpr std::string_view parameter_start = "<parameter=", parameter_end = "\n</parameter>";

  Kind kind = Kind::json;
  std::string quote = "\"";
  bool objects_only = false;
};

/// Refuses text that is past the limits of a schema.
JsonValue parse_schema(std::string_view text);

/// Adds values that are valid under `schema`. They have its properties in its order, and others only where it has none
/// or asks for them. Numbers and white space are bounded, so that a model cannot go on with them for ever.
NodeId add_schema(NetworkBuilder& builder, const JsonValue& schema, const Notation& notation, NodeId next);

}  // namespace tegula::grammar
