#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

#include "core/extent.h"
#include "core/file.h"
#include "core/text.h"
#include "core/utf8.h"
#include "formats/json.h"
#include "formats/npy.h"
#include "formats/safetensors.h"
#include "tegula/io.h"

namespace tegula {
namespace {

using Named = std::pair<std::string, Tensor>;

std::string quote(const std::string& text) {
  require(utf8::valid_prefix(text) == text.size(), "save: \"", text, "\" is not UTF-8");
  return Json::quote(text);
}

/// All that comes before the data: the header's length, and the header.
std::string preamble(const std::vector<Named>& tensors, const SaveOptions& options) {
  std::vector<std::string> members;
  members.reserve(options.metadata.size());
  for (const auto& [key, value] : options.metadata) members.push_back(str(quote(key), ':', quote(value)));
  if (!members.empty()) members = {str(R"("__metadata__":{)", join(members, ","), '}')};

  std::int64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    require(name != "__metadata__", "save: no tensor may be named __metadata__");
    members.push_back(str(quote(name), R"(:{"dtype":")", safetensors_name(tensor.dtype()), R"(","shape":)",
                          tensor.shape(), R"(,"data_offsets":)", Shape{offset, offset + tensor.nbytes()}, '}'));
    offset += tensor.nbytes();
  }
  std::string header = str('{', join(members, ","), '}');
  header.resize(round_up(std::ssize(header), 8), ' ');
  const std::uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + header;
}

}  // namespace

void save(const std::string& path, const std::map<std::string, Tensor>& tensors, const SaveOptions& options) {
  if (has_extension(path, ".npy")) {
    require(tensors.size() == 1 && options.metadata.empty(),
            "save: an .npy file holds one tensor and no metadata: ", path);
    return write_npy(path, tensors.begin()->second);
  }
  for (const char* other : {".json", ".npz", ".gguf"}) {
    if (has_extension(path, other))
      fail(ErrorCode::unsupported, "save: writes safetensors, not ", other, " files: ", path);
  }
  // With the widest elements first, each tensor is aligned, and the CPU can use a mapped one in place.
  std::vector<Named> in_order(tensors.begin(), tensors.end());
  std::ranges::stable_sort(in_order, std::greater(), [](const Named& named) { return itemsize(named.second.dtype()); });
  const std::string start = preamble(in_order, options);

  replace_file(path, [&](const OpenFile& file) {
    file.write(start);
    std::string bytes;
    for (const auto& [name, tensor] : in_order) {
      bytes.resize(tensor.nbytes());
      tensor.copy_to(std::as_writable_bytes(std::span(bytes)));
      file.write(bytes);
    }
  });
}

}  // namespace tegula
