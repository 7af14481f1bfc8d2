#include "text/vocabulary.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "core/text.h"
#include "core/utf8.h"

namespace tegula::llm {
namespace {

constexpr std::int64_t max_token_id = (1 << 30) - 1;

// Bytes that are printable in Latin-1 stand for themselves. The other 68 take the codes from 256 on, in order.
struct ByteAlphabet {
  std::array<char32_t, 256> code_of{};
  std::array<std::optional<char>, 256 + 68> byte_of{};
};

constexpr ByteAlphabet alphabet = [] {
  ByteAlphabet table;
  char32_t spare = 256;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    table.code_of[byte] = printable ? byte : spare++;
    table.byte_of[table.code_of[byte]] = std::optional(static_cast<char>(byte));
  }
  return table;
}();

}  // namespace

std::string spell_bytes(std::string_view bytes) {
  std::string token;
  for (const char byte : bytes) token += utf8::encode(alphabet.code_of[static_cast<unsigned char>(byte)]);
  return token;
}

std::string bytes_of_token(std::string_view token) {
  std::string bytes;
  for (std::string_view rest = token; !rest.empty();) {
    const utf8::Character next = utf8::front(rest);
    const auto byte = next.code < alphabet.byte_of.size() ? alphabet.byte_of[next.code] : std::nullopt;
    if (!byte) return std::string(token);
    bytes += *byte;
    rest.remove_prefix(next.size);
  }
  return bytes;
}

std::string fallback_token(char byte) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  const auto value = static_cast<unsigned char>(byte);
  return str("<0x", digits[value / 16], digits[value % 16], '>');
}

std::optional<char> fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return {};
  unsigned char value = 0;
  if (std::from_chars(&token[3], &token[5], value, 16).ptr != &token[5]) return {};
  return static_cast<char>(value);
}

TokenId read_token_id(const Json& id) {
  const std::int64_t value = id.as_int();
  if (value < 0 || value > max_token_id) {
    fail(ErrorCode::invalid_file, id.where(), " is ", value, ", but ids run from 0 to ", max_token_id);
  }
  return static_cast<TokenId>(value);
}

void Vocabulary::add(const std::string& token, TokenId id) {
  ids_[token] = id;
  tokens_[id] = token;
  id_limit_ = std::max(id_limit_, std::int64_t{id} + 1);
}

std::optional<TokenId> Vocabulary::id_of(const std::string& token) const {
  const auto entry = ids_.find(token);
  return entry == ids_.end() ? std::nullopt : std::optional(entry->second);
}

const std::string* Vocabulary::token_of(TokenId id) const {
  const auto entry = tokens_.find(id);
  return entry == tokens_.end() ? nullptr : &entry->second;
}

}  // namespace tegula::llm
