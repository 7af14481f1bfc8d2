#include "formats/safetensors.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>
#include <vector>

#include "core/file.h"
#include "core/text.h"
#include "formats/impostor.h"
#include "formats/json.h"

namespace tegula {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr std::uint64_t max_header_size = 100'000'000;  // The format's own limit.

Dtype read_dtype(const Json& name) {
  for (int number = 0; number <= static_cast<int>(float64); ++number) {
    if (safetensors_name(static_cast<Dtype>(number)) == name.as_string()) return static_cast<Dtype>(number);
  }
  fail(ErrorCode::unsupported, name.where(), " is ", name.excerpt(), ", which is not supported");
}

std::int64_t byte_size(const Json& entry, const Shape& shape, Dtype dtype) {
  if (shape.size() > max_rank) {
    fail(ErrorCode::unsupported, entry.where(), " has ", shape.size(), " axes; the most is ", max_rank);
  }
  const std::optional<std::int64_t> size = byte_count(dtype, shape);
  if (!size) fail(ErrorCode::invalid_file, entry.where(), " has the impossible shape ", shape);
  return *size;
}

StoredTensor read_entry(const Json& entry, std::span<const std::byte> data, std::shared_ptr<const void> owner) {
  const Dtype dtype = read_dtype(entry.at("dtype"));
  Shape shape = entry.at("shape").as_ints();
  const std::int64_t size = byte_size(entry, shape, dtype);

  const std::vector<std::int64_t> offsets = entry.at("data_offsets").as_ints();
  if (offsets.size() != 2 || offsets[0] < 0 || offsets[1] < offsets[0] || offsets[1] - offsets[0] != size) {
    fail(ErrorCode::invalid_file, entry.where(), " is ", dtype, shape, ", of ", size,
         " bytes, but its data_offsets are ", offsets);
  }
  if (std::cmp_greater(offsets[1], data.size())) {
    fail(ErrorCode::invalid_file, entry.where(), " ends at byte ", offsets[1], " of the data, but there are only ",
         data.size(), ": the file is truncated");
  }
  return {dtype, std::move(shape), data.subspan(offsets[0], size), std::move(owner)};
}

// The format demands that the tensors cover the data exactly once, which also exposes a header with wrong offsets.
void check_coverage(const StoredTensors& tensors, std::span<const std::byte> data, const std::string& path) {
  std::multimap<const std::byte*, const StoredTensors::value_type*> in_file_order;
  for (const auto& named : tensors) {
    if (!named.second.bytes.empty()) in_file_order.emplace(named.second.bytes.data(), &named);
  }
  std::size_t covered = 0;
  for (const auto& [start, named] : in_file_order) {
    if (start != data.data() + covered) {
      fail(ErrorCode::invalid_file, path, ": ", named->first,
           start < data.data() + covered ? " overlaps" : " leaves a gap after", " the data before it");
    }
    covered += named->second.bytes.size();
  }
  if (covered != data.size()) {
    fail(ErrorCode::invalid_file, path, " has ", data.size() - covered, " bytes after its last tensor");
  }
}

std::string_view header_of(std::string_view content, const std::string& path) {
  refuse_impostor(content, path);
  std::uint64_t size = 0;
  if (content.size() < sizeof size) fail(ErrorCode::invalid_file, path, " is truncated: it has no header");
  std::memcpy(&size, content.data(), sizeof size);
  if (size > max_header_size) {
    const char* kind = content.starts_with("GGUF")     ? "a GGUF file"
                       : content.starts_with("PK\3\4") ? "a zip archive, such as a PyTorch checkpoint"
                                                       : "of an unknown kind";
    fail(ErrorCode::invalid_file, path, " is not a safetensors file: it is ", kind);
  }
  if (size > content.size() - sizeof size) {
    fail(ErrorCode::invalid_file, path, " is truncated: it has ", content.size(), " bytes, and a header of ", size);
  }
  return content.substr(sizeof size, size);
}

StoredTensors read_single(const std::string& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  const std::string_view header_text = header_of(file->text(), path);
  const std::span<const std::byte> data = file->bytes().subspan(sizeof(std::uint64_t) + header_text.size());

  const Json header = Json::parse(header_text, str("the header of ", path));
  StoredTensors tensors;
  for (const auto& [name, entry] : header.members()) {
    if (name != "__metadata__") tensors.emplace(name, read_entry(entry, data, file));
  }
  check_coverage(tensors, data, path);
  return tensors;
}

std::set<std::string> shards_in(const Json& weight_map) {
  std::set<std::string> names;
  for (const auto& [tensor, shard] : weight_map.members()) {
    if (!stays_inside(shard.as_string())) {
      fail(ErrorCode::invalid_file, shard.where(), " is ", shard.excerpt(), ", which is outside the model's folder");
    }
    names.insert(shard.as_string());
  }
  return names;
}

StoredTensors read_sharded(const std::string& index_path) {
  const Json weight_map = Json::read(index_path).at("weight_map");
  std::map<std::string, StoredTensors> shards;
  for (const std::string& name : shards_in(weight_map)) {
    shards.emplace(name, read_single(join_path(parent_folder(index_path), name)));
  }
  StoredTensors tensors;
  for (const auto& [name, shard] : weight_map.members()) {
    auto tensor = shards.at(shard.as_string()).extract(std::string(name));
    if (!tensor) fail(ErrorCode::invalid_file, index_path, " puts ", name, " in ", shard.excerpt(), ", which lacks it");
    tensors.insert(std::move(tensor));
  }
  return tensors;
}

}  // namespace

std::string safetensors_name(Dtype dtype) {
  if (dtype == bool_) return "BOOL";
  const char* kind = dtype == bfloat16 ? "BF" : is_floating(dtype) ? "F" : is_signed_integer(dtype) ? "I" : "U";
  return str(kind, 8 * itemsize(dtype));
}

StoredTensors read_safetensors(const std::string& path) {
  if (!is_folder(path)) return path.ends_with(".json") ? read_sharded(path) : read_single(path);
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    if (is_file(join_path(path, name))) return read_safetensors(join_path(path, name));
  }
  fail(ErrorCode::not_found, path, " has neither model.safetensors nor model.safetensors.index.json");
}

std::set<std::string> shard_names(const std::string& index_path) {
  return shards_in(Json::read(index_path).at("weight_map"));
}

}  // namespace tegula
