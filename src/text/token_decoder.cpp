#include "text/token_decoder.h"

#include <array>

#include "core/text.h"
#include "text/settings.h"
#include "text/vocabulary.h"

namespace tegula::llm {

TokenDecoder::TokenDecoder(const std::optional<Json>& settings) {
  if (!settings) return;  // Then spaces stand between the tokens.
  const std::string type = settings->at("type").as_string();
  if (type == "ByteLevel") {
    kind_ = Kind::byte_level;
  } else if (type == "WordPiece") {
    mark_ = read_mark(settings->at("prefix"));
    if (mark_.empty()) refuse_setting(settings->at("prefix"));
    cleans_up_ = settings->bool_or("cleanup", true);
  } else if (type == "Metaspace") {
    const auto [mark, scheme] = Metaspace(*settings);
    kind_ = Kind::metaspace;
    mark_ = mark;
    strips_first_space_ = scheme != "never";
  } else {
    read_byte_fallback(*settings);
  }
}

void TokenDecoder::read_byte_fallback(const Json& settings) {
  kind_ = Kind::byte_fallback;
  constexpr std::array expected{"Replace", "ByteFallback", "Fuse", "Strip"};
  const std::vector<Json> steps = steps_of(settings, "decoders");
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (i >= expected.size() || steps[i].at("type").as_string() != expected[i]) refuse_setting(steps[i].at("type"));
  }
  if (steps.size() < 3) refuse_setting(settings);

  const Replacement replacement(steps[0]);
  if (replacement.to != " ") refuse_setting(steps[0].at("content"));
  mark_ = replacement.from;
  if (steps.size() == 3) return;
  const Json& strip = steps[3];
  if (strip.at("content").as_string() != " " || strip.at("start").as_int() != 1 || strip.at("stop").as_int() != 0) {
    refuse_setting(strip);
  }
  strips_first_space_ = true;
}

std::string TokenDecoder::bytes_of(std::string_view token, bool is_first) const {
  if (kind_ == Kind::byte_level) return bytes_of_token(token);
  if (kind_ == Kind::wordpiece) return bytes_of_wordpiece(token, is_first);
  const bool strips = is_first && strips_first_space_;
  if (kind_ == Kind::metaspace) return Replacement(mark_, strips ? "" : " ")(token);
  const std::optional<char> byte = fallback_byte(token);
  std::string bytes = byte ? std::string(1, *byte) : Replacement(mark_, " ")(token);
  if (strips && bytes.starts_with(' ')) bytes.erase(0, 1);
  return bytes;
}

std::string TokenDecoder::bytes_of_wordpiece(std::string_view token, bool is_first) const {
  const bool continues = !is_first && !mark_.empty() && token.starts_with(mark_);
  std::string bytes = continues ? std::string(token.substr(mark_.size())) : str(is_first ? "" : " ", token);
  if (!cleans_up_) return bytes;
  static const auto cleanups = std::to_array<Replacement>({{" .", "."},
                                                           {" ?", "?"},
                                                           {" !", "!"},
                                                           {" ,", ","},
                                                           {" ' ", "'"},
                                                           {" n't", "n't"},
                                                           {" 'm", "'m"},
                                                           {" do not", " don't"},
                                                           {" 's", "'s"},
                                                           {" 've", "'ve"},
                                                           {" 're", "'re"}});
  for (const Replacement& cleanup : cleanups) bytes = cleanup(bytes);
  return bytes;
}

}  // namespace tegula::llm
