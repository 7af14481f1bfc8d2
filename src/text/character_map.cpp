#include "text/character_map.h"

#include <utf8proc.h>

#include <cstring>

#include "core/text.h"
#include "core/utf8.h"

namespace tegula::llm {
namespace {

constexpr std::size_t max_replacement_bytes = 64;
constexpr std::size_t max_whole_grapheme_bytes = 5;

// A unit of the trie is a value, with the top bit set, or a label, a flag and the offset of its children.
constexpr std::uint32_t value_bit = 1U << 31;
std::uint32_t label_of(std::uint32_t unit) { return unit & (value_bit | 0xFF); }
bool ends_key(std::uint32_t unit) { return (unit & 1U << 8) != 0; }
std::uint32_t offset_of(std::uint32_t unit) { return unit >> 10 << ((unit & 1U << 9) != 0 ? 8 : 0); }

std::string read_bytes(const Json& setting) {
  std::string bytes;
  if (setting.is_array()) {
    for (const std::int64_t byte : setting.as_ints()) bytes += static_cast<char>(byte);
    return bytes;
  }
  constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::size_t bits = 0, count = 0;
  for (const char digit : utf8::trim_back(setting.as_string(), [](char32_t code) { return code == '='; })) {
    const std::size_t value = digits.find(digit);
    if (value == std::string_view::npos) fail(ErrorCode::invalid_file, setting.where(), " is not base64");
    bits = bits << 6 | value;
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes += static_cast<char>(bits >> count);
  }
  return bytes;
}

}  // namespace

CharacterMap::CharacterMap(const Json& setting) : source_(setting.where()) {
  const std::string bytes = read_bytes(setting);
  if (bytes.empty()) return;
  std::uint32_t trie_bytes = 0;
  if (bytes.size() >= sizeof trie_bytes) std::memcpy(&trie_bytes, bytes.data(), sizeof trie_bytes);
  if (trie_bytes == 0 || trie_bytes % 4 != 0 || trie_bytes > bytes.size() - sizeof trie_bytes) {
    fail(ErrorCode::invalid_file, source_, " is damaged: its size is wrong");
  }
  units_.resize(trie_bytes / 4);
  std::memcpy(units_.data(), bytes.data() + sizeof trie_bytes, trie_bytes);
  replacements_ = bytes.substr(sizeof trie_bytes + trie_bytes);
}

std::optional<std::string_view> CharacterMap::replacement(std::string_view text) const {
  const auto unit_at = [&](std::size_t position) { return position < units_.size() ? units_[position] : ~0U; };
  std::size_t position = offset_of(unit_at(0));
  for (const unsigned char byte : text) {
    const std::uint32_t unit = unit_at(position ^ byte);
    if (byte == 0 || label_of(unit) != byte) break;
    position ^= byte ^ offset_of(unit);
    if (!ends_key(unit)) continue;

    const std::size_t start = std::min<std::size_t>(unit_at(position) & ~value_bit, replacements_.size());
    const std::string_view rest = std::string_view(replacements_).substr(start, max_replacement_bytes + 1);
    const std::string_view found = rest.substr(0, rest.find('\0'));
    if (found.size() == rest.size() || utf8::valid_prefix(found) != found.size()) {
      fail(ErrorCode::invalid_file, source_, " is damaged: a replacement is not a short text");
    }
    return found;
  }
  return std::nullopt;
}

void CharacterMap::append_grapheme(std::string_view grapheme, std::string& result) const {
  if (const auto whole = grapheme.size() <= max_whole_grapheme_bytes ? replacement(grapheme) : std::nullopt) {
    result += *whole;
    return;
  }
  while (!grapheme.empty()) {
    const std::string_view character = grapheme.substr(0, utf8::front(grapheme).size);
    result += replacement(character).value_or(character);
    grapheme.remove_prefix(character.size());
  }
}

std::string CharacterMap::operator()(std::string_view text) const {
  std::string result;
  utf8proc_int32_t previous = 0, state = 0;
  std::size_t start = 0;
  for (std::size_t end = 0; end < text.size();) {
    const utf8::Character next = utf8::front(text.substr(end));
    const auto code = static_cast<utf8proc_int32_t>(next.code);
    if (end > 0 && utf8proc_grapheme_break_stateful(previous, code, &state)) {
      append_grapheme(text.substr(start, end - start), result);
      start = end;
    }
    previous = code;
    end += next.size;
  }
  append_grapheme(text.substr(start), result);
  return result;
}

}  // namespace tegula::llm
