#include "text/added_tokens.h"

#include <algorithm>

#include "core/text.h"
#include "core/utf8.h"
#include "text/pattern.h"

namespace tegula::llm {
namespace {

bool is_word_character(char32_t code) {
  static const Pattern word(str('[', word_characters, ']'));
  return !word.find_all(utf8::encode(code)).empty();
}

bool touches_word(std::string_view before, std::string_view after) {
  return (!before.empty() && is_word_character(utf8::back(before).code)) ||
         (!after.empty() && is_word_character(utf8::front(after).code));
}

}  // namespace

void AddedTokenMatcher::add(std::string_view content, const AddedToken& token) {
  tokens_.set(content, token);
  has_markup_ |= token.open_to != Author::user;
}

std::pair<const AddedToken*, std::size_t> AddedTokenMatcher::longest_prefix(std::string_view text,
                                                                            std::span<const Author> authors) const {
  std::pair<const AddedToken*, std::size_t> longest{nullptr, 0};
  tokens_.for_each_prefix(text, [&](std::size_t size, const AddedToken& token) {
    if (authors.empty() || std::ranges::max(authors.first(size)) <= token.open_to) longest = {&token, size};
  });
  return longest;
}

std::vector<AddedTokenMatcher::Segment> AddedTokenMatcher::split(std::string_view text,
                                                                 std::span<const Author> authors) const {
  std::vector<Segment> segments;
  std::size_t consumed = 0;
  for (std::size_t position = 0; position < text.size();) {
    const std::size_t start = position;
    const auto [token, size] = longest_prefix(text.substr(start), authors.empty() ? authors : authors.subspan(start));
    position += std::max<std::size_t>(size, 1);
    if (token == nullptr) continue;

    const std::string_view after = text.substr(position);
    if (token->single_word && touches_word(text.substr(0, start), after)) continue;
    const std::string_view before = text.substr(consumed, std::max(start, consumed) - consumed);
    segments.push_back({token->strip_left ? utf8::trim_back(before, utf8::is_space) : before, token->id});
    consumed = text.size() - (token->strip_right ? utf8::trim_front(after, utf8::is_space) : after).size();
  }
  segments.push_back({text.substr(consumed), std::nullopt});
  return segments;
}

}  // namespace tegula::llm
