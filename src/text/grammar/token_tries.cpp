#include "text/grammar/token_tries.h"

#include <algorithm>
#include <limits>

#include "core/text.h"
#include "core/utf8.h"
#include "text/grammar/automaton.h"

namespace tegula::llm {
namespace {

using grammar::Automaton;
using grammar::CharSet;
using States = std::vector<Automaton::State>;

constexpr std::int64_t max_vocabulary = 1 << 22;
constexpr int not_plain = std::numeric_limits<int>::max();

const CharSet& plain_characters() {
  static const CharSet plain = ~CharSet({{0, 0x1F}, {'"', '"'}, {'\\', '\\'}});
  return plain;
}

int plain_length(std::string_view text) {
  int length = 0;
  for (; !text.empty(); ++length) {
    const utf8::Character next = utf8::front(text);
    if (next.state != utf8::Character::State::whole || !plain_characters().contains(next.code)) return not_plain;
    text.remove_prefix(next.size);
  }
  return length;
}

/// Adds the states that `bytes` lead to. Gives up if one is rejected, or if they are too many to be worth following.
bool advance(Automaton& automaton, const States& from, grammar::ByteRange bytes, States& to) {
  constexpr std::size_t most_states = 8;
  for (const Automaton::State state : from) {
    for (int byte = bytes.first; byte <= bytes.last; ++byte) {
      const Automaton::State next = automaton.next(state, static_cast<std::uint8_t>(byte));
      if (next == Automaton::rejected || to.size() > most_states) return false;
      if (std::ranges::find(to, next) == to.end()) to.push_back(next);
    }
  }
  return true;
}

/// How many characters of any plain text may surely follow, up to `enough`.
int plain_run(Automaton& automaton, Automaton::State state, int enough) {
  static const auto encodings = grammar::utf8_ranges(plain_characters());
  States states{state};
  for (int length = 0; length < enough; ++length) {
    States after_character;
    for (const auto& ranges : encodings) {
      States within = states;
      for (std::size_t i = 0; i + 1 < ranges.size(); ++i) {
        if (!advance(automaton, std::exchange(within, {}), ranges[i], within)) return length;
      }
      if (!advance(automaton, within, ranges.back(), after_character)) return length;
    }
    if (after_character == states) break;
    states = std::move(after_character);
  }
  return enough;
}

}  // namespace

TokenTries::TokenTries(const Tokenizer& tokenizer) {
  if (tokenizer.vocab_size() > max_vocabulary) {
    fail(ErrorCode::unsupported, "a grammar cannot follow a vocabulary of more than ", max_vocabulary, " tokens");
  }
  spellings_.resize(tokenizer.vocab_size());
  std::array<std::vector<TokenId>, plain_lengths.size() + 1> members;
  for (TokenId token = 0; token < std::ssize(spellings_); ++token) {
    const std::string bytes = tokenizer.token_bytes(token);
    if (bytes.empty() || bytes.size() + 2 > max_token_bytes || bytes.find(grammar::special_mark) != std::string::npos) {
      continue;
    }
    spellings_[token] = tokenizer.is_special(token) ? grammar::spell_special(*tokenizer.id_to_token(token)) : bytes;
    const auto* group = std::ranges::lower_bound(plain_lengths, plain_length(spellings_[token]));
    members[group - plain_lengths.begin()].push_back(token);
  }
  for (std::vector<TokenId>& tokens : members) groups_.push_back(make_group(std::move(tokens)));
}

TokenTries::Group TokenTries::make_group(std::vector<TokenId> tokens) const {
  std::ranges::sort(tokens, {}, [&](TokenId token) -> const std::string& { return spellings_[token]; });
  Group group{.mask = std::vector<std::uint32_t>((spellings_.size() + 31) / 32)};
  std::vector<std::size_t> path;  // The nodes of the last token.
  const auto leave_all_but = [&](std::size_t kept) {
    for (; path.size() > kept; path.pop_back()) group.trie[path.back()].after = group.trie.size();
  };
  std::string_view previous;
  for (const TokenId token : tokens) {
    const std::string_view bytes = std::string_view(spellings_[token]).substr(0, max_token_bytes);
    // A token that is spelled like the last one gets a last node of its own.
    const std::size_t shared = std::ranges::mismatch(bytes, previous).in1 - bytes.begin();
    leave_all_but(std::min(shared, bytes.size() - 1));
    while (path.size() < bytes.size()) {
      group.trie.push_back({static_cast<std::uint8_t>(bytes[path.size()]), static_cast<std::uint16_t>(path.size())});
      path.push_back(group.trie.size() - 1);
    }
    group.trie.back().token = token;
    group.mask[token / 32] |= 1U << (token % 32);
    previous = bytes;
  }
  leave_all_but(0);
  return group;
}

const std::string& TokenTries::spelling(TokenId token) const {
  static const std::string none;
  return token >= 0 && token < std::ssize(spellings_) ? spellings_[token] : none;
}

std::vector<std::uint32_t> TokenTries::allowed(Automaton& automaton, Automaton::State state) const {
  std::vector<std::uint32_t> mask(groups_[0].mask.size());
  const int run = plain_run(automaton, state, plain_lengths.back());
  std::array<Automaton::State, max_token_bytes + 1> path;
  path[0] = state;
  for (std::size_t i = 0; i < groups_.size(); ++i) {
    const auto& [trie, members] = groups_[i];
    if (i < plain_lengths.size() && plain_lengths[i] <= run) {
      std::ranges::transform(mask, members, mask.begin(), std::bit_or());
      continue;
    }
    for (std::size_t at = 0; at < trie.size();) {
      const Node& node = trie[at];
      const Automaton::State next = automaton.next(path[node.depth], node.byte);
      if (next == Automaton::rejected) {
        at = node.after;
        continue;
      }
      path[node.depth + 1] = next;
      if (node.token >= 0) mask[node.token / 32] |= 1U << (node.token % 32);
      ++at;
    }
  }
  return mask;
}

}  // namespace tegula::llm
