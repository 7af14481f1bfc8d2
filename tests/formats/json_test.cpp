#include "formats/json.h"

#include "formats/fixtures.h"

namespace tegula {
namespace {

using enum ErrorCode;

TEST(Json, ReadsTypedValues) {
  const Json json = Json::parse(
      "\xEF\xBB\xBF{\"n\": 8.0, \"x\": 1e-5,\r\n\"s\": \"é\", \"none\": null, \"list\": [1, -2]}", "a.json");
  EXPECT_EQ(json.at("n").as_int(), 8);
  EXPECT_EQ(json.double_or("x", 0), 1e-5);
  EXPECT_EQ(json.string_or("s", ""), "é");
  EXPECT_EQ(json.int_or("none", 3), 3);
  EXPECT_TRUE(json.bool_or("absent", true));
  EXPECT_EQ(json.at("list").as_ints(), (std::vector<std::int64_t>{1, -2}));
}

TEST(Json, ValueOutlivesItsParent) {
  const Json leaf = Json::parse(R"({"a": {"b": "kept"}})", "a.json").at("a").at("b");
  EXPECT_EQ(leaf.as_string(), "kept");
}

TEST(Json, ErrorsNameTheFileAndTheKey) {
  const Json json =
      Json::parse(R"({"a": {"b": [1, "two"]}, "half": 0.5, "big": 9223372036854775808, "huge": 1e30})", "a.json");
  EXPECT_TRUE(fails_with(invalid_file, R"(a.json: a.b[1] must be an integer, but is "two")",
                         [&] { json.at("a").at("b").as_ints(); }));
  EXPECT_TRUE(fails_with(invalid_file, R"(a.json: a has no "c")", [&] { json.at("a").at("c"); }));
  EXPECT_TRUE(fails_with(invalid_file, "half must be an integer", [&] { json.int_or("half", 0); }));
  EXPECT_TRUE(fails_with(invalid_file, "big must be a 64-bit integer", [&] { json.int_or("big", 0); }));
  EXPECT_TRUE(fails_with(invalid_file, "huge must be a 64-bit integer", [&] { json.int_or("huge", 0); }));
}

TEST(Json, SaysWhatABadFileIs) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "is empty"},
      {"{\n\"a\": 1,\n}", "is not valid JSON: parse error at line 3"},
      {"[1e999]", "is not valid JSON"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "is a Git LFS pointer"},
      {"\n<!DOCTYPE html><html></html>", "is an HTML page"},
      {std::string("\xFF\xFE{\0}\0", 6), "is not UTF-8"},
      {std::string(1'000'000, '['), "nests deeper than"},
  };
  const ScratchFolder folder;
  for (const auto& [content, problem] : cases) {
    EXPECT_TRUE(fails_with(invalid_file, "a.json " + problem, [&] { Json::read(folder.write("a.json", content)); }));
  }
  EXPECT_TRUE(fails_with(not_found, "absent.json", [&] { Json::read(folder.path() + "/absent.json"); }));
  EXPECT_TRUE(fails_with(io, "it is a folder", [&] { Json::read(folder.path()); }));
}

TEST(Json, BracketsInStringsAreNotNesting) {
  const std::string brackets(1000, '[');
  EXPECT_EQ(Json::parse("\"\\\"" + brackets + '"', "a.json").as_string(), '"' + brackets);
}

}  // namespace
}  // namespace tegula
