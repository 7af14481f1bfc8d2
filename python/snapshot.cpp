// The inner loop of tegula/_snapshot.py, which runs before every call of a compiled function.
#include "binding.h"

namespace tegula::python {
namespace {

bool has_items(nb::handle dict, const nb::tuple& items) {
  if (2 * nb::len(dict) != items.size()) return false;
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t place = 0, i = 0; PyDict_Next(dict.ptr(), &place, &key, &value) != 0; i += 2) {
    if (key != PyTuple_GetItem(items.ptr(), i) || value != PyTuple_GetItem(items.ptr(), i + 1)) return false;
  }
  return true;
}

bool has_elements(nb::handle list, const nb::tuple& elements) {
  if (nb::len(list) != elements.size()) return false;
  for (Py_ssize_t i = 0, size = PyTuple_Size(elements.ptr()); i < size; ++i) {
    if (PyList_GetItem(list.ptr(), i) != PyTuple_GetItem(elements.ptr(), i)) return false;
  }
  return true;
}

/// `found` is a new reference, or null with an error.
bool is_only(PyObject* found, const nb::tuple& parts) {
  if (found == nullptr) PyErr_Clear();
  return parts.size() == 1 && nb::steal(found).is(parts[0]);
}

bool still_holds(nb::handle subject, nb::handle name, const nb::tuple& parts) {
  static const nb::handle cell_contents = PyUnicode_InternFromString("cell_contents");
  if (!name.is_none()) return is_only(PyObject_GetItem(subject.ptr(), name.ptr()), parts);
  if (nb::isinstance<nb::dict>(subject)) return has_items(subject, parts);
  if (nb::isinstance<nb::list>(subject)) return has_elements(subject, parts);
  return is_only(PyObject_GetAttr(subject.ptr(), cell_contents.ptr()), parts);
}

}  // namespace

void bind_snapshot(nb::module_& module) {
  module.def(
      "_all_identical",
      [](const AnyList& watched) {
        for (const nb::handle each : watched) {
          const auto part = [&](int i) { return nb::handle(PyTuple_GetItem(each.ptr(), i)); };
          if (!still_holds(part(0), part(1), nb::borrow<nb::tuple>(part(2)))) return false;
        }
        return true;
      },
      "watched"_a,
      "Whether each of these `(subject, name, parts)` still holds the very same objects. A subject is a namespace, or "
      "without a name a dict, a list or a cell.");
}

}  // namespace tegula::python
