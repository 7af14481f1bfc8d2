#include "text/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

#include "core/text.h"
#include "core/utf8.h"
#include "text/bert_characters.h"
#include "text/character_map.h"
#include "text/settings.h"

namespace tegula::llm {
namespace {

constexpr std::size_t max_growth = 32;  // Unicode's own forms reach 11.

// Hugging Face's tokenizers normalise by the tables of Unicode 9, and the models were trained that way. These ranges
// hold the characters that have been given a decomposition or a combining class since, and that must stay as they are.
constexpr auto newer_characters = std::to_array<std::pair<char32_t, char32_t>>({
    {0x07FD, 0x07FD},   {0x0897, 0x08D3},   {0x09FE, 0x09FE},   {0x0C3C, 0x0C3C},   {0x0D3B, 0x0D3C},
    {0x0EBA, 0x0EBA},   {0x1715, 0x1715},   {0x1ABF, 0x1AEB},   {0x1DF6, 0x1DFA},   {0x32FF, 0x32FF},
    {0xA7F1, 0xA7F4},   {0xA82C, 0xA82C},   {0xAB69, 0xAB69},   {0x105C9, 0x105E4}, {0x10781, 0x107BA},
    {0x10D24, 0x10D27}, {0x10D69, 0x10D6D}, {0x10EAB, 0x10EAC}, {0x10EFA, 0x10EFF}, {0x10F46, 0x10F85},
    {0x11070, 0x11070}, {0x1133B, 0x1133B}, {0x11382, 0x113D0}, {0x1145E, 0x1145E}, {0x11839, 0x1183A},
    {0x11930, 0x11943}, {0x119E0, 0x119E0}, {0x11A34, 0x11A47}, {0x11A99, 0x11A99}, {0x11D42, 0x11D45},
    {0x11D97, 0x11D97}, {0x11F41, 0x11F42}, {0x1611E, 0x1612F}, {0x16D63, 0x16D6A}, {0x16FF0, 0x16FF1},
    {0x1CCD6, 0x1CCF9}, {0x1E030, 0x1E08F}, {0x1E130, 0x1E136}, {0x1E2AE, 0x1E2EF}, {0x1E4EC, 0x1E4EF},
    {0x1E5EE, 0x1E5EF}, {0x1E6E3, 0x1E6F5}, {0x1F16C, 0x1F16C}, {0x1FBF0, 0x1FBF9},
});

bool is_older(char32_t code) {
  const auto range = std::ranges::lower_bound(newer_characters, code, {}, &std::pair<char32_t, char32_t>::second);
  return range == newer_characters.end() || code < range->first;
}

int read_form(const Json& type) {
  if (type.as_string() == "NFC") return UTF8PROC_COMPOSE;
  if (type.as_string() == "NFD") return UTF8PROC_DECOMPOSE;
  if (type.as_string() == "NFKC") return UTF8PROC_COMPOSE | UTF8PROC_COMPAT;
  if (type.as_string() == "NFKD") return UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT;
  refuse_setting(type);
}

std::string to_form(std::string_view text, int form) {
  utf8proc_uint8_t* result = nullptr;
  const auto size = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &result,
                                 static_cast<utf8proc_option_t>(form | UTF8PROC_STABLE));
  const std::unique_ptr<void, void (*)(void*)> owner(result, std::free);
  if (size < 0) fail(ErrorCode::out_of_memory, "encode: cannot normalise the text: ", utf8proc_errmsg(size));
  return {reinterpret_cast<const char*>(result), static_cast<std::size_t>(size)};
}

std::string normalize(std::string_view text, int form) {
  std::string result;
  while (!text.empty()) {
    const std::string_view rest = utf8::trim_front(text, is_older);
    const std::size_t kept = rest.empty() ? 0 : utf8::front(rest).size;
    result.append(to_form({text.data(), rest.data()}, form)).append(rest.substr(0, kept));
    text = rest.substr(kept);
  }
  return result;
}

std::string lowercase(std::string_view text) {
  std::string result;
  for (; !text.empty(); text.remove_prefix(utf8::front(text).size)) {
    const char32_t code = utf8::front(text).code;
    result += code == U'İ' ? "i\u0307" : utf8::encode(utf8proc_tolower(static_cast<utf8proc_int32_t>(code)));
  }
  return result;
}

/// A step that puts `rewrite(match)` in the place of each match.
auto rewriting(Pattern pattern, auto rewrite) {
  return [pattern = std::move(pattern), rewrite = std::move(rewrite)](std::string_view text) {
    std::string result;
    const char* gap = text.data();
    for (const std::string_view match : pattern.find_all(text)) {
      result.append(gap, match.data()).append(rewrite(match));
      gap = match.data() + match.size();
    }
    return result.append(gap, text.data() + text.size());
  };
}

auto replacing(Pattern pattern, std::string replacement) {
  return rewriting(std::move(pattern),
                   [replacement = std::move(replacement)](std::string_view) { return replacement; });
}

}  // namespace

