#include "text/chat_template.h"

#include <gtest/gtest.h>

#include "tegula/error.h"

namespace tegula::llm {
namespace {

ChatPrompt as_json(const std::vector<Message>& messages) {
  return ChatTemplate{"{{ messages | tojson }}"}.apply(messages, {}, {});
}

TEST(ChatTemplate, SeesMessagesAsTransformersSpellsThem) {
  const ChatPrompt prompt =
      as_json({{.role = "user", .parts = {"Rain?"}},
               {.role = "assistant", .tool_calls = {{"weather", R"({"z":1.0,"a":2})", "c1"}}},
               {.role = "tool", .content = "No", .tool_call_id = "c1", .fields = R"({"name":"w"})"}});
  EXPECT_EQ(prompt, R"([{"role": "user", "content": [{"type": "text", "text": "Rain?"}]}, )"
                    R"({"role": "assistant", "content": "", "tool_calls": [{"id": "c1", "type": "function", )"
                    R"("function": {"name": "weather", "arguments": {"z": 1.0, "a": 2}}}]}, )"
                    R"({"role": "tool", "content": "No", "tool_call_id": "c1", "name": "w"}])");
  EXPECT_EQ(prompt.authors()[prompt.find("Rain")], Author::user);
  EXPECT_EQ(prompt.authors()[prompt.find("weather")], Author::assistant);
  EXPECT_EQ(prompt.authors()[prompt.rfind("c1")], Author::user);
}

TEST(ChatTemplate, RefusesAMessageThatContradictsItself) {
  EXPECT_THROW(as_json({{.role = "user", .content = "a", .parts = {"b"}}}), Error);
  EXPECT_THROW(as_json({{.role = "user", .fields = R"({"role": "system"})"}}), Error);
  EXPECT_THROW(as_json({{.role = "assistant", .tool_calls = {{"weather", "[1]"}}}}), Error);
}

}  // namespace
}  // namespace tegula::llm
