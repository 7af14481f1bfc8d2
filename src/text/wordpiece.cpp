#include "text/wordpiece.h"

#include <algorithm>

#include "text/settings.h"

namespace tegula::llm {

WordPiece::WordPiece(const Json& settings) : max_characters_(settings.at("max_input_chars_per_word").as_int()) {
  const Json tokens = settings.at("vocab");
  read_vocabulary(tokens);
  unknown_id_ = id_for(settings.at("unk_token"), settings.at("unk_token").as_string());
  const std::string prefix = read_mark(settings.at("continuing_subword_prefix"));
  for (const auto& [token, id] : tokens.members()) {
    require_short(token, tokens);
    starts_.set(token, read_token_id(id));
    if (token.starts_with(prefix)) continuations_.set(token.substr(prefix.size()), read_token_id(id));
  }
}

void WordPiece::encode(std::string_view word, const Barred& barred, std::vector<TokenId>& ids) const {
  const std::size_t first = ids.size();
  const bool fits = std::ranges::count_if(word, [](char byte) { return (byte & 0xC0) != 0x80; }) <= max_characters_;
  while (fits && !word.empty()) {
    std::size_t longest = 0;
    TokenId longest_id = unknown_id_;
    (ids.size() == first ? starts_ : continuations_).for_each_prefix(word, [&](std::size_t size, TokenId id) {
      if (barred.contains(id)) return;
      longest = size;
      longest_id = id;
    });
    if (longest == 0) break;
    ids.push_back(longest_id);
    word.remove_prefix(longest);
  }
  if (word.empty()) return;
  ids.resize(first);
  ids.push_back(unknown_id_);
}

}  // namespace tegula::llm
