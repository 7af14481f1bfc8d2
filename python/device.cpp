#include "device/device.h"

#include <nanobind/operators.h>

#include "binding.h"

namespace tegula::python {
namespace {

/// The call that opens `device`.
std::string represent(const Device& device) {
  const DeviceOptions& options = device.backend()->identity().options;
  std::string text = str("tegula.device('", device.name(), '\'');
  if (options.cache_folder) text += str(", cache_folder=", nb::repr(nb::cast(*options.cache_folder)).c_str());
  if (options.threads != 0) text += str(", threads=", options.threads);
  if (options.memory_limit != 0) text += str(", memory_limit=", options.memory_limit);
  if (options.baseline) text += ", baseline=True";
  if (options.autotune) text += ", autotune=True";
  return text + (options.checked ? ", checked=True)" : ")");
}

void bind_target(nb::module_& module) {
  nb::enum_<MatrixUnit>(module, "MatrixUnit", "Which threads run a matrix instruction together.")
      .value("none", MatrixUnit::none)
      .value("warp", MatrixUnit::warp)
      .value("warpgroup", MatrixUnit::warpgroup);

  nb::enum_<Execution>(module, "Execution", "What runs one block of a kernel.")
      .value("vectors", Execution::vectors)
      .value("threads", Execution::threads);

  nb::class_<MatrixInstruction>(module, "MatrixInstruction", "`c [m, n] += a [m, k] @ b [k, n]`, in hardware.")
      .def_ro("scope", &MatrixInstruction::scope)
      .def_ro("m", &MatrixInstruction::m)
      .def_ro("n", &MatrixInstruction::n)
      .def_ro("k", &MatrixInstruction::k)
      .def_ro("left", &MatrixInstruction::left)
      .def_ro("right", &MatrixInstruction::right)
      .def_ro("accumulator", &MatrixInstruction::accumulator)
      .def_ro("flops", &MatrixInstruction::flops);

  nb::class_<Rates>(module, "Rates", "How fast a device is, as the compiler estimates it.")
      .def_ro("bandwidth", &Rates::bandwidth)
      .def_ro("cache_bandwidth", &Rates::cache_bandwidth)
      .def_ro("flops", &Rates::flops)
      .def_ro("launch_seconds", &Rates::launch_seconds)
      .def_ro("barrier_seconds", &Rates::barrier_seconds);

  nb::class_<Target>(module, "Target", "What a device can do.")
      .def_ro("execution", &Target::execution)
      .def_ro("compute_units", &Target::compute_units)
      .def_ro("max_threads", &Target::max_threads)
      .def_ro("block_threads", &Target::block_threads)
      .def_ro("resident_threads", &Target::resident_threads)
      .def_ro("lanes", &Target::lanes)
      .def_ro("local_bytes", &Target::local_bytes)
      .def_ro("rates", &Target::rates)
      .def_ro("matrix_instructions", &Target::matrix_instructions)
      .def_ro("matrix_unit", &Target::matrix_unit)
      .def_ro("async_copy", &Target::async_copy)
      .def_ro("bulk_copy", &Target::bulk_copy)
      .def_ro("cluster_blocks", &Target::cluster_blocks)
      .def_ro("has_addresses", &Target::has_addresses)
      .def_ro("ordered_atomics", &Target::ordered_atomics)
      .def_ro("float_atomics", &Target::float_atomics)
      .def_ro("int64_atomics", &Target::int64_atomics)
      .def_ro("emulated", &Target::emulated)
      .def_ro("has_int64", &Target::has_int64)
      .def_ro("has_float64", &Target::has_float64)
      .def_ro("max_bindings", &Target::max_bindings)
      .def_ro("max_binding_bytes", &Target::max_binding_bytes)
      .def_ro("max_buffer_bytes", &Target::max_buffer_bytes)
      .def_ro("exclusive_writes", &Target::exclusive_writes);
}

}  // namespace

void bind_devices(nb::module_& module) {
  bind_target(module);

  nb::class_<MemoryUsage>(module, "MemoryUsage", "Bytes of device memory that Tegula holds, pooled blocks included.")
      .def_ro("current", &MemoryUsage::current)
      .def_ro("peak", &MemoryUsage::peak)
      .def("__repr__",
           [](MemoryUsage usage) { return str("MemoryUsage(current=", usage.current, ", peak=", usage.peak, ')'); });

  nb::class_<Device>(module, "Device", "A handle to an open device. `device` gives one.")
      .def_prop_ro("name", &Device::name)
      .def_prop_ro("description", &Device::description, "The hardware, in its maker's words.")
      .def_prop_ro("target", &Device::target, nb::rv_policy::copy)
      .def("memory_usage", &Device::memory_usage, WithoutGil())
      .def(
          "_time",
          [](const Device& device, const nb::typed<nb::callable, nb::object()>& work) {
            const GilRelease released;
            return device.backend()->time([&] {
              const GilAcquire acquired;
              work();
            });
          },
          "work"_a, "The seconds, by the device's clock, that the work enqueued by `work` takes.")
      .def(nb::self == nb::self,  // NOLINT(misc-redundant-expression)
           nb::sig("def __eq__(self, other: object, /) -> builtins.bool"))
      .def("__hash__", [](const Device& device) { return std::hash<std::string>()(device.name()); })
      .def("__str__", &Device::name)
      .def("__repr__", represent);

  module.def(
      "device",
      [](const std::string& name, std::optional<std::string> cache_folder, int threads, std::int64_t memory_limit,
         bool baseline, bool checked, bool autotune) {
        return device(name, {std::move(cache_folder), threads, memory_limit, baseline, checked, autotune});
      },
      "name"_a = "auto", nb::kw_only(), "cache_folder"_a = nb::none(), "threads"_a = 0, "memory_limit"_a = 0,
      "baseline"_a = false, "checked"_a = false, "autotune"_a = false, WithoutGil(),
      "Opens 'cpu', 'cuda', 'cuda:1', 'vulkan', 'webgpu' or 'auto'. The same name and options give the same device.");
  module.def("devices", devices, WithoutGil(), "Every device that works here, the best first.");

  nb::class_<MissingBackend>(module, "MissingBackend")
      .def_ro("name", &MissingBackend::name)
      .def_ro("reason", &MissingBackend::reason)
      .def("__repr__", [](const MissingBackend& missing) { return str('<', missing.name, ": ", missing.reason, '>'); });
  module.def("missing_backends", missing_backends, WithoutGil(), "The back ends that have no device here, and why.");

  module.def(
      "synchronize", [](const DeviceLike& device) { synchronize(to_device(device)); }, "device"_a, WithoutGil(),
      "Waits for the work sent to `device`, and raises an error that this thread's kernels found.");
}

}  // namespace tegula::python
