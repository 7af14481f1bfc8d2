#include "text/bert_characters.h"

#include "core/text.h"

namespace tegula::llm {
namespace {

// These ranges hold the characters that have become punctuation, marks or controls since.
constexpr std::string_view newer_characters =
    R"(\x{61D}\x{7FD}\x{890}-\x{8E2}\x{9FD}-\x{9FE}\x{A76}\x{AFA}-\x{AFF}\x{B55}\x{C04}-\x{C3C}\x{C77}\x{C84})"
    R"(\x{D00}\x{D3B}-\x{D3C}\x{D81}\x{EBA}\x{ECE}\x{180F}-\x{1886}\x{1ABF}-\x{1ACE}\x{1B4E}-\x{1B4F})"
    R"(\x{1B7D}-\x{1B7F}\x{1DF6}-\x{1DFB}\x{2E43}-\x{2E5D}\x{A82C}\x{A8C5}\x{A8FF}\x{A9BD}\x{10D24}-\x{10F89})"
    R"(\x{11070}-\x{11074}\x{110C2}-\x{110CD}\x{111C9}\x{111CF}\x{1123E}-\x{11241}\x{1133B}\x{113BB}-\x{1145E})"
    R"(\x{11660}-\x{1166C}\x{116B9}\x{1182F}-\x{11FFF}\x{12FF1}-\x{1612F}\x{16D6D}-\x{16F4F})"
    R"(\x{16FE2}-\x{16FE4}\x{1CF00}-\x{1CF46}\x{1E000}-\x{1E5FF}\x{1E944}-\x{1E95F})";

/// What a class matched in Unicode 8. `others` lists the characters that have left it, or never were in it.
Pattern as_it_was(std::string_view members, std::string_view others) {
  return Pattern(str('[', members, "](?<![", newer_characters, "])|[", others, ']'));
}

}  // namespace

Pattern bert_controls() {
  return as_it_was(R"(\p{Cf}\p{Co}\x{0}-\x{8}\x{B}\x{C}\x{E}-\x{1F}\x{7F}-\x{9F})", R"(\x{FFFD})");
}
Pattern bert_accents() { return as_it_was(R"(\p{Mn})", R"(\x{1734}\x{1171E})"); }
Pattern bert_punctuation() { return as_it_was(R"(\p{P}!-/:-@\[-`{-~)", R"(\x{166D}\x{111C9})"); }

Pattern bert_ideographs() {
  return Pattern(R"([\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}\x{20000}-\x{2A6DF}\x{2A700}-\x{2B81F})"
                 R"(\x{2B920}-\x{2CEAF}\x{2F800}-\x{2FA1F}])");
}

}  // namespace tegula::llm
