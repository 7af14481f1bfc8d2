#include "text/subword_model.h"

#include "core/text.h"
#include "text/bpe.h"
#include "text/settings.h"
#include "text/unigram.h"
#include "text/wordpiece.h"

namespace tegula::llm {

void SubwordModel::read_vocabulary(const Json& tokens) {
  for (const auto& [token, id] : tokens.members()) vocabulary_.add(std::string(token), read_token_id(id));
}

TokenId SubwordModel::id_for(const Json& setting, const std::string& token) const {
  if (const auto id = vocabulary_.id_of(token)) return *id;
  fail(ErrorCode::invalid_file, setting.where(), " needs the token \"", token, "\", which is not in the vocabulary");
}

void SubwordModel::require_short(std::string_view token, const Json& setting) {
  constexpr std::size_t longest = 1024;
  if (token.size() > longest)
    fail(ErrorCode::unsupported, setting.where(), " has a token of more than ", longest, " bytes");
}

std::unique_ptr<SubwordModel> read_subword_model(const Json& settings) {
  // Older files name no type.
  const char* by_shape = settings.find("merges") ? "BPE" : settings.at("vocab").is_array() ? "Unigram" : "WordPiece";
  const std::string type = settings.string_or("type", by_shape);
  if (type == "BPE") return std::make_unique<Bpe>(settings);
  if (type == "Unigram") return std::make_unique<Unigram>(settings);
  if (type == "WordPiece") return std::make_unique<WordPiece>(settings);
  refuse_setting(settings.at("type"));
}

}  // namespace tegula::llm
