#include "requests.h"

#include <random>
#include <stdexcept>

#include "core/utf8.h"
#include "formats/json_value.h"
#include "serve/api_error.h"
#include "serve/request.h"
#include "text/grammar/automaton.h"

namespace tegula {
namespace {

using grammar::Automaton;

/// Random bytes that the grammar allows, up to its end or a length.
std::optional<std::string> wander(const llm::Grammar& grammar, std::size_t seed) {
  constexpr std::size_t longest = 48;
  Automaton automaton({std::shared_ptr<void>(), &llm::GrammarAccess::network(grammar)});
  std::minstd_rand bits(seed);
  std::string text;
  for (Automaton::State state = automaton.start();
       !automaton.can_end(state) || (automaton.can_go_on(state) && bits() % 4 != 0);) {
    if (text.size() == longest) return std::nullopt;
    const auto first = static_cast<std::uint8_t>(bits() % 4 == 0 ? bits() : '"');
    std::uint8_t byte = first;
    while (automaton.next(state, byte) == Automaton::rejected) {
      if (++byte == first) throw std::logic_error("a grammar has a dead end");
    }
    state = automaton.next(state, byte);
    text += static_cast<char>(byte);
  }
  if (utf8::valid_prefix(text) != text.size()) throw std::logic_error("a grammar allows what is not UTF-8");
  return text;
}

void try_to(const auto& read) try { read(); } catch (const Error& error) {
  if (error.code() != ErrorCode::invalid_argument && error.code() != ErrorCode::unsupported) throw;
  if (!JsonValue::try_parse(serve::ApiError(400, error.what()).to_json()))
    throw std::logic_error("an error is not JSON");
}

}  // namespace

void read_request(std::string_view input) {
  try_to([&] { serve::parse_chat_request(input); });
  try_to([&] { serve::parse_completion_request(input); });
  try_to([&] { serve::parse_embedding_request(input); });
}

void read_schema(std::string_view input) {
  try_to([&] {
    const std::optional<std::string> text = wander(llm::Grammar::json_schema(input), input.size());
    try {
      if (text) JsonValue::parse(*text, "it");
    } catch (const Error& error) {
      if (!std::string_view(error.what()).ends_with(" twice")) throw std::logic_error("a schema allows " + *text);
    }
  });
}

void read_regex(std::string_view input) {
  try_to([&] { wander(llm::Grammar::regex(input), input.size()); });
}

}  // namespace tegula
