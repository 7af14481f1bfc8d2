#include "formats/zip.h"

#include <libdeflate.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>

#include "core/text.h"
#include "core/utf8.h"

namespace tegula {
namespace {

constexpr std::uint64_t in_zip64_field = UINT32_MAX;
constexpr int stored = 0, deflated = 8;

/// A part of the archive, whose reads are checked.
struct Record {
  std::string_view bytes;
  const std::string* source;

  [[noreturn]] void reject() const { fail(ErrorCode::invalid_file, *source, " is damaged or cut short"); }

  std::string_view text(std::uint64_t offset, std::uint64_t size) const {
    if (offset > bytes.size() || size > bytes.size() - offset) reject();
    return bytes.substr(offset, size);
  }
  std::uint64_t number(std::uint64_t offset, std::size_t size) const {
    std::uint64_t value = 0;
    std::memcpy(&value, text(offset, size).data(), size);
    return value;
  }
  Record at(std::uint64_t offset, std::string_view signature) const {
    if (text(offset, signature.size()) != signature) reject();
    return {bytes.substr(offset), source};
  }
};

struct Entry {
  std::uint64_t size, packed_size, offset;
};

/// Numbers that need more than 32 bits stand, in this order, in an extra field.
Entry locate(const Record& header) {
  Entry entry{header.number(24, 4), header.number(20, 4), header.number(42, 4)};
  const Record extras{header.text(46 + header.number(28, 2), header.number(30, 2)), header.source};
  for (std::uint64_t field = 0; field + 4 <= extras.bytes.size(); field += 4 + extras.number(field + 2, 2)) {
    if (extras.number(field, 2) != 1) continue;
    std::uint64_t next = field + 4;
    for (std::uint64_t* value : {&entry.size, &entry.packed_size, &entry.offset}) {
      if (*value != in_zip64_field) continue;
      *value = extras.number(next, 8);
      next += 8;
    }
  }
  return entry;
}

/// The room grows with what has really been inflated, since `size` is only the archive's word.
std::string inflate(const Record& packed, std::uint64_t size) {
  const std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)> inflater(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (!inflater) throw std::bad_alloc();
  for (std::uint64_t room = 8 * (packed.bytes.size() + 1024);; room *= 8) {
    std::string contents(std::min(room, size), '\0');
    std::size_t filled = 0;
    const libdeflate_result result = libdeflate_deflate_decompress(
        inflater.get(), packed.bytes.data(), packed.bytes.size(), contents.data(), contents.size(), &filled);
    if (result == LIBDEFLATE_SUCCESS && filled == size) return contents;
    if (result != LIBDEFLATE_INSUFFICIENT_SPACE || room >= size) packed.reject();
  }
}

}  // namespace

std::string_view first_name_in_zip(std::string_view archive) {
  constexpr std::size_t length_at = 26, name_at = 30;
  if (!archive.starts_with("PK\3\4") || archive.size() < name_at) return {};
  std::uint16_t length = 0;
  std::memcpy(&length, &archive[length_at], sizeof length);
  return archive.substr(name_at, length);
}

void read_zip(std::string_view archive, const std::string& source,
              const std::function<void(const std::string&, std::string_view)>& visit) {
  const Record whole{archive, &source};
  const std::size_t end = archive.rfind("PK\5\6");
  const Record summary = whole.at(end, "PK\5\6");
  std::uint64_t count = summary.number(10, 2), next = summary.number(16, 4);
  if (end >= 20 && whole.text(end - 20, 4) == "PK\6\7") {
    const Record wide = whole.at(whole.number(end - 12, 8), "PK\6\6");
    count = wide.number(32, 8);
    next = wide.number(48, 8);
  }
  for (std::uint64_t unclaimed = archive.size(); count > 0; --count) {
    const Record header = whole.at(next, "PK\1\2");
    next += 46 + header.number(28, 2) + header.number(30, 2) + header.number(32, 2);
    const std::string name(header.text(46, header.number(28, 2)));
    if (utf8::valid_prefix(name) != name.size()) fail(ErrorCode::invalid_file, source, " has a name that is not UTF-8");
    const std::uint64_t method = header.number(10, 2);
    if ((header.number(8, 2) & 1) != 0 || (method != stored && method != deflated)) {
      fail(ErrorCode::unsupported, source, ": ", name, " is encrypted, or compressed otherwise than by deflate");
    }
    const Entry entry = locate(header);
    // Entries that shared their bytes could unpack to any size.
    if (entry.packed_size > unclaimed) whole.reject();
    unclaimed -= entry.packed_size;
    const Record local = whole.at(entry.offset, "PK\3\4");
    std::string_view contents = local.text(30 + local.number(26, 2) + local.number(28, 2), entry.packed_size);
    std::string inflated;
    if (method == deflated) contents = inflated = inflate({contents, &source}, entry.size);
    if (libdeflate_crc32(0, contents.data(), contents.size()) != header.number(16, 4)) whole.reject();
    visit(name, contents);
  }
}

}  // namespace tegula
