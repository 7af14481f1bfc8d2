// The submodule that tegula.lang is built on.
#pragma once

#include "binding.h"
#include "lang/recorder.h"

namespace tegula::python {

void bind_lang(nb::module_& module);
void bind_quantized(nb::module_& module);
void bind_launch(nb::module_& module);

/// A tile never changes in Python, so Python holds values, and C++'s variables last for one call.
using Value = lang::Recorder::Content;

std::optional<lang::Tile> to_tile(nb::handle object) noexcept;

}  // namespace tegula::python

template <>
struct nanobind::detail::type_caster<tegula::lang::Tile>
    : tegula::python::ArgumentCaster<tegula::lang::Tile, tegula::python::to_tile> {
  static constexpr auto Name = io_name("tegula._core._lang.Value | float", "tegula._core._lang.Value");
  static handle from_cpp(const tegula::lang::Tile& tile, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept try {
    return cast(tegula::lang::Recorder::current().read(tile)).release();
  } catch (const std::exception&) {
    return {};
  }
};
