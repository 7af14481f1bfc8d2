#include "tegula/tokenizer.h"

#include <algorithm>
#include <mutex>
#include <unordered_set>
#include <utility>

#include "core/file.h"
#include "core/text.h"
#include "core/utf8.h"
#include "formats/gguf.h"
#include "text/added_tokens.h"
#include "text/gguf_tokenizer.h"
#include "text/grammar/token_tries.h"
#include "text/normalizer.h"
#include "text/post_processor.h"
#include "text/pre_tokenizer.h"
#include "text/settings.h"
#include "text/subword_model.h"
#include "text/token_decoder.h"
#include "text/tokenizer_config.h"

namespace tegula::llm {

struct Tokenizer::Parts {
  Parts(const Json& settings, TokenizerConfig beside)
      : model(read_subword_model(settings.at("model"))),
        normalizer(settings.find("normalizer")),
        pre_tokenizer(settings, model->is_byte_level()),
        decoder(settings.find("decoder")),
        frame(read_post_processor(settings.find("post_processor"))),
        config(std::move(beside)) {
    // "truncation" and "padding" only record the last call before saving. transformers sets them anew for each.
    if (const auto tokens = settings.find("added_tokens")) {
      for (const Json& token : tokens->elements()) add_token(token);
    }
    for (const Json& token : config.added_tokens()) add_token(token);
  }

  // As in Hugging Face's tokenizers, a new token takes the next free id, whatever id the file states.
  void add_token(const Json& settings) {
    const std::string content = settings.at("content").as_string();
    if (content.empty() || added.id_of(content)) return;
    const auto next_id = static_cast<TokenId>(std::max(model->vocabulary().count(), added.id_limit()));
    const bool special = settings.bool_or("special", false);
    // A model writes tags such as <think> itself, and its replies hold them as text.
    const Author open_to = special || config.names_as_special(content) ? Author::chat_template
                           : config.is_template_markup(content)        ? Author::assistant
                                                                       : Author::user;
    const AddedToken token{.id = model->vocabulary().id_of(content).value_or(next_id),
                           .single_word = settings.bool_or("single_word", false),
                           .strip_left = settings.bool_or("lstrip", false),
                           .strip_right = settings.bool_or("rstrip", false),
                           .open_to = open_to};
    added.add(content, token.id);

    if (special) special_ids.insert(token.id);
    if (settings.bool_or("normalized", !special)) {
      const std::string normalized = normalizer.apply(content);
      in_normalized_text.add(normalized, token);
      added.respell(token.id, normalized);
    } else {
      in_raw_text.add(content, token);
    }
  }

  /// The authors of `normalizer.apply(text)`. Each one's part ends where the normal form of the text so far does.
  std::vector<Author> normalized_authors(std::string_view text, std::span<const Author> authors) const {
    std::vector<Author> result;
    for (std::size_t end = 1; end <= authors.size(); ++end) {
      if (end < authors.size() && authors[end] == authors[end - 1]) continue;
      result.resize(normalizer.apply(text.substr(0, end)).size(), authors[end - 1]);
    }
    return result;
  }

  /// `authors` has one for each byte of a chat's prompt, and is empty for other text.
  std::vector<TokenId> encode(std::string_view text, std::span<const Author> authors,
                              const EncodeOptions& options) const {
    const std::size_t valid = utf8::valid_prefix(text);
    require(valid == text.size(), "encode: the text is not UTF-8 at byte ", valid);

    // Some vocabularies can also reach a special token by merges.
    const std::unordered_set<TokenId> none;
    const std::unordered_set<TokenId>& barred = authors.empty() ? none : special_ids;
    const Frame around = options.add_special_tokens ? frame : Frame{};
    std::vector<TokenId> ids = around.before;
    bool is_first = true;
    for (const auto& [raw, raw_token] : in_raw_text.split(text, authors)) {
      const std::string normalized = normalizer.apply(raw);
      std::vector<Author> its_authors;
      if (!authors.empty() && in_normalized_text.has_markup()) {
        its_authors = normalized_authors(raw, authors.subspan(raw.data() - text.data(), raw.size()));
      }
      for (const auto& [plain, token] : in_normalized_text.split(normalized, its_authors)) {
        pre_tokenizer.for_each_word(plain, std::exchange(is_first, false),
                                    [&](std::string_view word) { model->encode(word, barred, ids); });
        if (token) ids.push_back(*token);
      }
      if (raw_token) ids.push_back(*raw_token);
    }
    ids.insert(ids.end(), around.after.begin(), around.after.end());
    return ids;
  }

  std::optional<TokenId> id_of(const std::optional<std::string>& token) const {
    if (!token) return std::nullopt;
    const auto id = added.id_of(*token);
    return id ? id : model->vocabulary().id_of(*token);
  }

