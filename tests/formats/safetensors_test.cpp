#include "formats/safetensors.h"

#include <fstream>

#include "core/text.h"
#include "formats/fixtures.h"

namespace tegula {
namespace {

using enum ErrorCode;

std::string entry(std::string_view name, std::string_view dtype, const Shape& shape, const Shape& offsets) {
  return str('"', name, R"(": {"dtype": ")", dtype, R"(", "shape": )", shape, R"(, "data_offsets": )", offsets, '}');
}

std::string file_of(const std::vector<std::string>& entries, std::string_view data) {
  const std::string header = str('{', join(entries, ", "), '}');
  const std::uint64_t size = header.size();
  return str(std::string_view(reinterpret_cast<const char*>(&size), sizeof size), header, data);
}

std::string text_of(const StoredTensor& tensor) { return tensor.bytes.text(); }

TEST(Safetensors, ReadsScalarsAndEmptyTensors) {
  const ScratchFolder folder;
  folder.write("model.safetensors", file_of({R"("__metadata__": {"format": "pt"})", entry("w", "BF16", {1, 2}, {1, 5}),
                                             entry("empty", "F32", {0, 3}, {1, 1}), entry("one", "U8", {}, {0, 1})},
                                            "abcde"));
  const StoredTensors tensors = read_safetensors(folder.path());
  ASSERT_EQ(tensors.size(), 3U);
  EXPECT_EQ(tensors.at("w").dtype, bfloat16);
  EXPECT_EQ(text_of(tensors.at("w")), "bcde");
  EXPECT_EQ(text_of(tensors.at("one")), "a");
  EXPECT_EQ(tensors.at("empty").shape, (Shape{0, 3}));
  EXPECT_TRUE(tensors.at("empty").bytes.empty());
}

TEST(Safetensors, RefusesHeadersThatLie) {
  constexpr std::int64_t huge = std::int64_t{1} << 32;
  const std::vector<std::pair<std::string, std::string>> cases = {
      {file_of({entry("w", "F32", {2}, {0, 4})}, "abcd"), "of 8 bytes, but its data_offsets are [0, 4]"},
      {file_of({entry("w", "U8", {4}, {-4, 0})}, "abcd"), "data_offsets are [-4, 0]"},
      {file_of({entry("w", "U8", {4}, {4})}, "abcd"), "data_offsets are [4]"},
      {file_of({entry("w", "U8", {-2, -2}, {0, 4})}, "abcd"), "impossible shape"},
      {file_of({entry("w", "U8", {huge, huge}, {0, 0})}, ""), "impossible shape"},
      {file_of({entry("w", "U8", {0, huge, huge}, {0, 0})}, ""), "impossible shape"},
      {file_of({entry("w", "U8", {0}, {9, 9})}, ""), "truncated"},
      {file_of({entry("a", "U8", {3}, {0, 3}), entry("b", "U8", {2}, {2, 4})}, "abcd"), "b overlaps"},
      {file_of({entry("w", "U8", {2}, {2, 4})}, "abcd"), "w leaves a gap"},
      {file_of({entry("w", "U8", {2}, {0, 2})}, "abcd"), "2 bytes after its last tensor"},
      {file_of({R"("w": {"dtype": "U8"})"}, ""), R"(w has no "shape")"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
      {"<html><body>Not found</body></html>", "HTML page"},
      {"GGUF\3 and so on", "a GGUF file"},
  };
  const ScratchFolder folder;
  for (const auto& [content, problem] : cases) {
    EXPECT_TRUE(fails_with(invalid_file, problem, [&] { read_safetensors(folder.write("w.safetensors", content)); }));
  }
  const std::string float8 = folder.write("w.safetensors", file_of({entry("w", "F8_E8M0", {1}, {0, 1})}, "a"));
  EXPECT_TRUE(fails_with(unsupported, "F8_E8M0", [&] { read_safetensors(float8); }));
}

TEST(Safetensors, RefusesEveryTruncation) {
  const ScratchFolder folder;
  const std::string whole = file_of({entry("w", "I16", {2}, {0, 4})}, "abcd");
  for (std::size_t size = 1; size < whole.size(); ++size) {
    const std::string path = folder.write("w.safetensors", whole.substr(0, size));
    EXPECT_TRUE(fails_with(invalid_file, "is truncated", [&] { read_safetensors(path); })) << size;
  }
}

TEST(Safetensors, RefusesAFileThatChangesWhileItIsRead) {
  const ScratchFolder folder;
  const std::string whole = file_of({entry("w", "U8", {4}, {0, 4})}, "abcd");
  for (const std::string& later : {std::string(), whole + "more"}) {
    const std::string path = folder.write("w.safetensors", whole);
    const StoredTensors tensors = read_safetensors(path);
    std::ofstream(path, std::ios::binary) << later;
    EXPECT_TRUE(fails_with(io, "changed while it was being read", [&] { text_of(tensors.at("w")); }));
  }
}

TEST(Safetensors, ReadsShardsOnlyFromTheFolder) {
  const ScratchFolder folder;
  const auto read_with_b_in = [&](std::string_view shard) {
    folder.write("model.safetensors.index.json", str(R"({"weight_map": {"a": "one", "b": ")", shard, R"("}})"));
    return read_safetensors(folder.path());
  };
  EXPECT_TRUE(fails_with(not_found, "has neither", [&] { read_safetensors(folder.path()); }));
  folder.write("one", file_of({entry("a", "U8", {1}, {0, 1})}, "A"));
  const std::string second = folder.write("two", file_of({entry("b", "U8", {1}, {0, 1})}, "B"));

  const StoredTensors tensors = read_with_b_in("two");
  EXPECT_EQ(text_of(tensors.at("a")), "A");
  EXPECT_EQ(text_of(tensors.at("b")), "B");
  EXPECT_TRUE(fails_with(invalid_file, "which lacks it", [&] { read_with_b_in("one"); }));
  EXPECT_TRUE(fails_with(not_found, "three", [&] { read_with_b_in("three"); }));
  for (const std::string& outside : std::vector<std::string>{second, "../two", "x/../../two"}) {
    EXPECT_TRUE(fails_with(invalid_file, "outside the model's folder", [&] { read_with_b_in(outside); }));
  }
}

}  // namespace
}  // namespace tegula
