#include "tegula/checkpoint.h"

#include "core/text.h"
#include "formats/safetensors.h"

namespace tegula::detail {
namespace {

std::map<std::string, Tensor> by_name(const char* caller, const Leaves& leaves) {
  std::map<std::string, Tensor> named;
  for (std::size_t i = 0; i < leaves.names.size(); ++i) {
    const std::string& name = leaves.names[i];
    require(leaves.tensors[i].has_value(), caller, ": '", name, "' holds nothing: it was donated, or never set");
    require(named.emplace(name, leaves.tensors[i]).second, caller, ": two tensors are both named '", name, '\'');
  }
  return named;
}

}  // namespace

void save_leaves(const std::string& path, const Leaves& leaves, SaveOptions options) {
  // The version of the way in which leaves are named.
  options.metadata["tegula.checkpoint"] = "1";
  save(path, by_name("save_checkpoint", leaves), options);
}

std::vector<Tensor> load_leaves(const std::string& path, const Leaves& like) {
  const std::map<std::string, Tensor> wanted = by_name("load_checkpoint", like);
  const StoredTensors stored = read_safetensors(path);
  const std::string culprit = str("load_checkpoint: ", path);
  for (const auto& [name, model] : wanted) {
    const auto found = stored.find(name);
    require(found != stored.end(), culprit, " has no tensor '", name, '\'');
    const StoredTensor& tensor = found->second;
    require(tensor.dtype == model.dtype() && tensor.shape == model.shape(), culprit, " has '", name, "' as ",
            tensor.dtype, tensor.shape, ", not ", model.dtype(), model.shape());
  }
  for (const auto& [name, tensor] : stored) {
    require(wanted.contains(name), culprit, " has a tensor '", name, "' that `like` has no place for");
  }

  std::vector<Tensor> tensors;
  tensors.reserve(like.names.size());
  for (const std::string& name : like.names) tensors.push_back(to_tensor(stored.at(name), wanted.at(name).device()));
  return tensors;
}

}  // namespace tegula::detail
