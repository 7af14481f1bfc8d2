#include "tegula/grammar.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "core/text.h"
#include "text/grammar/automaton.h"
#include "text/grammar/schema_grammar.h"
#include "text/grammar/token_tries.h"

namespace tegula::llm {

using grammar::Automaton;
using grammar::Network;

/// What matchers have found out about one grammar and one vocabulary. Its mutex guards the automaton and the masks.
struct MaskCache {
  MaskCache(std::shared_ptr<const Network> network, std::shared_ptr<const TokenTries> tries)
      : network(std::move(network)), tries(std::move(tries)), automaton(this->network) {}

  /// A full one is left to the matchers that are still in it.
  bool is_full() const {
    constexpr std::size_t max_bytes = 8 << 20;
    return automaton.nbytes() + mask_bytes > max_bytes;
  }

  const std::vector<std::uint32_t>& mask(Automaton::State state) {
    if (const auto known = masks.find(state); known != masks.end()) return known->second;
    const auto& added = masks.emplace(state, tries->allowed(automaton, state)).first->second;
    mask_bytes += added.size() * sizeof(added[0]);
    return added;
  }

  const std::shared_ptr<const Network> network;
  const std::shared_ptr<const TokenTries> tries;
  std::mutex mutex;
  Automaton automaton;
  std::unordered_map<Automaton::State, std::vector<std::uint32_t>> masks;
  std::size_t mask_bytes = 0;
};

struct Grammar::Compiled {
  std::shared_ptr<MaskCache> cache_for(const std::shared_ptr<const TokenTries>& tries) {
    const std::scoped_lock lock(mutex);
    const auto serves = [&](MaskCache& own) {
      const std::scoped_lock own_lock(own.mutex);
      return own.tries == tries && !own.is_full();
    };
    if (!cache || !serves(*cache)) cache = std::make_shared<MaskCache>(network, tries);
    return cache;
  }

  std::shared_ptr<const Network> network;
  std::mutex mutex;
  std::shared_ptr<MaskCache> cache;
};

Grammar GrammarAccess::wrap(Network network) {
  auto compiled = std::make_shared<Grammar::Compiled>();
  compiled->network = std::make_shared<const Network>(std::move(network));
  return Grammar(std::move(compiled));
}

const Network& GrammarAccess::network(const Grammar& grammar) { return *grammar.compiled_->network; }

Grammar Grammar::json_schema(std::string_view schema) {
  grammar::NetworkBuilder builder;
  const grammar::NodeId start = grammar::add_schema(builder, grammar::parse_schema(schema), {}, Network::done);
  return std::move(builder).finish(start, "the schema");
}

Grammar Grammar::regex(std::string_view pattern) {
  grammar::NetworkBuilder builder;
  const grammar::Regular texts = grammar::parse_regex(pattern, grammar::Match::whole, builder.budget());
  const grammar::NodeId start = builder.regular(texts, grammar::Escapes::none, Network::done);
  return std::move(builder).finish(start, "the regular expression");
}

bool Grammar::matches(std::string_view text) const {
  constexpr std::size_t max_bytes = 8 << 20;
  auto automaton = std::make_unique<Automaton>(compiled_->network);
  Automaton::State state = automaton->start();
  for (const char byte : text) {
    if (automaton->nbytes() > max_bytes) {
      const auto full = std::exchange(automaton, std::make_unique<Automaton>(compiled_->network));
      state = automaton->adopt(*full, state);
    }
    automaton->renew_allowance();
    state = automaton->next(state, static_cast<std::uint8_t>(byte));
  }
  return automaton->can_end(state);
}

GrammarMatcher::GrammarMatcher(const Grammar& grammar, const Tokenizer& tokenizer, std::vector<TokenId> end_tokens)
    : cache_(grammar.compiled_->cache_for(TokenTries::of(tokenizer))), end_tokens_(std::move(end_tokens)) {
  const std::scoped_lock lock(cache_->mutex);
  cache_->automaton.renew_allowance();
  state_ = cache_->automaton.start();
}

void GrammarMatcher::fill_mask(std::span<std::uint32_t> mask) {
  const std::scoped_lock lock(cache_->mutex);
  cache_->automaton.renew_allowance();
  const std::vector<std::uint32_t>& allowed = cache_->mask(state_);
  const auto copied = std::copy_n(allowed.begin(), std::min(mask.size(), allowed.size()), mask.begin());
  std::fill(copied, mask.end(), 0);

  const bool may_end = cache_->automaton.can_end(state_);
  for (const TokenId token : end_tokens_) {
    if (token < 0 || token / 32 >= std::ssize(mask)) continue;
    const std::uint32_t bit = 1U << (token % 32);
    mask[token / 32] = may_end ? mask[token / 32] | bit : mask[token / 32] & ~bit;
  }
  if (!may_end && std::ranges::all_of(mask, [](std::uint32_t word) { return word == 0; })) {
    fail(ErrorCode::unsupported, "the model has no token for what the grammar needs next");
  }
}

bool GrammarMatcher::accept(TokenId token) {
  if (std::ranges::count(end_tokens_, token) > 0) return can_end();
  const std::shared_ptr<MaskCache> cache = cache_;
  const std::scoped_lock lock(cache->mutex);
  const std::string& bytes = cache->tries->spelling(token);
  cache->automaton.renew_allowance();
  const Automaton::State next = cache->automaton.next(state_, bytes);
  if (bytes.empty() || next == Automaton::rejected) return false;
  state_ = next;
  if (cache->is_full()) {
    auto fresh = std::make_shared<MaskCache>(cache->network, cache->tries);
    state_ = fresh->automaton.adopt(cache->automaton, state_);
    cache_ = std::move(fresh);
  }
  return true;
}

bool GrammarMatcher::can_end() const {
  const std::scoped_lock lock(cache_->mutex);
  return cache_->automaton.can_end(state_);
}

bool GrammarMatcher::is_complete() const {
  const std::scoped_lock lock(cache_->mutex);
  return !cache_->automaton.can_go_on(state_);
}

}  // namespace tegula::llm
