#include "lang/print.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <mutex>

#include "core/extent.h"
#include "core/number.h"
#include "lang/arguments.h"

namespace tegula::lang {
namespace {

constexpr std::int64_t record_room = print_log_words - 1;

int words_of(Dtype dtype) { return itemsize(dtype) == 8 ? 2 : 1; }

/// A record is the number of its format, and then the elements of each value, row by row.
struct Format {
  std::string message;
  std::vector<Type> types;

  std::int64_t words() const {
    std::int64_t count = 1;
    for (const Type& type : types) count += element_count(type.shape) * words_of(type.dtype);
    return count;
  }

  friend bool operator==(const Format&, const Format&) = default;
};

/// Every format that this process has recorded.
class Formats {
 public:
  static Formats& all() {
    static Formats formats;
    return formats;
  }

  std::int64_t number(const Format& format) {
    const std::scoped_lock lock(mutex_);
    const auto number = std::ranges::find(formats_, format) - formats_.begin();
    if (number == std::ssize(formats_)) formats_.push_back(format);
    return number;
  }

  Format at(std::uint32_t number) {
    const std::scoped_lock lock(mutex_);
    if (number >= formats_.size()) fail(ErrorCode::internal, "a kernel printed in the unknown format ", number);
    return formats_[number];
  }

 private:
  std::mutex mutex_;
  std::vector<Format> formats_;
};

/// Writes the elements of `value` from `start` on.
void write_elements(const View& records, const Tile& start, const Tile& value, const Where& where) {
  const Shape shape = value.shape();
  const Dtype dtype = value.dtype();
  Tile index = 0;
  for (int axis = 0; axis < value.ndim(); ++axis) index = index * shape[axis] + iota(shape, axis);
  const Dtype raw = std::array{uint8, uint16, uint32, uint64}[exact_log2(itemsize(dtype))];
  const Tile bits = dtype == bool_ ? value : bitcast(value, raw);
  for (int word = 0; word < words_of(dtype); ++word) {
    store(records, {start + index * words_of(dtype) + word}, word == 0 ? bits : bits >> 32, {}, where);
  }
}

std::string show_element(std::uint64_t bits, Dtype dtype) {
  const Scalar value = from_bits(bits, dtype);
  if (dtype == bool_) return bits != 0 ? "true" : "false";
  if (is_integer(dtype)) return integer_text(value);
  if (dtype == float64) return str(value.to<double>());
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value.to<float>()).ptr};
}

/// Takes the elements from the front of `words`.
std::string show(Dtype dtype, std::span<const std::int64_t> shape, std::span<const std::uint32_t>& words) {
  if (shape.empty()) {
    const std::uint64_t bits = words[0] | (words_of(dtype) == 2 ? std::uint64_t{words[1]} << 32 : 0);
    words = words.subspan(words_of(dtype));
    return show_element(bits, dtype);
  }
  std::vector<std::string> parts(shape[0]);
  for (std::string& part : parts) part = show(dtype, shape.subspan(1), words);
  return str('[', join(parts, ", "), ']');
}

std::string show_line(const Format& format, std::span<const std::uint32_t> words) {
  std::string line;
  std::string_view rest = format.message;
  for (const Type& type : format.types) {
    const std::size_t place = rest.find("{}");
    line += rest.substr(0, place);
    if (place == std::string_view::npos && !line.empty()) line += ' ';
    rest = place == std::string_view::npos ? "" : rest.substr(place + 2);
    line += show(type.dtype, type.shape, words);
  }
  return str(line, rest, '\n');
}

}  // namespace

void print(std::string_view message, const std::vector<Tile>& values, Where where) {
  Recorder& recorder = Recorder::at(where);
  require_values_for(recorder, "print", message, values.size());
  Format format{std::string(message)};
  std::vector<Tile> shown;
  shown.reserve(values.size());
  for (const Tile& value : values) {
    const Value typed = recorder.value(value);
    format.types.push_back(recorder.type(typed));
    shown.push_back(recorder.tile(typed));
  }
  recorder.require(format.words() <= record_room, "print: the values take ", format.words(), " words, and only ",
                   record_room, " fit");

  const View log = output({print_slot, uint32, {print_log_words}, {1}});
  const auto append = [&] {
    Tile at = 1 + atomic_add(log[0], format.words(), {.return_prev = true}, where).value_or(0);
    store(log, {at}, Formats::all().number(format), {}, where);
    for (const Tile& value : shown) {
      write_elements(log, at + 1, value, where);
      at += element_count(value.shape()) * words_of(value.dtype());
    }
  };
  // A full log stops counting, so that the count cannot wrap.
  if_(atomic_load(log[0], {.memory_order = MemoryOrder::relaxed}, where) < record_room, append, {}, where);
}

std::string printed_text(std::span<const std::uint32_t> words) {
  const bool full = std::ssize(words) == record_room;
  std::string text;
  while (!words.empty()) {
    const Format format = Formats::all().at(words[0]);
    if (format.words() > std::ssize(words)) break;
    text += show_line(format, words.subspan(1));
    words = words.subspan(format.words());
  }
  return full ? text + "(the kernels' log is full, and further lines were dropped)\n" : text;
}

}  // namespace tegula::lang
