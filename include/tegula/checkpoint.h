// Trees of tensors in safetensors files. A tensor's name is the keys and positions that lead to it, between dots.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "tegula/io.h"
#include "tegula/tree.h"

namespace tegula {

namespace detail {

void save_leaves(const std::string& path, const Leaves& leaves, SaveOptions options);
std::vector<Tensor> load_leaves(const std::string& path, const Leaves& like);

}  // namespace detail

/// As `save` does, it replaces the old file only when the new one is whole and on the disk.
template <class Tree>
void save_checkpoint(const std::string& path, const Tree& tree, const SaveOptions& options = {}) {
  detail::save_leaves(path, detail::leaves_of(tree), options);
}

/// `like` with the values in the file, each on the device of the tensor that it replaces. The file must have the same
/// names, shapes and dtypes, and no others. The values of `like` are never computed.
template <class Tree>
Tree load_checkpoint(const std::string& path, Tree like) {
  std::vector<Tensor> tensors = detail::load_leaves(path, detail::leaves_of(like));
  return detail::with_leaves(std::move(like), std::move(tensors));
}

}  // namespace tegula