Normalizer::Normalizer(const std::optional<Json>& settings) : source_(settings ? settings->where() : "") {
  for (const Json& step : steps_of(settings, "normalizers")) add_step(step);
}

void Normalizer::add_step(const Json& settings) {
  const std::string type = settings.at("type").as_string();
  if (type == "Replace" && settings.at("pattern").find("Regex")) {
    steps_.emplace_back(replacing(read_pattern(settings.at("pattern")), read_mark(settings.at("content"))));
  } else if (type == "Replace") {
    steps_.emplace_back(Replacement(settings));
  } else if (type == "Prepend") {
    steps_.emplace_back([prefix = read_mark(settings.at("prepend"))](std::string_view text) {
      return text.empty() ? "" : str(prefix, text);
    });
  } else if (type == "Strip") {
    steps_.emplace_back([left = settings.at("strip_left").as_bool(),
                         right = settings.at("strip_right").as_bool()](std::string_view text) {
      if (left) text = utf8::trim_front(text, utf8::is_space);
      return std::string(right ? utf8::trim_back(text, utf8::is_space) : text);
    });
  } else if (type == "Lowercase") {
    steps_.emplace_back(lowercase);
  } else if (type == "StripAccents") {
    steps_.emplace_back(replacing(Pattern(R"(\p{M})"), ""));
  } else if (type == "Precompiled") {
    if (const auto map = settings.find("precompiled_charsmap")) steps_.emplace_back(CharacterMap(*map));
  } else if (type == "BertNormalizer") {
    add_berts_steps(settings);
  } else {
    steps_.emplace_back(
        [form = read_form(settings.at("type"))](std::string_view text) { return normalize(text, form); });
  }
}

void Normalizer::add_berts_steps(const Json& settings) {
  if (settings.bool_or("clean_text", true)) {
    steps_.emplace_back(replacing(bert_controls(), ""));
    steps_.emplace_back(replacing(Pattern(R"((?! )\p{White_Space})"), " "));
  }
  if (settings.bool_or("handle_chinese_chars", true)) {
    steps_.emplace_back(rewriting(bert_ideographs(), [](std::string_view match) { return str(' ', match, ' '); }));
  }
  const bool lowers = settings.bool_or("lowercase", true);
  if (settings.bool_or("strip_accents", lowers)) {
    steps_.emplace_back([](std::string_view text) { return normalize(text, UTF8PROC_DECOMPOSE); });
    steps_.emplace_back(replacing(bert_accents(), ""));
  }
  if (lowers) steps_.emplace_back(lowercase);
}

std::string Normalizer::apply(std::string_view text) const {
  std::string result(text);
  for (const auto& step : steps_) {
    result = step(result);
    if (result.size() > max_growth * (text.size() + 4)) {
      fail(ErrorCode::invalid_file, source_, " makes a text more than ", max_growth, " times as long");
    }
  }
  return result;
}

}  // namespace tegula::llm