  std::unique_ptr<const SubwordModel> model;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  TokenDecoder decoder;
  Frame frame;
  TokenizerConfig config;

  Vocabulary added;
  std::unordered_set<TokenId> special_ids;
  AddedTokenMatcher in_raw_text;
  AddedTokenMatcher in_normalized_text;

  mutable std::once_flag tries_made;
  mutable std::shared_ptr<const TokenTries> tries;
};

Tokenizer::Tokenizer(const std::string& path) {
  if (is_gguf(path)) {
    const auto [settings, config] = translate_gguf_tokenizer(read_gguf_metadata(path));
    parts_ = std::make_shared<const Parts>(settings, TokenizerConfig(config));
    return;
  }
  const std::string file = is_folder(path) ? join_path(path, "tokenizer.json") : path;
  const Json settings = Json::read(file);
  parts_ = std::make_shared<const Parts>(settings, TokenizerConfig(parent_folder(file)));
}

std::vector<TokenId> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  return parts_->encode(text, {}, options);
}

std::vector<TokenId> Tokenizer::encode(const ChatPrompt& prompt, const EncodeOptions& options) const {
  require(prompt.authors().size() == prompt.size(),
          "encode: the chat's prompt has been changed; encode what you add to it separately");
  return parts_->encode(prompt, prompt.authors(), options);
}

std::string Tokenizer::decode(std::span<const TokenId> ids, const DecodeOptions& options) const {
  DecodeStream stream(*this, options);
  std::string text;
  for (const TokenId id : ids) text += stream.push(id);
  return text + stream.finish();
}

std::int64_t Tokenizer::vocab_size() const {
  return std::max(parts_->model->vocabulary().id_limit(), parts_->added.id_limit());
}

std::optional<TokenId> Tokenizer::token_to_id(std::string_view token) const {
  return parts_->id_of(std::string(token));
}

std::optional<std::string> Tokenizer::id_to_token(TokenId id) const {
  for (const Vocabulary* vocabulary : {&parts_->added, &parts_->model->vocabulary()}) {
    if (const std::string* token = vocabulary->token_of(id)) return *token;
  }
  return std::nullopt;
}

std::string Tokenizer::token_bytes(TokenId id) const {
  const std::string token = id_to_token(id).value_or("");
  return token.empty() ? token : parts_->decoder.bytes_of(token, /*is_first=*/false);
}

bool Tokenizer::is_special(TokenId id) const { return parts_->special_ids.contains(id); }

std::shared_ptr<const TokenTries> Tokenizer::tries() const {
  std::call_once(parts_->tries_made, [&] { parts_->tries = std::make_shared<const TokenTries>(*this); });
  return parts_->tries;
}

std::optional<TokenId> Tokenizer::bos_token_id() const {
  return parts_->id_of(parts_->config.special_token("bos_token"));
}
std::optional<TokenId> Tokenizer::eos_token_id() const {
  return parts_->id_of(parts_->config.special_token("eos_token"));
}

bool Tokenizer::has_chat_template() const { return parts_->config.has_chat_template(); }

ChatPrompt Tokenizer::apply_chat_template(std::span<const Message> messages, const ChatTemplateOptions& options) const {
  return parts_->config.apply_chat_template(messages, options);
}

DecodeStream::DecodeStream(Tokenizer tokenizer, const DecodeOptions& options)
    : tokenizer_(std::move(tokenizer)), options_(options), started_(options.continues_text) {}

std::string DecodeStream::push(TokenId id) {
  if (id < 0) fail(ErrorCode::out_of_range, "decode: the token id ", id, " is negative");
  if (options_.skip_special_tokens && tokenizer_.parts_->special_ids.contains(id)) return {};

  const std::string token = tokenizer_.id_to_token(id).value_or("");
  if (token.empty()) return {};
  const std::string bytes =
      std::exchange(unfinished_, {}) + tokenizer_.parts_->decoder.bytes_of(token, !std::exchange(started_, true));
  std::string text;
  for (std::string_view rest = bytes; !rest.empty();) {
    const utf8::Character next = utf8::front(rest);
    switch (next.state) {
      case utf8::Character::State::whole: text += rest.substr(0, next.size); break;
      case utf8::Character::State::invalid: text += utf8::replacement_character; break;
      case utf8::Character::State::unfinished: unfinished_ = rest; break;
    }
    rest.remove_prefix(next.size);
  }
  return text;
}

std::string DecodeStream::finish() {
  started_ = options_.continues_text;
  return std::string(std::exchange(unfinished_, {}).empty() ? "" : utf8::replacement_character);
}

}  // namespace tegula::llm
