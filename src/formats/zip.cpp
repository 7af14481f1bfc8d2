#include "formats/zip.h"

#include <libdeflate.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <vector>

#include "core/text.h"
#include "core/utf8.h"

namespace tegula {
namespace {

constexpr std::uint64_t in_zip64_field = UINT32_MAX;
constexpr std::size_t local_header_size = 30;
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

struct Directory {
  std::uint64_t count;
  std::string headers;
};

/// The archive ends with a summary, which a comment of up to 64 KiB may follow.
Directory read_directory(const FileBytes& archive, const std::string& source) {
  constexpr std::size_t tail_size = 1 << 17, wide_summary_size = 56;
  const std::string ending = archive.part(archive.size() - std::min(archive.size(), tail_size)).text();
  const Record tail{ending, &source};
  const std::size_t end = ending.rfind("PK\5\6");
  const Record summary = tail.at(end, "PK\5\6");
  if (end < 20 || tail.text(end - 20, 4) != "PK\6\7") {
    return {summary.number(10, 2), archive.part(summary.number(16, 4), summary.number(12, 4)).text()};
  }
  const std::string wide_summary = archive.part(tail.number(end - 12, 8), wide_summary_size).text();
  const Record wide = Record{wide_summary, &source}.at(0, "PK\6\6");
  return {wide.number(32, 8), archive.part(wide.number(48, 8), wide.number(40, 8)).text()};
}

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
FileBytes inflate(const Record& packed, std::uint64_t size) {
  const std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)> inflater(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (!inflater) throw std::bad_alloc();
  for (std::uint64_t room = 8 * (packed.bytes.size() + 1024);; room *= 8) {
    const auto contents = std::make_shared<std::vector<std::byte>>(std::min(room, size));
    std::size_t filled = 0;
    const libdeflate_result result = libdeflate_deflate_decompress(
        inflater.get(), packed.bytes.data(), packed.bytes.size(), contents->data(), contents->size(), &filled);
    if (result == LIBDEFLATE_SUCCESS && filled == size) return {*contents, contents};
    if (result != LIBDEFLATE_INSUFFICIENT_SPACE || room >= size) packed.reject();
  }
}

}  // namespace

std::string first_name_in_zip(const FileBytes& archive) {
  constexpr std::size_t length_at = 26;
  const std::string header = archive.part(0, local_header_size).text();
  if (!header.starts_with("PK\3\4") || header.size() < local_header_size) return {};
  std::uint16_t length = 0;
  std::memcpy(&length, &header[length_at], sizeof length);
  return archive.part(local_header_size, length).text();
}

void read_zip(const FileBytes& archive, const std::string& source,
              const std::function<void(const std::string&, const FileBytes&)>& visit) {
  const Directory directory = read_directory(archive, source);
  const Record headers{directory.headers, &source};
  for (std::uint64_t i = 0, next = 0, unclaimed = archive.size(); i < directory.count; ++i) {
    const Record header = headers.at(next, "PK\1\2");
    next += 46 + header.number(28, 2) + header.number(30, 2) + header.number(32, 2);
    const std::string name(header.text(46, header.number(28, 2)));
    if (utf8::valid_prefix(name) != name.size()) fail(ErrorCode::invalid_file, source, " has a name that is not UTF-8");
    const std::uint64_t method = header.number(10, 2);
    if ((header.number(8, 2) & 1) != 0 || (method != stored && method != deflated)) {
      fail(ErrorCode::unsupported, source, ": ", name, " is encrypted, or compressed otherwise than by deflate");
    }
    const Entry entry = locate(header);
    // Entries that shared their bytes could unpack to any size.
    if (entry.packed_size > unclaimed) header.reject();
    unclaimed -= entry.packed_size;
    const std::string local_header = archive.part(entry.offset, local_header_size).text();
    const Record local = Record{local_header, &source}.at(0, "PK\3\4");
    const std::uint64_t start = entry.offset + local_header_size + local.number(26, 2) + local.number(28, 2);
    FileBytes contents = archive.part(start, entry.packed_size);
    if (contents.size() != entry.packed_size) header.reject();
    if (method == deflated) contents = inflate({contents.text(), &source}, entry.size);
    std::uint32_t crc = 0;
    contents.for_each_piece(
        [&](std::span<const std::byte> piece) { crc = libdeflate_crc32(crc, piece.data(), piece.size()); });
    if (crc != header.number(16, 4)) header.reject();
    visit(name, contents);
  }
}

}  // namespace tegula
