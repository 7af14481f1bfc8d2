// The inner loop of tegula/_snapshot.py, which runs before every call of a compiled function.
#include "binding.h"

namespace tegula::python {
namespace {

/// What to read of a subject, given a key.
enum class Reading : std::uint8_t { entry, attribute, items, elements, lacks, size };

nb::handle at(nb::handle tuple, Py_ssize_t position) { return PyTuple_GetItem(tuple.ptr(), position); }

bool has_items(nb::handle dict, nb::handle items) {
  if (2 * PyDict_Size(dict.ptr()) != PyTuple_Size(items.ptr())) return false;
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t place = 0, i = 0; PyDict_Next(dict.ptr(), &place, &key, &value) != 0; i += 2) {
    if (!at(items, i).is(key) || !at(items, i + 1).is(value)) return false;
  }
  return true;
}

bool has_elements(nb::handle list, nb::handle elements) {
  const Py_ssize_t size = PyTuple_Size(elements.ptr());
  if (PyList_Size(list.ptr()) != size) return false;
  for (Py_ssize_t i = 0; i < size; ++i) {
    if (!at(elements, i).is(PyList_GetItem(list.ptr(), i))) return false;
  }
  return true;
}

/// `found` is a new reference, or null with an error.
bool is_only(PyObject* found, nb::handle parts) {
  if (found == nullptr) PyErr_Clear();
  return PyTuple_Size(parts.ptr()) == 1 && nb::steal(found).is(at(parts, 0));
}

Py_ssize_t count_present(nb::handle mapping, nb::handle names) {
  Py_ssize_t count = 0;
  for (Py_ssize_t i = 0, size = PyTuple_Size(names.ptr()); i < size; ++i) {
    const int found = PySequence_Contains(mapping.ptr(), at(names, i).ptr());
    if (found < 0) throw nb::python_error();
    count += found;
  }
  return count;
}

bool still_holds(Reading reading, nb::handle subject, nb::handle key, nb::handle parts) {
  switch (reading) {
    case Reading::entry: return is_only(PyObject_GetItem(subject.ptr(), key.ptr()), parts);
    case Reading::attribute: return is_only(PyObject_GetAttr(subject.ptr(), key.ptr()), parts);
    case Reading::items: return has_items(subject, parts);
    case Reading::elements: return has_elements(subject, parts);
    case Reading::lacks: return count_present(subject, key) == 0;
    case Reading::size: break;
  }
  return PyObject_Size(subject.ptr()) - count_present(subject, key) == PyLong_AsSsize_t(at(parts, 0).ptr());
}

}  // namespace

void bind_snapshot(nb::module_& module) {
  nb::enum_<Reading>(module, "_Reading", nb::is_arithmetic())
      .value("entry", Reading::entry, "What a namespace holds under the key.")
      .value("attribute", Reading::attribute, "The attribute that the key names.")
      .value("items", Reading::items, "The keys and the values of a dict, in turn.")
      .value("elements", Reading::elements, "Those of a list.")
      .value("lacks", Reading::lacks, "That a namespace has none of the names in the key.")
      .value("size", Reading::size, "How many names a namespace has besides those in the key.");
  module.def(
      "_all_identical",
      [](const AnyList& watched) {
        for (const nb::handle each : watched) {
          const auto reading = static_cast<Reading>(PyLong_AsLong(at(each, 0).ptr()));
          if (!still_holds(reading, at(each, 1), at(each, 2), at(each, 3))) return false;
        }
        return true;
      },
      "watched"_a, "Whether each of these `(reading, subject, key, parts)` still gives the very same parts.");
}

}  // namespace tegula::python
