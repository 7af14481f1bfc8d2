#include "formats/npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <numeric>

#include "core/bits.h"
#include "core/extent.h"
#include "core/file.h"
#include "core/text.h"
#include "formats/impostor.h"
#include "formats/stored_tensor.h"
#include "formats/zip.h"
#include "tegula/ops/manipulation.h"

namespace tegula {
namespace {

bool numpy_has(Dtype dtype) { return dtype != bfloat16 && !is_float8(dtype); }

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::uint32_t max_header_size = 1 << 20;

/// "f4", "i8" and so on.
std::string type_code(Dtype dtype) {
  return str(dtype == bool_ ? 'b' : is_floating(dtype) ? 'f' : is_signed_integer(dtype) ? 'i' : 'u', itemsize(dtype));
}

/// The text of a Python dict.
struct Header {
  std::string_view text;
  const std::string& source;

  [[noreturn]] void reject() const { fail(ErrorCode::invalid_file, source, " has a damaged header"); }

  /// From the start of a value to the header's end.
  std::string_view value(std::string_view key) const {
    const std::size_t colon = text.find(':', text.find(key));
    const std::size_t start = colon == std::string_view::npos ? colon : text.find_first_not_of(' ', colon + 1);
    if (start == std::string_view::npos) reject();
    return text.substr(start);
  }

  /// With its byte order first.
  std::string_view descriptor() const {
    const std::string_view rest = value("descr");
    if (rest.starts_with('[')) fail(ErrorCode::unsupported, source, " holds records, not numbers");
    const std::size_t end = rest.find(rest.front(), 1);
    if (end == std::string_view::npos || end < 2 || rest.find_first_of("<>|=") != 1) reject();
    return rest.substr(1, end - 1);
  }

  Dtype dtype() const {
    for (int i = 0; i <= static_cast<int>(float64); ++i) {
      const auto candidate = static_cast<Dtype>(i);
      if (numpy_has(candidate) && type_code(candidate) == descriptor().substr(1)) return candidate;
    }
    fail(ErrorCode::unsupported, source, ": no dtype holds elements of NumPy's '", descriptor(), "'");
  }

  bool is_column_major() const {
    const std::string_view rest = value("fortran_order");
    if (!rest.starts_with("True") && !rest.starts_with("False")) reject();
    return rest.starts_with("True");
  }

  Shape shape() const {
    std::string_view rest = value("shape");
    if (!rest.starts_with('(')) reject();
    Shape extents;
    while (true) {
      rest.remove_prefix(std::min(rest.find_first_not_of("(, L"), rest.size()));  // Python 2 wrote "3L".
      if (rest.starts_with(')')) return extents;
      const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), extents.emplace_back());
      if (error != std::errc{}) reject();
      rest.remove_prefix(end - rest.data());
    }
  }
};

Tensor read_array(const FileBytes& file, const std::string& source, const std::optional<Device>& device) {
  constexpr std::size_t length_at = 8;
  const std::string start = file.part(0, length_at + 4).text();
  if (!start.starts_with(magic) || start.size() < length_at + 4) {
    fail(ErrorCode::invalid_file, source, " is not an array that NumPy saved");
  }
  const int version = static_cast<unsigned char>(start[magic.size()]);
  if (version < 1 || version > 3) fail(ErrorCode::unsupported, source, " has version ", version, " of the format");
  const std::size_t header_at = length_at + (version == 1 ? 2 : 4);
  std::uint32_t length = 0;
  std::memcpy(&length, &start[length_at], header_at - length_at);
  const std::string text = file.part(header_at, std::min(length, max_header_size)).text();
  const Header header{text, source};
  if (header.text.size() != length) header.reject();

  const Dtype dtype = header.dtype();
  Shape shape = header.shape();
  if (shape.size() > max_rank)
    fail(ErrorCode::unsupported, source, " has ", shape.size(), " axes; the most is ", max_rank);
  const FileBytes data = file.part(header_at + length);
  if (byte_count(dtype, shape) != std::ssize(data)) {
    fail(ErrorCode::invalid_file, source, " is ", dtype, shape, ", but has ", data.size(),
         " bytes of data: it is cut short, or holds more than one array");
  }
  if (header.is_column_major()) std::ranges::reverse(shape);
  Tensor array = to_tensor({dtype, shape, data, nullptr, header.descriptor().starts_with('>')}, device);
  if (!header.is_column_major()) return array;
  std::vector<int> axes(shape.size());
  std::iota(axes.rbegin(), axes.rend(), 0);
  return permute_dims(array, axes);
}

std::string without_suffix(const std::string& name) { return name.substr(0, name.rfind('.')); }

}  // namespace

bool is_numpy(const std::string& path) {
  if (has_extension(path, ".npy") || has_extension(path, ".npz")) return true;
  if (!is_file(path)) return false;
  const FileBytes file(path);
  return file.part(0, magic.size()).text() == magic || has_extension(first_name_in_zip(file), ".npy");
}

std::map<std::string, Tensor> read_numpy(const std::string& path, const LoadOptions& options) {
  const FileBytes file(path, options.mmap);
  const std::string start = file.part(0, impostor_prefix).text();
  refuse_impostor(start, path);
  if (!start.starts_with("PK")) {
    return {{without_suffix(path.substr(path.rfind('/') + 1)), read_array(file, path, options.device)}};
  }
  std::map<std::string, Tensor> tensors;
  read_zip(file, path, [&](const std::string& name, const FileBytes& contents) {
    const bool is_new =
        tensors.emplace(without_suffix(name), read_array(contents, str(path, ": ", name), options.device)).second;
    if (!is_new) fail(ErrorCode::invalid_file, path, " has two arrays named ", without_suffix(name));
  });
  return tensors;
}

void write_npy(const std::string& path, const Tensor& tensor) {
  if (!numpy_has(tensor.dtype()))
    fail(ErrorCode::unsupported, "save: NumPy's files cannot hold ", tensor.dtype(), ": ", path);
  std::string header = str("{'descr': '", itemsize(tensor.dtype()) == 1 ? '|' : '<', type_code(tensor.dtype()),
                           "', 'fortran_order': False, 'shape': (");
  for (const std::int64_t extent : tensor.shape()) header += str(extent, ", ");
  header += ")}";
  constexpr std::int64_t preamble = 10, alignment = 64;
  header.resize(round_up(preamble + std::ssize(header) + 1, alignment) - preamble - 1, ' ');
  header += '\n';

  std::string data(tensor.nbytes(), '\0');
  tensor.copy_to(std::as_writable_bytes(std::span(data)));
  replace_file(path, [&](const OpenFile& file) {
    file.write(str(magic, '\1', '\0', static_cast<char>(header.size()), static_cast<char>(header.size() >> 8), header));
    file.write(data);
  });
}

}  // namespace tegula
