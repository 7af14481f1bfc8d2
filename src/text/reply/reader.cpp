// Takes a reply apart as it comes.
#include <algorithm>
#include <tuple>

#include "core/text.h"
#include "text/grammar/network.h"
#include "text/reply/markup.h"

namespace tegula::llm {
namespace {

constexpr std::size_t npos = std::string_view::npos;

/// Where the first of `markers` is, and which. With no marker, it is where one may have begun, or the end.
std::pair<std::size_t, const std::string*> find_first(std::string_view text, std::span<const std::string> markers) {
  std::size_t at = npos, begun = text.size();
  const std::string* first = nullptr;
  for (const std::string& marker : markers) {
    if (marker.empty()) continue;
    if (const std::size_t own = text.find(marker); own < at) std::tie(at, first) = std::pair(own, &marker);
    for (std::size_t from = text.size() - std::min(text.size(), marker.size() - 1); from < begun; ++from) {
      if (marker.starts_with(text.substr(from))) begun = from;
    }
  }
  return {first == nullptr ? begun : at, first};
}

std::size_t without_trailing_space(std::string_view text) { return text.find_last_not_of(white_space) + 1; }

}  // namespace

std::string without_special_tokens(std::string_view text) {
  std::string plain;
  for (std::size_t at = text.find(grammar::special_mark); at != npos; at = text.find(grammar::special_mark)) {
    plain += text.substr(0, at);
    text.remove_prefix(std::min(text.find(grammar::special_end, at), text.size() - 1) + 1);
  }
  return plain += text;
}

class ReplyReader::State {
 public:
  State(std::shared_ptr<const ReplyFormat::Markup> markup, std::span<const TokenId> prompt, const ReplyOptions& options)
      : markup_(std::move(markup)),
        tools_(std::make_shared<const std::vector<Tool>>(markup_->read_tools(options))),
        stop_strings_(options.stop_strings),
        parallel_calls_(options.parallel_calls),
        has_fixed_answer_(options.answer.has_value()),
        decoder_(markup_->tokenizer, {.continues_text = has_fixed_answer_}),  // A grammar counts a first space.
        message_start_(markup_->marker("<|message|>")),
        reasoning_end_(is_harmony() ? markup_->marker("<|end|>") : markup_->reasoning_end) {
    const Opening opening = markup_->opening(prompt);
    phase_ = is_harmony()                       ? Phase::header
             : opening == Opening::may_reason   ? Phase::start
             : opening == Opening::in_reasoning ? Phase::reasoning
                                                : Phase::answer_start;
  }

  Reply push(TokenId token) {
    if (is_done) return {};
    const bool was_reasoning = is_reasoning();
    const Tokenizer& tokenizer = markup_->tokenizer;
    unread_ += tokenizer.is_special(token) ? decoder_.finish() + markup_->marker(*tokenizer.id_to_token(token))
                                           : decoder_.push(token);
    while (advance()) {
    }
    if (was_reasoning || is_reasoning()) ++reasoning_tokens;
    return std::exchange(reply_, {});
  }

  Reply finish() {
    if (phase_ == Phase::stopped) return {};
    unread_ += decoder_.finish();
    if (phase_ == Phase::calls) {
      Reply found;
      read_calls(unread_, *markup_, *tools_, found);
      reply_.tool_calls = std::move(found.tool_calls);
      if (!parallel_calls_ && reply_.tool_calls.size() > 1) reply_.tool_calls.resize(1);
      if (!found.content.empty()) add_content(space_before_calls_ + found.content);
    } else if (phase_ == Phase::reasoning) {
      add_reasoning(std::string_view(unread_).substr(0, without_trailing_space(unread_)));
    } else if (phase_ != Phase::header || unread_.find(markup_->marker("<|channel|>")) == npos) {
      add_content(unread_);
    }
    reply_.content += unsent_;
    phase_ = Phase::stopped;
    is_done = true;
    return std::exchange(reply_, {});
  }

  bool is_reasoning() const { return phase_ == Phase::reasoning; }

  bool is_done = false;
  std::int64_t reasoning_tokens = 0;

 private:
  /// In gpt-oss's replies each message has a header, which says what it is.
  enum class Phase { start, header, reasoning, answer_start, answer, calls, stopped };

  bool is_harmony() const { return markup_->calls == CallFormat::harmony; }

  /// Takes what it can from the text, and says whether it has come to another phase.
  bool advance() {
    const Phase before = phase_;
    switch (phase_) {
      case Phase::start: read_start(); break;
      case Phase::header: read_header(); break;
      case Phase::reasoning: read_reasoning(); break;
      case Phase::answer_start: read_answer_start(); break;
      case Phase::answer: read_answer(); break;
      case Phase::calls:
        is_done = !markup_->turn_end.empty() && unread_.ends_with(markup_->turn_end);
        if (is_done) unread_.resize(unread_.size() - markup_->turn_end.size());
        break;
      case Phase::stopped: break;
    }
    if (is_done && phase_ != Phase::calls) phase_ = Phase::stopped;
    return phase_ != before && !is_done;
  }

