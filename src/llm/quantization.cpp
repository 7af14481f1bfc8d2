#include "llm/quantization.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "core/bits.h"
#include "core/text.h"
#include "formats/block_scaled.h"
#include "llm/checkpoint.h"

namespace tegula::llm {
namespace {

using Block = std::array<std::int64_t, 2>;

/// The rows and columns that one scale serves. A null setting means one scale for each matrix.
Block read_block(const Json& config) {
  const std::optional<Json> given = config.find("weight_block_size");
  if (!given) {
    const auto is_it = [](const auto& member) { return member.first == "weight_block_size"; };
    return std::ranges::any_of(config.members(), is_it) ? Block{max_size, max_size} : Block{128, 128};
  }
  const std::vector<Json> extents = given->elements();
  if (extents.size() != 2) refuse_setting(*given, "a block has rows and columns");
  return {as_size(extents[0]), as_size(extents[1])};
}

/// The names that end with `suffix`, without it.
std::vector<std::string> stems(const StoredTensors& tensors, std::string_view suffix) {
  std::vector<std::string> found;
  for (const auto& [name, tensor] : tensors) {
    if (name.ends_with(suffix)) found.push_back(name.substr(0, name.size() - suffix.size()));
  }
  return found;
}

void join_fp8(const Block& block, const std::string& path, StoredTensors& tensors) {
  for (const std::string& name : stems(tensors, "_scale_inv")) {
    const auto codes = tensors.find(name);
    if (codes == tensors.end() || is_ignorable(name)) continue;
    codes->second = block_scaled_fp8(str(path, ": ", name), codes->second, tensors.at(name + "_scale_inv"), block);
    tensors.erase(name + "_scale_inv");
  }
  for (const auto& [name, tensor] : tensors) {
    if (is_float8(tensor.dtype) && !is_ignorable(name)) {
      fail(ErrorCode::invalid_file, path, ": the weight ", name, "_scale_inv is missing");
    }
  }
  // These serve to round activations to FP8, and ours are not rounded.
  std::erase_if(tensors, [](const auto& named) { return named.first.ends_with("activation_scale"); });
}

void join_mxfp4(const std::string& path, StoredTensors& tensors) {
  for (const std::string& name : stems(tensors, "_blocks")) {
    const auto scales = tensors.find(name + "_scales");
    if (scales == tensors.end()) fail(ErrorCode::invalid_file, path, ": the weight ", name, "_scales is missing");
    const auto blocks = tensors.find(name + "_blocks");
    if (!tensors.emplace(name, block_scaled_mxfp4(str(path, ": ", name), blocks->second, scales->second)).second) {
      fail(ErrorCode::invalid_file, path, " has the weight ", name, " both plain and quantised");
    }
    tensors.erase(blocks);
    tensors.erase(scales);
  }
}

}  // namespace

void check_quantization(const Json& config) {
  const std::string method = config.string_or("quant_method", "");
  if (method != "fp8" && method != "mxfp4") {
    refuse_setting(config.find("quant_method").value_or(config), "the methods are fp8 and mxfp4");
  }
}

void join_scales(const Json& config, const std::string& path, StoredTensors& tensors) {
  if (config.at("quant_method").as_string() == "fp8") {
    join_fp8(read_block(config), path, tensors);
  } else {
    join_mxfp4(path, tensors);
  }
}

}  // namespace tegula::llm
