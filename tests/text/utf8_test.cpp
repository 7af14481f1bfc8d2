// The ids and the chat templates are compared with Hugging Face's in tests/python. Python cannot pass invalid text.
#include "core/utf8.h"

#include "formats/fixtures.h"
#include "tegula/tokenizer.h"

namespace tegula::llm {
namespace {

TEST(Utf8, EveryCharacterSurvivesARoundTrip) {
  for (char32_t code = 0; code <= 0x10FFFF; ++code) {
    const std::string bytes = utf8::encode(code);
    const bool is_surrogate = code >= 0xD800 && code < 0xE000;
    ASSERT_EQ(utf8::valid_prefix(bytes), is_surrogate ? 0 : bytes.size());
    ASSERT_TRUE(is_surrogate || utf8::back(bytes).code == code);
  }
}

TEST(Utf8, TheTokenizerRefusesInvalidText) {
  const ScratchFolder folder;
  folder.write("tokenizer.json", R"({"model": {"vocab": {"a": 0, "aa": 1}, "merges": ["a a"]},
      "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}, "decoder": {"type": "ByteLevel"}})");
  folder.write("chat_template.jinja", "{{ messages[0].content }}");
  const Tokenizer tokenizer(folder.path());
  EXPECT_EQ(tokenizer.encode("aaa"), (std::vector<TokenId>{1, 0}));

  // Latin-1, a stray continuation, a cut character, an overlong form, a surrogate, and a code beyond Unicode.
  for (const char* bad : {"\xE9 ", "\x80", "\xF0\x9F\x8F", "\xC0\xAF", "\xED\xA0\x80", "\xF4\x90\x80\x80"}) {
    const std::vector<Message> chat{{"user", std::string("aa") + bad}};
    EXPECT_TRUE(
        fails_with(ErrorCode::invalid_argument, "not UTF-8 at byte 2", [&] { tokenizer.encode(chat[0].content); }));
    EXPECT_TRUE(
        fails_with(ErrorCode::invalid_argument, "not UTF-8 at byte 2", [&] { tokenizer.apply_chat_template(chat); }));
  }
}

}  // namespace
}  // namespace tegula::llm
