// From a caller's prompt and options to a request.
#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <utility>

#include "core/text.h"
#include "llm/model.h"

namespace tegula::llm {
namespace {

std::uint64_t fresh_seed() {
  std::random_device entropy;
  return std::uniform_int_distribution<std::uint64_t>()(entropy);
}

void require_token(TokenId id, std::int64_t vocab_size, std::string_view place = "") {
  if (id < 0 || id >= vocab_size) {
    fail(ErrorCode::out_of_range, place, "token id ", id, " is outside the model's vocabulary of ", vocab_size);
  }
}

void check_prompt(const std::vector<TokenId>& prompt, std::int64_t context, std::int64_t vocab_size) {
  require(!prompt.empty(), "the prompt is empty: a model needs at least one token to continue");
  if (std::ssize(prompt) >= context) {
    fail(ErrorCode::out_of_range, "the prompt has ", prompt.size(), " tokens, but the context holds ", context,
         " for the prompt and the output together");
  }
  for (const TokenId id : prompt) require_token(id, vocab_size);
}

void check_options(const GenerateOptions& options, std::int64_t vocab_size) {
  constexpr double largest_bias = 1e12;
  for (const auto& [id, bias] : options.logit_bias) {
    require_token(id, vocab_size, "logit_bias: ");
    require(std::abs(bias) <= largest_bias || bias == -std::numeric_limits<double>::infinity(), "logit_bias: token ",
            id, " has ", bias, ", but a bias is minus infinity or a number from -1e12 to 1e12");
  }
  const std::int64_t alternatives = options.logprobs.value_or(0);
  require(alternatives >= 0 && alternatives <= GenerateOptions::max_logprobs, "logprobs must be from 0 to ",
          GenerateOptions::max_logprobs, ", not ", alternatives);
  require(options.json_schema.has_value() + options.regex.has_value() + options.grammar.has_value() <= 1,
          "give only one of json_schema, regex and grammar");
}

std::optional<Grammar> grammar_of(const GenerateOptions& options, LruCache<const Grammar>& known) {
  const auto cached = [&](char kind, const std::string& text, Grammar (*compile)(std::string_view)) {
    const std::shared_ptr<const Grammar> found = known.find(kind + text);
    return found ? *found : *known.insert(kind + text, std::make_shared<const Grammar>(compile(text)));
  };
  if (options.json_schema) return cached('s', *options.json_schema, Grammar::json_schema);
  if (options.regex) return cached('r', *options.regex, Grammar::regex);
  return options.grammar;
}

}  // namespace

Prompt Prompt::of_text(const Model& model, std::string_view text) {
  // An empty text is refused even where the tokenizer would put a token before it.
  return {text.empty() ? std::vector<TokenId>{} : model.tokenizer().encode(text)};
}

Prompt Prompt::of_chat(const Model& model, const ChatPrompt& chat) {
  return {model.tokenizer().encode(chat, {.add_special_tokens = false}), /*is_chat=*/true,
          /*is_continued=*/!chat.authors().empty() && chat.authors().back() == Author::assistant};
}

void require_token_count(std::string_view name, std::int64_t count) {
  constexpr std::int64_t most = std::numeric_limits<std::int32_t>::max();
  require(count >= 2 && count <= most, name, " must be from 2 to ", most, " tokens, not ", count);
}

void Model::Parts::require_context(std::int64_t context) const {
  require_token_count("the context", context);
  decoder.require_positions(context);
}

Request Model::Parts::make_request(Prompt prompt, const GenerateOptions& options, std::int64_t context) const {
  check_prompt(prompt.tokens, context, decoder.vocab_size);
  check_options(options, decoder.vocab_size);
  const std::int64_t length = std::ssize(prompt.tokens), room = context - length;
  const std::optional<std::int64_t> max_tokens = generation.max_tokens_for(options, length, context);
  Request request{
      .prompt = std::move(prompt.tokens),
      .limit = length + std::min(room, max_tokens.value_or(room)),
      .reason_at_limit = max_tokens && *max_tokens <= room ? StopReason::max_tokens : StopReason::context_full,
      .stop_strings = generation.stop_strings_for(options),
      .sampling = generation.sampling_for(options),
      .seed = options.seed ? *options.seed : fresh_seed(),
      .logit_bias = options.logit_bias,
      .logprobs = options.logprobs,
      .stop = options.stop,
  };
  if (!options.ignore_eos) {
    request.eos = generation.eos_token_ids;
    // A model that was tuned for chat may still have its base model's configuration.
    const std::optional<TokenId> end_of_turn = prompt.is_chat ? require_tokenizer().eos_token_id() : std::nullopt;
    if (end_of_turn) request.eos.push_back(*end_of_turn);
  }
  generation.check(request);

  const std::optional<Grammar> grammar = grammar_of(options, grammars);
  if (grammar) request.matcher.emplace(*grammar, require_tokenizer(), request.eos);
  if (std::holds_alternative<Tokenizer>(tokenizer) || !request.stop_strings.empty()) {
    request.decoder.emplace(require_tokenizer(), DecodeOptions{.skip_special_tokens = !options.keep_special_tokens,
                                                               .continues_text = prompt.is_continued || grammar});
  }
  return request;
}

}  // namespace tegula::llm
