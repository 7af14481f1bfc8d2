#include "subscript.h"

#include <algorithm>

#include "tegula/ops.h"

namespace tegula::python {
namespace {

/// Clamped to int64, which no axis reaches.
std::int64_t to_position(nb::handle index) {
  require(PyIndex_Check(index.ptr()) != 0 && !nb::isinstance<nb::bool_>(index),
          "index: expected integers, slices, None, ... or arrays of integers, but got ", nb::inst_name(index).c_str());
  const Py_ssize_t position = PyNumber_AsSsize_t(index.ptr(), nullptr);
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return std::max<std::int64_t>(position, -INT64_MAX);
}

Slice to_slice(nb::handle range) {
  const auto bound = [&](const char* name) {
    const nb::object value = range.attr(name);
    return value.is_none() ? std::nullopt : std::optional(to_position(value));
  };
  return {bound("start"), bound("stop"), bound("step").value_or(1)};
}

bool is_array(nb::handle part) { return nb::isinstance<nb::list>(part) || nb::hasattr(part, "__dlpack__"); }

Tensor to_indices(nb::handle array, const Device& device) {
  Tensor indices = nb::cast<Tensor>(nb::isinstance<Tensor>(array)
                                        ? nb::borrow(array)
                                        : nb::module_::import_("tegula").attr("asarray")(array, "device"_a = device));
  if (nb::isinstance<nb::list>(array) && indices.size() == 0) return astype(indices, int64);
  if (indices.dtype() == bool_) {
    fail(ErrorCode::unsupported, "index: with a mask, the result's shape would depend on its values; use `where`");
  }
  require(is_integer(indices.dtype()), "index: an array must hold integers, not ", indices.dtype());
  return indices;
}

/// An axis and the array that indexes it.
struct Pick {
  int axis = 0;
  Tensor indices;
};

/// The axes of the broadcast indices take the place of the picked ones, or come first if those stood `apart`.
Tensor gather(Tensor x, const std::vector<Pick>& picks, bool apart) {
  const int place = apart ? 0 : picks.front().axis;
  std::vector<int> order;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (std::ranges::count(picks, axis, &Pick::axis) == 0) order.push_back(axis);
  }
  for (int i = 0; i < std::ssize(picks); ++i) order.insert(order.begin() + place + i, picks[i].axis);
  x = permute_dims(x, order);
  if (picks.size() == 1) return take(x, picks.front().indices, {.axis = place});

  Shape merged = x.shape();
  merged.erase(merged.begin() + place + 1, merged.begin() + place + std::ssize(picks));
  merged[place] = 1;
  TensorLike flat = 0;
  for (int i = 0; i < std::ssize(picks); ++i) {
    const std::int64_t extent = x.shape(place + i);
    merged[place] *= extent;
    // Taking from a count checks each index against its own axis, and resolves the negative ones.
    flat = flat * extent + take(arange(extent, {.device = x.device()}), picks[i].indices);
  }
  return take(reshape(x, merged), *flat.tensor(), {.axis = place});
}

}  // namespace

Tensor subscript(Tensor x, nb::handle key) {
  const nb::tuple parts = nb::isinstance<nb::tuple>(key) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
  int named = 0;
  int ellipses = 0;
  for (const nb::handle part : parts) {
    if (!part.is_none()) ++(part.is(Py_Ellipsis) ? ellipses : named);
  }
  const Shape shape = x.shape();
  require(ellipses <= 1, "index: there may be only one ellipsis");
  require(named <= x.ndim(), "index: ", named, " indices are too many for shape ", shape);

  const int skipped = x.ndim() - named;
  int axis = 0;
  std::vector<Pick> picks;
  std::vector<std::size_t> picking;  // The parts that are arrays or integers, which NumPy counts alike.
  for (std::size_t number = 0; number < parts.size(); ++number) {
    const nb::object part = parts[number];
    if (part.is(Py_Ellipsis)) {
      axis += skipped;
    } else if (part.is_none()) {
      x = expand_dims(x, axis++);
    } else if (nb::isinstance<nb::slice>(part)) {
      x = slice(x, axis++, to_slice(part));
    } else if (picking.push_back(number); is_array(part)) {
      picks.push_back({axis++, to_indices(part, x.device())});
    } else {
      const std::int64_t given = to_position(part);
      const std::int64_t extent = x.shape(axis);
      if (given < -extent || given >= extent) {
        fail(ErrorCode::out_of_range, "index: ", given, " is outside an axis of ", extent, " in shape ", shape);
      }
      const std::int64_t position = given < 0 ? given + extent : given;
      x = squeeze(slice(x, axis, {position, position + 1}), axis);
    }
  }
  if (picks.empty()) return x;
  const GilRelease released;
  return gather(x, picks, picking.back() - picking.front() >= picking.size());
}

}  // namespace tegula::python
