#include "codegen/wgsl/library.h"

#include <algorithm>
#include <utility>

#include "codegen/lower/number.h"
#include "core/text.h"

namespace tegula::codegen::wgsl {
namespace {

constexpr std::string_view common =
#include "common.wgsl.inc"
    ;
constexpr std::string_view for_each_width =
#include "float.wgsl.inc"
    ;
constexpr std::string_view for_each_shared_space =
#include "borrow.wgsl.inc"
    ;
constexpr std::string_view native_int64 =
#include "native_int64.wgsl.inc"
    ;
constexpr std::string_view emulated_int64 =
#include "emulated_int64.wgsl.inc"
    ;

std::string substitute(std::string_view source,
                       std::initializer_list<std::pair<std::string_view, std::string>> replacements) {
  std::string text(source);
  for (const auto& [hole, filling] : replacements) {
    for (std::size_t at = text.find(hole); at != std::string::npos; at = text.find(hole, at)) {
      text.replace(at, hole.size(), filling);
    }
  }
  return text;
}

std::string of_width(Dtype dtype) {
  const maths::Format format(dtype);
  const auto word = [&](std::uint64_t bits) { return str(bits, dtype == float64 ? "lu" : "u"); };
  return substitute(for_each_width, {{"$F", str('f', format.width)},
                                     {"$U", str('u', format.width)},
                                     {"$SIGN", word(format.sign)},
                                     {"$MAGNITUDE", word(format.sign - 1)},
                                     {"$INFINITY", word(format.infinity)},
                                     {"$NAN", word(format.nan)}});
}

bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
bool is_in_word(char c) { return is_lower(c) || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_'; }

/// Removes the next word from `text`, with all that is before it.
std::string_view take_word(std::string_view& text) {
  const auto* begin = std::ranges::find_if(text, is_in_word);
  const auto* end = std::find_if_not(begin, text.end(), is_in_word);
  text = {end, text.end()};
  return {begin, end};
}

}  // namespace

const Library& Library::of(const Target& target) {
  if (target.has_int64) {
    static const Library native(true);
    return native;
  }
  static const Library emulated(false);
  return emulated;
}

Library::Library(bool has_int64) {
  add(common);
  add(substitute(for_each_shared_space, {{"$SPACE", "shared_vectors"}, {"$T", "vec4u"}}));
  add(substitute(for_each_shared_space, {{"$SPACE", "shared_words"}, {"$T", "u32"}}));
  add(of_width(float32));
  if (has_int64) {
    add(of_width(float64));
    add(native_int64);
  } else {
    for (const char* type : {"i64", "u64"}) add(substitute(emulated_int64, {{"$T", type}}));
  }
}

// A declaration starts with a keyword in the first column, and its name is the next word.
void Library::add(std::string_view source) {
  std::string* declaration = nullptr;
  while (!source.empty()) {
    const std::string_view line = source.substr(0, source.find('\n'));
    source.remove_prefix(std::min(line.size() + 1, source.size()));
    if (line.empty() || line.starts_with("//")) continue;
    if (declaration == nullptr || is_lower(line.front())) {
      std::string_view rest = line.substr(line.find(' '));
      declaration = &declarations_[std::string(take_word(rest))];
      declaration->clear();
    }
    declaration->append(line).push_back('\n');
  }
}

std::string Library::needed_by(std::string_view code) const {
  std::set<std::string_view> seen;
  std::string text;
  collect(code, seen, text);
  return text;
}

void Library::collect(std::string_view code, std::set<std::string_view>& seen, std::string& text) const {
  while (!code.empty()) {
    const auto found = declarations_.find(take_word(code));
    if (found == declarations_.end() || !seen.insert(found->first).second) continue;
    collect(found->second, seen, text);
    text += found->second;
  }
}

}  // namespace tegula::codegen::wgsl
