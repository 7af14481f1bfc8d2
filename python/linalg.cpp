// The module behind `tegula.linalg`.
#include "tegula/linalg.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include "binding.h"

namespace tegula::python {

void bind_linalg(nb::module_& module) {
  using linalg::Triangle;
  module.def(
      "eigh",
      [](const Tensor& a, const std::string& uplo) {
        return linalg::eigh(a,
                            {choose<Triangle>("eigh: UPLO", uplo, {{"L", Triangle::lower}, {"U", Triangle::upper}})});
      },
      "a"_a, "UPLO"_a, WithoutGil());
  module.def("givens_rotate", linalg::givens_rotate, "a"_a, "p"_a, "q"_a, "c"_a, "s"_a, WithoutGil(),
             "`a` with column `p` replaced by `c*a[..., p] - s*a[..., q]`, and column `q` by `s*a[..., p] + "
             "c*a[..., q]`. Each of the four is a number, or a tensor that broadcasts to the batch.");
  module.def("max_offdiagonal", linalg::max_offdiagonal, "a"_a, WithoutGil());
}

}  // namespace tegula::python
