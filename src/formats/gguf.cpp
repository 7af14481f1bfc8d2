#include "formats/gguf.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <memory>
#include <set>
#include <utility>

#include "core/file.h"
#include "core/text.h"
#include "core/utf8.h"
#include "formats/gguf_blocks.h"
#include "formats/impostor.h"

namespace tegula {
namespace {

constexpr std::string_view magic = "GGUF";

// Real models stay below a quarter of each.
constexpr std::uint64_t max_header_bytes = 100'000'000;
constexpr std::uint64_t max_keys = 1 << 16;
constexpr std::uint64_t max_values = 1 << 22;
constexpr std::uint64_t max_tensors = 1 << 18;
constexpr std::uint64_t max_name_bytes = 1024;
constexpr std::int64_t max_alignment = 1 << 20;
constexpr int max_nesting = 8;

enum class ValueType : std::uint32_t { u8, i8, u16, i16, u32, i32, f32, boolean, string, array, u64, i64, f64 };

/// The types of tensors, by their numbers. Some numbers are out of use.
constexpr auto type_names = std::to_array<std::string_view>({
    "F32",   "F16",    "Q4_0",  "Q4_1", "",     "",        "Q5_0",   "Q5_1",    "Q8_0",  "Q8_1",   "Q2_K",
    "Q3_K",  "Q4_K",   "Q5_K",  "Q6_K", "Q8_K", "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S",
    "IQ2_S", "IQ4_XS", "I8",    "I16",  "I32",  "I64",     "F64",    "IQ1_M",   "BF16",  "",       "",
    "",      "TQ1_0",  "TQ2_0", "",     "",     "",        "MXFP4",  "NVFP4",   "Q1_0",
});
constexpr auto plain_types = std::to_array<std::pair<std::string_view, Dtype>>({
    {"F32", float32},
    {"F16", float16},
    {"BF16", bfloat16},
    {"F64", float64},
    {"I8", int8},
    {"I16", int16},
    {"I32", int32},
    {"I64", int64},
});

/// Reads one file from its start: first the metadata, then the tensors.
class Reader {
 public:
  Reader(const std::string& path, bool mmap)
      : path_(path),
        file_(path, mmap),
        header_(std::make_unique_for_overwrite<char[]>(std::min<std::size_t>(file_.size(), max_header_bytes))) {
    refuse_impostor(file_.part(0, impostor_prefix).text(), path);
    if (take(magic.size()) != magic) refuse(" is not a GGUF file: it does not start with \"GGUF\"");
    const auto version = number<std::uint32_t>();
    if (version == 2 << 24 || version == 3 << 24) {
      fail(ErrorCode::unsupported, path, " is a big-endian GGUF file, which is not supported");
    }
    if (version != 2 && version != 3) {
      fail(ErrorCode::unsupported, path, " has GGUF version ", version, "; the versions are 2 and 3");
    }
    tensor_count_ = count("tensors", max_tensors);
  }

  Json metadata() {
    std::set<std::string_view> keys;
    std::string json = "{";
    for (std::uint64_t left = count("keys", max_keys); left > 0; --left) {
      place_ = "a key";
      const std::string_view key = name();
      place_ = key;
      if (!keys.insert(key).second) refuse(" has the key ", key, " twice");
      json += Json::quote(key) + ':';
      append_value(json, number<ValueType>(), 0);
      if (left > 1) json += ',';
    }
    return Json::parse(json + '}', path_);
  }

