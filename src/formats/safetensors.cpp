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

StoredTensor read_entry(const Json& entry, const FileBytes& data) {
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
  return {dtype, std::move(shape), data.part(offsets[0], size)};
}

// The format demands that the tensors cover the data exactly once, which also exposes a header with wrong offsets.
void check_coverage(const StoredTensors& tensors, const FileBytes& data, const std::string& path) {
  std::multimap<std::size_t, const StoredTensors::value_type*> in_file_order;
  for (const auto& named : tensors) {
    if (!named.second.bytes.empty()) in_file_order.emplace(named.second.bytes.offset() - data.offset(), &named);
  }
  std::size_t covered = 0;
  for (const auto& [start, named] : in_file_order) {
    if (start != covered) {
      fail(ErrorCode::invalid_file, path, ": ", named->first, start < covered ? " overlaps" : " leaves a gap after",
           " the data before it");
    }
    covered += named->second.bytes.size();
  }
  if (covered != data.size()) {
    fail(ErrorCode::invalid_file, path, " has ", data.size() - covered, " bytes after its last tensor");
  }
}

std::string header_of(const FileBytes& file, const std::string& path) {
  const std::string content = file.part(0, impostor_prefix).text();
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
  if (size > file.size() - sizeof size) {
    fail(ErrorCode::invalid_file, path, " is truncated: it has ", file.size(), " bytes, and a header of ", size);
  }
  return file.part(sizeof size, size).text();
}

StoredTensors read_single(const std::string& path, bool mmap) {
  const FileBytes file(path, mmap);
  const std::string header_text = header_of(file, path);
  const FileBytes data = file.part(sizeof(std::uint64_t) + header_text.size());

  const Json header = Json::parse(header_text, str("the header of ", path));
  StoredTensors tensors;
  for (const auto& [name, entry] : header.members()) {
    if (name != "__metadata__") tensors.emplace(name, read_entry(entry, data));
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

StoredTensors read_sharded(const std::string& index_path, bool mmap) {
  const Json weight_map = Json::read(index_path).at("weight_map");
  std::map<std::string, StoredTensors> shards;
  for (const std::string& name : shards_in(weight_map)) {
    shards.emplace(name, read_single(join_path(parent_folder(index_path), name), mmap));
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
  if (dtype == float8_e4m3fn) return "F8_E4M3";
  if (dtype == float8_e5m2) return "F8_E5M2";
  const char* kind = dtype == bfloat16 ? "BF" : is_floating(dtype) ? "F" : is_signed_integer(dtype) ? "I" : "U";
  return str(kind, 8 * itemsize(dtype));
}

StoredTensors read_safetensors(const std::string& path, bool mmap) {
  if (!is_folder(path)) return has_extension(path, ".json") ? read_sharded(path, mmap) : read_single(path, mmap);
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    if (is_file(join_path(path, name))) return read_safetensors(join_path(path, name), mmap);
  }
  fail(ErrorCode::not_found, path, " has neither model.safetensors nor model.safetensors.index.json");
}

std::set<std::string> shard_names(const std::string& index_path) {
  return shards_in(Json::read(index_path).at("weight_map"));
}

}  // namespace tegula
