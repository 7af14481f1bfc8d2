#include "text/token_decoder.h"

#include <array>

#include "text/settings.h"
#include "text/vocabulary.h"

namespace tegula::llm {

TokenDecoder::TokenDecoder(const Json& settings) {
  if (settings.at("type").as_string() == "ByteLevel") return;
  constexpr std::array expected{"Replace", "ByteFallback", "Fuse", "Strip"};
  const std::vector<Json> steps = steps_of(settings, "decoders");
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (i >= expected.size() || steps[i].at("type").as_string() != expected[i]) refuse_setting(steps[i].at("type"));
  }
  if (steps.size() < 3) refuse_setting(settings);

  const Replacement replacement(steps[0]);
  if (replacement.to != " ") refuse_setting(steps[0].at("content"));
  space_ = replacement.from;
  if (steps.size() == 3) return;
  const Json& strip = steps[3];
  if (strip.at("content").as_string() != " " || strip.at("start").as_int() != 1 || strip.at("stop").as_int() != 0) {
    refuse_setting(strip);
  }
  strips_first_space_ = true;
}

std::string TokenDecoder::bytes_of(std::string_view token) const {
  if (space_.empty()) return bytes_of_token(token);
  const std::optional<char> byte = fallback_byte(token);
  return byte ? std::string(1, *byte) : Replacement(space_, " ")(token);
}

}  // namespace tegula::llm