  StoredTensors tensors(const Json& metadata) {
    std::vector<Entry> entries;
    while (entries.size() < tensor_count_) entries.push_back(entry());
    const std::int64_t alignment = metadata.int_or("general.alignment", 32);
    if (alignment > max_alignment || alignment < 1 || alignment != ceil_pow2(alignment)) {
      refuse(": general.alignment is ", alignment, ", but must be a power of two up to ", max_alignment);
    }
    const FileBytes data = file_.part(round_up(position_, alignment));

    // Tensors that shared their bytes could make a small file fill the memory.
    std::ranges::sort(entries, {}, [](const Entry& entry) { return std::pair(entry.offset, entry.size); });
    StoredTensors tensors;
    for (std::uint64_t end = 0; auto& [name, tensor, offset, size] : entries) {
      if (offset % alignment != 0) refuse(": ", name, " starts at ", offset, ", not at a multiple of ", alignment);
      if (offset > data.size() || size > data.size() - offset) {
        refuse(" is truncated: ", name, " takes ", size, " bytes from byte ", offset,
               " of the data, but there are only ", data.size());
      }
      if (offset < end) refuse(": ", name, " overlaps the data before it");
      end = offset + size;
      tensor.bytes = data.part(offset, size);
      if (!tensors.emplace(name, std::move(tensor)).second) refuse(" has the tensor ", name, " twice");
    }
    return tensors;
  }

 private:
  struct Entry {
    std::string_view name;
    StoredTensor tensor;
    std::uint64_t offset = 0, size = 0;
  };

  [[noreturn]] void refuse(const auto&... cause) const { fail(ErrorCode::invalid_file, path_, cause...); }

  std::string_view take(std::uint64_t size) {
    if (size > file_.size() - position_) {
      refuse(" is truncated: ", place_, " needs ", size, " bytes from byte ", position_, ", but the file has ",
             file_.size());
    }
    if (position_ + size > max_header_bytes) refuse(" has a header of over ", max_header_bytes, " bytes");
    if (position_ + size > fetched_) {
      const auto end =
          std::min<std::size_t>({position_ + size + FileBytes::piece_size, file_.size(), max_header_bytes});
      file_.read(fetched_, std::as_writable_bytes(std::span(header_.get() + fetched_, end - fetched_)));
      fetched_ = end;
    }
    return {header_.get() + std::exchange(position_, position_ + size), size};
  }

  template <class T>
  T number() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  template <class T = std::uint64_t>
  std::uint64_t count(const char* things, std::uint64_t most) {
    const std::uint64_t count = number<T>();
    if (count > most) refuse(": ", place_, " claims ", count, ' ', things, "; the most is ", most);
    return count;
  }

  std::string_view name() {
    const std::string_view text = take(count("bytes", max_name_bytes));
    if (utf8::valid_prefix(text) != text.size()) refuse(": ", place_, " is not UTF-8, before byte ", position_);
    return text;
  }

  template <class T>
  void append_number(std::string& json) {
    const T value = number<T>();
    if (!std::isfinite(value)) {
      json += R"({"a number":"not finite"})";
      return;
    }
    std::array<char, 32> digits{};
    json.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr);
  }

  void append_string(std::string& json) {
    const std::string_view text = take(number<std::uint64_t>());
    json += utf8::valid_prefix(text) == text.size() ? Json::quote(text) : R"({"text":"not UTF-8"})";
  }

  void append_array(std::string& json, int depth) {
    if (depth == max_nesting) refuse(": ", place_, " nests deeper than ", max_nesting, " levels");
    const auto type = number<ValueType>();
    const std::uint64_t length = count("values", max_values);
    values_ += length;
    if (values_ > max_values) refuse(" has over ", max_values, " values in its metadata");
    json += '[';
    for (std::uint64_t i = 0; i < length; ++i) {
      if (i > 0) json += ',';
      append_value(json, type, depth + 1);
    }
    json += ']';
  }

  void append_value(std::string& json, ValueType type, int depth) {
    switch (type) {
      case ValueType::u8: return append_number<std::uint8_t>(json);
      case ValueType::i8: return append_number<std::int8_t>(json);
      case ValueType::u16: return append_number<std::uint16_t>(json);
      case ValueType::i16: return append_number<std::int16_t>(json);
      case ValueType::u32: return append_number<std::uint32_t>(json);
      case ValueType::i32: return append_number<std::int32_t>(json);
      case ValueType::u64: return append_number<std::uint64_t>(json);
      case ValueType::i64: return append_number<std::int64_t>(json);
      case ValueType::f32: return append_number<float>(json);
      case ValueType::f64: return append_number<double>(json);
      case ValueType::string: return append_string(json);
      case ValueType::array: return append_array(json, depth);
      case ValueType::boolean: json += number<std::uint8_t>() != 0 ? "true" : "false"; return;
    }
    refuse(": ", place_, " has a value of the unknown type ", static_cast<std::uint32_t>(type));
  }

