#include "text/bpe.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <queue>

#include "core/text.h"
#include "core/utf8.h"
#include "text/settings.h"

namespace tegula::llm {
namespace {

constexpr TokenId merged_away = -1;

std::uint64_t pair_key(TokenId left, TokenId right) {
  return std::uint64_t{static_cast<std::uint32_t>(left)} << 32 | static_cast<std::uint32_t>(right);
}

void refuse_variants(const Json& settings) {
  if (settings.double_or("dropout", 0) != 0) refuse_setting(settings.at("dropout"));
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!settings.string_or(affix, "").empty()) refuse_setting(settings.at(affix));
  }
}

// A merge is spelled "a b" in older files, and ["a", "b"] in newer ones.
std::pair<std::string, std::string> halves_of(const Json& merge) {
  if (merge.is_string()) {
    const std::string& text = merge.as_string();
    const std::size_t space = text.find(' ', 1);
    if (space != std::string::npos) return {text.substr(0, space), text.substr(space + 1)};
  } else if (const std::vector<Json> halves = merge.elements(); halves.size() == 2) {
    return {halves[0].as_string(), halves[1].as_string()};
  }
  fail(ErrorCode::invalid_file, merge.where(), " must be two tokens, but is ", merge.excerpt());
}

}  // namespace

Bpe::Bpe(const Json& settings)
    : fuse_unknown_(settings.bool_or("fuse_unk", false)),
      ignore_merges_(settings.bool_or("ignore_merges", false)),
      byte_fallback_(settings.bool_or("byte_fallback", false)) {
  refuse_variants(settings);
  read_vocabulary(settings.at("vocab"));
  for (std::size_t byte = 0; byte < byte_ids_.size(); ++byte) {
    const auto letter = static_cast<char>(byte);
    // Gemma has a tab, and so no token for its byte.
    if (byte_fallback_ && byte < 0x80 && vocabulary_.id_of(str(letter))) continue;
    byte_ids_[byte] = byte_fallback_ ? id_for(settings.at("byte_fallback"), fallback_token(letter))
                                     : vocabulary_.id_of(spell_bytes(str(letter)));
  }
  if (const auto unknown = settings.find("unk_token");
      unknown && !byte_fallback_ && std::ranges::count(byte_ids_, std::optional<TokenId>()) > 0) {
    unknown_id_ = id_for(*unknown, unknown->as_string());
  }

  const std::vector<Json> merges = settings.at("merges").elements();
  merges_.reserve(merges.size());
  for (std::size_t rank = 0; rank < merges.size(); ++rank) read_merge(merges[rank], rank);
}

void Bpe::read_merge(const Json& merge, std::size_t rank) {
  if (merge.is_string() && merge.as_string().starts_with("#version")) return;
  const auto [left, right] = halves_of(merge);
  const std::uint64_t key = pair_key(id_for(merge, left), id_for(merge, right));
  merges_[key] = {rank, id_for(merge, left + right)};
}

const Bpe::Merge* Bpe::find_merge(TokenId left, TokenId right) const {
  const auto entry = merges_.find(pair_key(left, right));
  return entry == merges_.end() ? nullptr : &entry->second;
}

// A byte without a token is dropped unless there is an unknown token. SmolLM2 lacks some control characters.
std::vector<TokenId> Bpe::single_bytes(std::string_view word) const {
  std::vector<TokenId> symbols;
  symbols.reserve(word.size());
  bool after_unknown = false;
  for (const char byte : word) {
    const std::optional<TokenId> id = byte_ids_[static_cast<unsigned char>(byte)];
    if (id) {
      symbols.push_back(*id);
    } else if (unknown_id_ && !(fuse_unknown_ && after_unknown)) {
      symbols.push_back(*unknown_id_);
    }
    after_unknown = !id;
  }
  return symbols;
}

std::vector<TokenId> Bpe::single_characters(std::string_view word) const {
  std::vector<TokenId> symbols;
  while (!word.empty()) {
    const std::string character(word.substr(0, utf8::front(word).size));
    word.remove_prefix(character.size());
    if (const std::optional<TokenId> id = vocabulary_.id_of(character)) {
      symbols.push_back(*id);
    } else {
      std::ranges::copy(single_bytes(character), std::back_inserter(symbols));
    }
  }
  return symbols;
}

void Bpe::encode(std::string_view word, const Barred& barred, std::vector<TokenId>& ids) const {
  if (const auto whole =
          ignore_merges_ ? vocabulary_.id_of(byte_fallback_ ? std::string(word) : spell_bytes(word)) : std::nullopt;
      whole && !barred.contains(*whole)) {
    ids.push_back(*whole);
    return;
  }

  // The symbols form a linked list, and a heap yields the pair of the lowest rank, the leftmost first.
  std::vector<TokenId> symbols = byte_fallback_ ? single_characters(word) : single_bytes(word);
  const std::int64_t count = std::ssize(symbols);
  struct Link {
    std::int64_t previous, next;
  };
  std::vector<Link> links(count);
  struct Candidate {
    std::size_t rank;
    std::int64_t left;
    TokenId result;
    auto operator<=>(const Candidate&) const = default;
  };
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;

  const auto merge_at = [&](std::int64_t left) {
    return left < 0 || links[left].next == count ? nullptr : find_merge(symbols[left], symbols[links[left].next]);
  };
  const auto consider = [&](std::int64_t left) {
    const Merge* merge = merge_at(left);
    if (merge != nullptr && !barred.contains(merge->result)) candidates.push({merge->rank, left, merge->result});
  };
  for (std::int64_t i = 0; i < count; ++i) {
    links[i] = {i - 1, i + 1};
    consider(i);
  }
  while (!candidates.empty()) {
    const auto [rank, left, result] = candidates.top();
    candidates.pop();
    const Merge* current = merge_at(left);
    if (current == nullptr || current->result != result) continue;  // One of the two has merged since.

    const std::int64_t right = links[left].next;
    symbols[left] = result;
    symbols[right] = merged_away;
    links[left].next = links[right].next;
    if (links[left].next < count) links[links[left].next].previous = left;
    consider(links[left].previous);
    consider(left);
  }
  for (std::int64_t i = 0; i < count; i = links[i].next) ids.push_back(symbols[i]);
}

}  // namespace tegula::llm
