#include "text/unigram.h"

#include <algorithm>
#include <limits>
#include <ranges>

#include "core/text.h"
#include "core/utf8.h"

namespace tegula::llm {
namespace {

constexpr double unknown_penalty = 10;  // Below the worst token's score.
constexpr TokenId no_token = -1;

}  // namespace

Unigram::Unigram(const Json& settings) : byte_fallback_(settings.bool_or("byte_fallback", false)) {
  const Json tokens = settings.at("vocab");
  double worst = std::numeric_limits<double>::max();
  TokenId next_id = 0;
  for (const Json& entry : tokens.elements()) {
    const std::vector<Json> pair = entry.elements();
    if (pair.size() != 2) fail(ErrorCode::invalid_file, entry.where(), " must be a token and its score");
    const Piece piece{next_id++, pair[1].as_double()};
    require_short(pair[0].as_string(), tokens);
    vocabulary_.add(pair[0].as_string(), piece.id);
    pieces_.set(pair[0].as_string(), piece);
    worst = std::min(worst, piece.score);
  }
  unknown_score_ = worst - unknown_penalty;
  if (const std::optional<Json> id = settings.find("unk_id")) {
    unknown_id_ = read_token_id(*id);
    if (unknown_id_ >= next_id) {
      fail(ErrorCode::invalid_file, id->where(), " is ", *unknown_id_, ", but there are ", next_id, " tokens");
    }
  }
}

// Viterbi's algorithm.
void Unigram::encode(std::string_view word, const Barred& barred, std::vector<TokenId>& ids) const {
  struct Path {
    double score = 0;
    std::size_t last_size = 0;  ///< 0 until a path ends here.
    TokenId last_id = no_token;
  };
  std::vector<Path> best(word.size() + 1);
  for (std::size_t start = 0; start < word.size();) {
    const auto extend = [&](std::size_t size, const Piece& piece) {
      const double score = best[start].score + piece.score;
      if (Path& path = best[start + size]; path.last_size == 0 || score > path.score) path = {score, size, piece.id};
    };
    const std::size_t character_size = utf8::front(word.substr(start)).size;
    bool is_known = false;
    pieces_.for_each_prefix(word.substr(start), [&](std::size_t size, const Piece& piece) {
      if (barred.contains(piece.id)) return;
      extend(size, piece);
      is_known |= size == character_size;
    });
    if (!is_known) extend(character_size, {no_token, unknown_score_});
    start += character_size;
  }

  // From the end, with each run of unknown characters as one.
  const auto is_unknown = [&](const Path& path) { return path.last_id == no_token || path.last_id == unknown_id_; };
  std::vector<Path> steps;
  for (std::size_t end = word.size(); end > 0; end -= best[end].last_size) {
    if (!steps.empty() && is_unknown(steps.back()) && is_unknown(best[end])) {
      steps.back() = {.last_size = steps.back().last_size + best[end].last_size};
    } else {
      steps.push_back(best[end]);
    }
  }
  for (const Path& step : std::views::reverse(steps)) {
    step.last_id == no_token ? encode_unknown(word.substr(0, step.last_size), ids) : ids.push_back(step.last_id);
    word.remove_prefix(step.last_size);
  }
}

void Unigram::encode_unknown(std::string_view characters, std::vector<TokenId>& ids) const {
  const auto id_of = [&](char byte) { return vocabulary_.id_of(fallback_token(byte)); };
  if (byte_fallback_ && std::ranges::all_of(characters, [&](char byte) { return id_of(byte).has_value(); })) {
    for (const char byte : characters) ids.push_back(*id_of(byte));
    return;
  }
  require(unknown_id_.has_value(), "encode: no token spells \"", characters.substr(0, utf8::front(characters).size),
          "\", and the vocabulary has no unknown token");
  ids.push_back(*unknown_id_);
}

}  // namespace tegula::llm
