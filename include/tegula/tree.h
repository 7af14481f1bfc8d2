// Tensors in nested containers. A tree is a `Tensor`, or a vector, tuple, pair or array of trees, or a map from
// strings to trees.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tegula/error.h"
#include "tegula/tensor.h"

namespace tegula {

namespace detail {

/// Numbers and text. A tree carries them along, and they are none of its leaves.
template <class T>
concept PlainValue = std::is_scalar_v<T> || std::is_convertible_v<T, std::string_view>;

/// Calls `visit(name, part)` on `tree` and on all that it holds, in order. A part's name is the keys and positions that
/// lead to it, between dots.
template <class Tree, class Visit>
void for_each_part(Tree& tree, const Visit& visit, const std::string& name = {}) {
  using T = std::remove_const_t<Tree>;
  [[maybe_unused]] const auto enter = [&](auto& part, const std::string& key) {
    for_each_part(part, visit, name.empty() ? key : name + '.' + key);
  };
  [[maybe_unused]] std::size_t position = 0;
  visit(name, tree);
  if constexpr (requires { std::tuple_size<T>::value; }) {
    std::apply([&](auto&... parts) { (enter(parts, std::to_string(position++)), ...); }, tree);
  } else if constexpr (requires { typename T::mapped_type; }) {
    for (auto& [key, part] : tree) enter(part, key);
  } else if constexpr (!std::is_same_v<T, Tensor> && !PlainValue<T>) {
    static_assert(requires { tree.begin(); }, "this type is no tree of tensors");
    for (auto& part : tree) enter(part, std::to_string(position++));
  }
}

template <class Tree, class Visit>
void for_each_leaf(Tree& tree, const Visit& visit) {
  for_each_part(tree, [&]<class Part>(const std::string& name, Part& part) {
    if constexpr (std::is_same_v<std::remove_const_t<Part>, Tensor>) visit(name, part);
  });
}

struct Leaves {
  std::vector<std::string> names;
  std::vector<Tensor> tensors;
};

template <class Tree>
Leaves leaves_of(const Tree& tree) {
  Leaves leaves;
  for_each_leaf(tree, [&](const std::string& name, const Tensor& leaf) {
    leaves.names.push_back(name);
    leaves.tensors.push_back(leaf);
  });
  return leaves;
}

/// The tensors of `tree`, whose names must be those of `model`.
template <class Tree>
std::vector<Tensor> leaves_like(const Leaves& model, const Tree& tree, const std::string& complaint) {
  Leaves leaves = leaves_of(tree);
  if (leaves.names != model.names) throw Error(ErrorCode::invalid_argument, complaint);
  return std::move(leaves.tensors);
}

/// `tree` with `tensors` in the places of its own.
template <class Tree>
Tree with_leaves(Tree tree, std::vector<Tensor> tensors) {
  std::size_t next = 0;
  for_each_leaf(tree, [&](const std::string&, Tensor& leaf) { leaf = std::move(tensors.at(next++)); });
  return tree;
}

}  // namespace detail

/// `tree` with `function(leaf, others...)` in place of each leaf, where the others lie at its place in `rest`.
template <class Function, class Tree, class... Rest>
Tree tree_map(const Function& function, Tree tree, const Rest&... rest) {
  detail::Leaves leaves = detail::leaves_of(tree);
  const auto map = [&](const auto&... others) {
    for (std::size_t i = 0; i < leaves.tensors.size(); ++i) {
      leaves.tensors[i] = function(std::as_const(leaves.tensors[i]), others[i]...);
    }
  };
  map(detail::leaves_like(leaves, rest, "tree_map: the trees differ in their keys or their lengths")...);
  return detail::with_leaves(std::move(tree), std::move(leaves.tensors));
}

}  // namespace tegula