  std::string_view after_space() const {
    return std::string_view(unread_).substr(std::min(unread_.find_first_not_of(white_space), unread_.size()));
  }

  void read_start() {
    const std::string_view text = after_space();
    if (text.starts_with(markup_->reasoning_start)) {
      unread_ = text.substr(markup_->reasoning_start.size());
      phase_ = Phase::reasoning;
    } else if (!markup_->reasoning_start.starts_with(text)) {
      phase_ = Phase::answer_start;
    }
  }

  void read_header() {
    const std::size_t end = unread_.find(message_start_);
    if (end == npos) return;
    const std::string_view header = std::string_view(unread_).substr(0, end);
    if (header.find("to=functions.") != npos && !tools_->empty()) {
      phase_ = Phase::calls;
      return;
    }
    phase_ = header.find("analysis") != npos || header.find("to=") != npos ? Phase::reasoning : Phase::answer;
    unread_.erase(0, end + message_start_.size());
  }

  void read_reasoning() {
    if (!has_reasoning_) unread_ = after_space();
    const auto [at, marker] = find_first(unread_, {&reasoning_end_, 1});
    const std::size_t size = without_trailing_space(std::string_view(unread_).substr(0, at));
    add_reasoning(std::string_view(unread_).substr(0, size));
    unread_.erase(0, marker == nullptr ? size : at + marker->size());
    if (marker == nullptr) return;
    phase_ = is_harmony() ? Phase::header : Phase::answer_start;
    line_ends_to_skip_ = line_ends_after_reasoning;
  }

  // A call without a marker, or in place of an answer that is held to a grammar, can only stand here.
  void read_answer_start() {
    for (; line_ends_to_skip_ > 0 && unread_.starts_with('\n'); --line_ends_to_skip_) unread_.erase(0, 1);
    const std::string_view text = after_space();
    if (tools_->empty()) {
      if (!unread_.empty()) phase_ = Phase::answer;
    } else if (text.starts_with(markup_->call_start) ||
               (markup_->calls == CallFormat::llama && text.starts_with('{'))) {
      phase_ = Phase::calls;
    } else if (!markup_->call_start.starts_with(text)) {
      phase_ = Phase::answer;
    }
  }

  void read_answer() {
    const bool may_call = !tools_->empty() && !has_fixed_answer_ && !is_harmony();
    const std::string ending = is_harmony() ? reasoning_end_ : may_call ? markup_->call_start : "";
    const auto [at, marker] = find_first(unread_, {&ending, 1});
    const std::size_t size = may_call ? without_trailing_space(std::string_view(unread_).substr(0, at)) : at;
    add_content(std::string_view(unread_).substr(0, size));
    unread_.erase(0, size);
    if (marker == nullptr || is_done) return;
    space_before_calls_ = unread_.substr(0, at - size);
    unread_.erase(0, at - size + (is_harmony() ? marker->size() : 0));
    phase_ = is_harmony() ? Phase::header : Phase::calls;
  }

  void add_reasoning(std::string_view text) {
    reply_.reasoning += without_special_tokens(text);
    has_reasoning_ = has_reasoning_ || !text.empty();
  }

  void add_content(std::string_view text) {
    unsent_ += without_special_tokens(text);
    const auto [at, stop] = find_first(unsent_, stop_strings_);
    reply_.content += unsent_.substr(0, at);
    unsent_.erase(0, stop == nullptr ? at : npos);
    is_done = is_done || stop != nullptr;
  }

  std::shared_ptr<const ReplyFormat::Markup> markup_;
  std::shared_ptr<const std::vector<Tool>> tools_;
  std::vector<std::string> stop_strings_;
  bool parallel_calls_, has_fixed_answer_;
  DecodeStream decoder_;
  std::string message_start_, reasoning_end_;

  Phase phase_;
  std::string unread_;
  std::string unsent_;  // Content that may be the start of a stop string.
  std::string space_before_calls_;
  bool has_reasoning_ = false;
  int line_ends_to_skip_ = 0;
  Reply reply_;
};

ReplyReader::ReplyReader(const ReplyFormat& format, std::span<const TokenId> prompt, const ReplyOptions& options)
    : state_(std::make_unique<State>(format.markup_, prompt, options)) {}
ReplyReader::ReplyReader(const ReplyReader& other) : state_(std::make_unique<State>(*other.state_)) {}
ReplyReader::~ReplyReader() = default;

ReplyReader& ReplyReader::operator=(const ReplyReader& other) {
  if (this != &other) *state_ = *other.state_;
  return *this;
}

Reply ReplyReader::push(TokenId token) { return state_->push(token); }
Reply ReplyReader::finish() { return state_->finish(); }
bool ReplyReader::is_done() const { return state_->is_done; }
bool ReplyReader::is_reasoning() const { return state_->is_reasoning(); }
std::int64_t ReplyReader::reasoning_tokens() const { return state_->reasoning_tokens; }

}  // namespace tegula::llm