  void read_type(StoredTensor& tensor) {
    const auto type = number<std::uint32_t>();
    const std::string_view name = type < type_names.size() ? type_names[type] : "";
    std::vector<std::string> known;
    for (const auto& [plain, dtype] : plain_types) {
      tensor.dtype = dtype;
      if (name == plain) return;
    }
    for (const BlockFormat& format : block_formats()) {
      tensor.dtype = float32;
      tensor.blocks = &format;
      if (name == format.name) return;
      known.emplace_back(format.name);
    }
    fail(ErrorCode::unsupported, path_, ": ", place_, " is ", name.empty() ? str("of type ", type) : str(name),
         ", which is not implemented; the quantised types are ", join(known, ", "));
  }

  Entry entry() {
    place_ = "a tensor's name";
    Entry entry{name(), {}};
    place_ = entry.name;
    Shape& shape = entry.tensor.shape;
    shape.resize(count<std::uint32_t>("axes", max_rank));
    for (std::int64_t& extent : shape) extent = number<std::int64_t>();
    std::ranges::reverse(shape);
    read_type(entry.tensor);
    entry.offset = number<std::uint64_t>();

    const std::optional<std::int64_t> size = byte_count(entry.tensor.dtype, shape);
    if (!size) refuse(": ", place_, " has the impossible shape ", shape);
    entry.size = *size;
    if (const BlockFormat* format = entry.tensor.blocks) {
      const int block = format->packing.block;
      if (shape.empty() || shape.back() % block != 0) {
        refuse(": ", place_, " has shape ", shape, ", but rows of ", format->name, " are blocks of ", block);
      }
      entry.size = element_count(shape) / block * format->bytes;
    }
    return entry;
  }

  const std::string& path_;
  FileBytes file_;
  std::unique_ptr<char[]> header_;  // Room for the longest, of which only what is fetched takes memory.
  std::uint64_t fetched_ = 0, position_ = 0;
  std::string_view place_ = "the header";  // What is being read, for errors.
  std::uint64_t tensor_count_ = 0, values_ = 0;
};

}  // namespace

bool is_gguf(const std::string& path) {
  if (is_folder(path)) return false;
  return has_extension(path, ".gguf") || (is_file(path) && FileBytes(path).part(0, magic.size()).text() == magic);
}

Json read_gguf_metadata(const std::string& path) { return Reader(path, false).metadata(); }

Gguf read_gguf(const std::string& path, bool mmap) {
  Reader first(path, mmap);
  Gguf file{first.metadata(), {}};
  file.tensors = first.tensors(file.metadata);
  const std::int64_t count = file.metadata.int_or("split.count", 1);
  if (count <= 1) return file;

  const std::vector<std::string> parts = gguf_parts(path);
  if (std::ssize(parts) != count) {
    fail(ErrorCode::invalid_file, path, " is one of ", count,
         " parts: give the first, under its own name, which is like NAME-00001-of-00002.gguf");
  }
  for (const std::string& part : std::span(parts).subspan(1)) {
    Reader reader(part, mmap);
    StoredTensors more = reader.tensors(reader.metadata());
    file.tensors.merge(more);
    if (!more.empty()) fail(ErrorCode::invalid_file, part, " has ", more.begin()->first, ", as an earlier part does");
  }
  return file;
}

std::vector<std::string> gguf_parts(const std::string& name) {
  constexpr std::string_view first = "-00001-of-", extension = ".gguf";
  constexpr std::size_t digits = 5;
  const std::size_t at = name.rfind(first);
  if (at == std::string::npos || at + first.size() + digits + extension.size() != name.size()) return {name};
  int count = 0;
  std::from_chars(&name[at + first.size()], &name[at + first.size() + digits], count);
  std::vector<std::string> parts{name};
  for (int i = 2; i <= count; ++i) {
    const std::string number = std::to_string(i);
    parts.push_back(std::string(name).replace(at + 1 + digits - number.size(), number.size(), number));
  }
  return parts;
}

}  // namespace tegula
