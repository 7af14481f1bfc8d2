// Python's operations on strings, which filters, methods and operators share. All of them keep the tags.
#pragma once

#include <cstdint>

#include "text/jinja/value.h"

namespace tegula::jinja {

enum class Side { left, right, both };
/// With `characters` none, strips whitespace.
Value strip(const Value& text, const Value& characters, Side side);

/// With `separator` none, splits at runs of whitespace. A negative `limit` is none, here and below.
List split(const Text& text, const Value& separator, std::int64_t limit);
List split_lines(const Text& text);
Text join(const List& parts, const Text& separator);
Text replace(const Text& text, const Value& old, const Text& replacement, std::int64_t limit);
Text repeat(const Text& text, std::int64_t times);

enum class Case {
  lower,
  upper,
  capitalized,
  title,         ///< The method: a word starts after whatever is not a letter.
  filter_title,  ///< The filter: a word starts after a space, a hyphen or a bracket.
};
Value change_case(const Value& text, Case wanted);

/// As HTML, unless it is markup already.
Value escape(const Value& value);

/// `pattern % values`, with %s and %d.
Text format_percent(const Text& pattern, const List& values);
/// `pattern.format(...)`, with {}, {0} and {name}.
Text format_braces(const Text& pattern, const Arguments& arguments);

}  // namespace tegula::jinja
