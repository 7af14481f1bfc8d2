#include "launch_arguments.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "device/device.h"
#include "dlpack.h"
#include "tegula/dlpack.h"
#include "tensor/traced_function.h"

namespace tegula::python {
namespace {

/// What a launch needs of PyTorch. It is looked up once, and lives as long as the interpreter.
struct Torch {
  nb::handle tensor, is_neg, to_dlpack, increment_version;

  /// Null until someone has imported it.
  static const Torch* find() {
    static std::optional<Torch> found;
    if (found) return &*found;
    const nb::handle torch = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
    if (!torch || !nb::hasattr(torch, "to_dlpack") || !nb::hasattr(torch, "autograd")) return nullptr;
    const auto keep = [](nb::object object) { return object.release(); };
    return &found.emplace(keep(torch.attr("Tensor")), keep(torch.attr("Tensor").attr("is_neg")),
                          keep(torch.attr("to_dlpack")),
                          keep(torch.attr("autograd").attr("graph").attr("increment_version")));
  }
};

/// tegula/_arrays.py.
nb::handle arrays() {
  static nb::handle module;
  if (!module) module = nb::module_::import_("tegula._arrays").release();
  return module;
}

/// The GIL guards the devices that it knows.
Device device_at(DLDevice place) {
  static auto* const known = new std::map<std::pair<int, int>, Device>;
  const std::pair<int, int> key{place.device_type, place.device_id};
  if (const auto found = known->find(key); found != known->end()) return found->second;
  const Device device = [&] {
    const GilRelease released;
    return from_dlpack_device({key.first, key.second});
  }();
  return known->emplace(key, device).first->second;
}

bool is_torch(nb::handle value) {
  const Torch* torch = Torch::find();
  return torch != nullptr && PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(torch->tensor.ptr())) != 0;
}

bool is_plain_number(nb::handle value) {
  return PyLong_CheckExact(value.ptr()) || PyFloat_CheckExact(value.ptr()) || PyBool_Check(value.ptr());
}

/// One of NumPy's, or of a subclass of Python's.
bool is_other_number(nb::handle value) {
  return to_scalar(value) && !nb::isinstance(value, nb::module_::import_("enum").attr("Enum"));
}

Grid to_grid(const std::string& name, nb::handle grid) {
  const auto extent = [](nb::handle given) {
    const nb::object index = nb::steal(PyNumber_Index(given.ptr()));
    const std::int64_t number = index ? PyLong_AsLongLong(index.ptr()) : -1;
    if (number == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
    return number;
  };
  if (PyIndex_Check(grid.ptr()) != 0 || PySequence_Check(grid.ptr()) == 0) return {extent(grid)};
  const std::size_t rank = nb::len(grid);
  require(rank >= 1 && rank <= 3, name, ": a grid has one to three axes, not ", rank);
  std::array<std::int64_t, 3> extents{1, 1, 1};
  for (std::size_t axis = 0; axis < rank; ++axis) extents[axis] = extent(grid[axis]);
  return {extents[0], extents[1], extents[2]};
}

}  // namespace

LaunchArguments::LaunchArguments(std::string name, nb::handle grid, const AnyTuple& given, const Positions& fixed,
                                 const std::optional<DeviceLike>& device)
    : name_(std::move(name)), request_{.grid = to_grid(name_, grid)} {
  if (device) {
    const GilRelease released;
    request_.device = to_device(*device);
  }
  request_.arguments.reserve(given.size());
  foreign_.reserve(given.size());
  for (int position = 0; const nb::handle value : given) {
    roles_ += static_cast<char>(add(value, position, fixed.contains(position)));
    ++position;
  }
  if (traced_numbers_) note_traced_numbers(given);
  if (!foreign_.empty()) borrow_all();
}

LaunchArguments::Role LaunchArguments::add(nb::handle value, int position, bool is_fixed) {
  const bool is_from_jit = nb::isinstance<Number>(value);
  if (is_from_jit || is_plain_number(value)) {
    if (is_fixed) {
      constants_.append(is_from_jit ? value.attr("item")() : nb::borrow(value));
      return constant;
    }
    add_number(value);
    return number;
  }
  if (nb::isinstance<Tensor>(value)) {
    if (is_fixed) refuse(position, "is a constant, so it cannot be a tensor");
    add_array(value, position, false);
    return own_.back().node()->weak && own_.back().ndim() == 0 ? weak_tensor : input;
  }
  if (nb::isinstance<Out>(value)) {
    request_.arguments.emplace_back(nb::cast<const Out&>(value));
    ++result_count_;
    return output;
  }
  if (nb::isinstance<InoutArray>(value)) {
    add_array(nb::cast<const InoutArray&>(value).array, position, true);
    return output;
  }
  if (is_torch(value) || nb::hasattr(value.type(), "__dlpack__")) {
    add_array(value, position, false);
    return input;
  }
  if (!is_fixed && is_other_number(value)) {
    add_number(value);
    return number;
  }
  constants_.append(value);
  return constant;
}

void LaunchArguments::add_array(nb::handle array, int position, bool is_written) {
  const int result = is_written ? result_count_++ : -1;
  Tensor tensor;  // Another library's is filled in when the device is known.
  if (nb::isinstance<Tensor>(array)) {
    tensor = own_.emplace_back(nb::cast<Tensor>(array));
  } else {
    const auto place = static_cast<int>(request_.arguments.size());
    foreign_.push_back({nb::borrow(array), position, place, result, is_torch(array)});
    if (is_written) request_.in_place.push_back(place);
  }
  request_.arguments.push_back(is_written ? KernelArgument(Inout{std::move(tensor)}) : std::move(tensor));
}

void LaunchArguments::add_number(nb::handle value) {
  const bool is_from_jit = nb::isinstance<Number>(value);
  if (is_from_jit && !value.attr("arithmetic").is_none()) traced_numbers_.emplace();
  const std::optional<Scalar> scalar = to_scalar(is_from_jit ? nb::getattr(value, "value") : value);
  if (!scalar) fail(ErrorCode::invalid_argument, "launch: no run-time scalar holds ", nb::repr(value).c_str());
  request_.arguments.emplace_back(*scalar);
}

void LaunchArguments::note_traced_numbers(const AnyTuple& given) {
  for (std::size_t position = 0; position < roles_.size(); ++position) {
    if (roles_[position] == number) {
      traced_numbers_->append(given[position]);
    } else if (roles_[position] != constant) {
      traced_numbers_->append(0);
    }
  }
}

void LaunchArguments::borrow_all() {
  tensor::Arguments own;
  for (const Tensor& tensor : own_) {
    own.push_back({tensor});
    if (!request_.device) request_.device = tensor.node()->value->device;
  }
  request_.at_once = !tensor::is_nested(own);
  for (const Foreign& foreign : foreign_) {
    std::optional<Tensor> borrowed = foreign.is_torch ? borrow_torch(foreign) : borrow_other(foreign);
    if (!borrowed) refuse_device(foreign);
    KernelArgument& argument = request_.arguments[foreign.place];
    (foreign.result < 0 ? std::get<Tensor>(argument) : std::get<Inout>(argument).tensor) = *std::move(borrowed);
  }
}

std::optional<Tensor> LaunchArguments::borrow_torch(const Foreign& foreign) {
  const Torch& torch = *Torch::find();
  if (torch.is_neg(foreign.array).is(Py_True)) refuse(foreign.position, "is a negated view; call its resolve_neg");
  const nb::object capsule = torch.to_dlpack(foreign.array);
  const DLDevice place = place_of(capsule);
  if (!request_.device) request_.device = device_at(place);
  // PyTorch gives memory out again only to work that is in order with the current stream, and so with the launch.
  std::optional<Tensor> borrowed = borrow(capsule, *request_.device, !request_.at_once);
  if (borrowed && place.device_type == kDLCUDA && !torch_stream_) {
    const nb::object follow = arrays().attr("follow_torch");
    torch_stream_ = nb::cast<std::intptr_t>(follow(name_, place.device_id, request_.device->backend()->stream()));
  }
  return borrowed;
}

std::optional<Tensor> LaunchArguments::borrow_other(const Foreign& foreign) {
  const auto theirs = nb::cast<Device>(arrays().attr("device_of")(foreign.array));
  const Device& device = request_.device ? *request_.device : request_.device.emplace(theirs);
  if (theirs.name() != device.name()) return std::nullopt;
  const std::optional<std::intptr_t> stream = dlpack_stream(device);
  const nb::object capsule = arrays().attr("capsule_of")(foreign.array, stream);
  if (foreign.result >= 0 && !is_writable(capsule)) refuse(foreign.position, "is a read-only array");
  has_unknown_stream_ |= stream.has_value();
  return borrow(capsule, device, true);
}

tensor::LaunchRequest LaunchArguments::take_request() {
  return {{}, request_.grid, std::move(request_.arguments), request_.device, request_.in_place, request_.at_once};
}

nb::tuple LaunchArguments::finish(std::vector<Tensor> results) const {
  if (has_unknown_stream_ || torch_stream_.value_or(0) != 0) {
    const GilRelease released;
    has_unknown_stream_ ? synchronize(*request_.device) : request_.device->backend()->precede(*torch_stream_);
  }
  nb::list written;
  for (int result = 0; result < std::ssize(results); ++result) {
    const auto foreign = std::ranges::find(foreign_, result, &Foreign::result);
    written.append(foreign == foreign_.end() ? nb::cast(std::move(results[result])) : foreign->array);
    // Autograd then refuses a gradient that needs the old values.
    if (foreign != foreign_.end() && foreign->is_torch) Torch::find()->increment_version(foreign->array);
  }
  return nb::tuple(written);
}

void LaunchArguments::refuse(int position, const std::string& complaint) const {
  fail(ErrorCode::invalid_argument, name_, ": argument ", position, ' ', complaint);
}

void LaunchArguments::refuse_device(const Foreign& foreign) const {
  const std::string& ours = request_.device->name();
  for (const auto& [prefix, api] : {std::pair("vulkan", "Vulkan"), std::pair("webgpu", "WebGPU")}) {
    if (ours.starts_with(prefix)) refuse(foreign.position, str("cannot be shared with ", api, "; use asarray"));
  }
  const auto theirs = nb::cast<Device>(arrays().attr("device_of")(foreign.array));
  refuse(foreign.position, str("is on ", theirs.name(), ", not on ", ours));
}

}  // namespace tegula::python
