#include "tegula/profile.h"

#include "binding.h"

namespace tegula::python {

void bind_profile(nb::module_& module) {
  nb::class_<Profile> result(module, "Profile", "Where a computation spends its time. `str` gives a table.");
  nb::class_<Profile::Launch>(result, "Launch")
      .def_ro("name", &Profile::Launch::name)
      .def_ro("device", &Profile::Launch::device)
      .def_ro("seconds", &Profile::Launch::seconds, "By the device's clock.")
      .def_ro("bytes", &Profile::Launch::bytes, "Of its operands, each counted once and whole.")
      .def_ro("flops", &Profile::Launch::flops, "Of its products and convolutions.");
  result.def_ro("launches", &Profile::launches, "In the order in which they ran.")
      .def("to_trace", to_trace, "JSON in the Trace Event format, which Perfetto opens.")
      .def("__str__", [](const Profile& self) { return to_string(self); });

  module.def(
      "_profile", [](const nb::typed<nb::callable, nb::object()>& work) { return profile([&] { work(); }); }, "work"_a);
}

}  // namespace tegula::python
