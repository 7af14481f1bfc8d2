// From protobuf's messages to plain structs. No other file sees protobuf.
#include <onnx.upb.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <upb/mem/arena.hpp>
#include <utility>

#include "core/file.h"
#include "core/text.h"
#include "core/utf8.h"
#include "formats/impostor.h"
#include "formats/stored_tensor.h"
#include "onnx/graph.h"

namespace tegula::onnx {
namespace {

constexpr std::int64_t newest_opset = 26;

std::string text(upb_StringView view) { return {view.data, view.size}; }

/// A repeated field.
template <class Message, class Element>
std::span<const Element> each(const Message* message, const Element* (*field)(const Message*, std::size_t*)) {
  std::size_t size = 0;
  const Element* first = field(message, &size);
  return {first, size};
}

Names texts(std::span<const upb_StringView> views) {
  Names names;
  for (const upb_StringView view : views) names.push_back(text(view));
  return names;
}

std::string domain_of(upb_StringView domain) { return text(domain) == "ai.onnx" ? "" : text(domain); }

std::string qualified(upb_StringView domain, upb_StringView name, upb_StringView overload) {
  const std::string prefix = domain_of(domain);
  return str(prefix, prefix.empty() ? "" : ".", text(name), overload.size > 0 ? ":" : "", text(overload));
}

/// Elements that are narrower than their field lie in its low bytes.
template <class Field>
std::vector<std::byte> pack(std::span<const Field> fields, std::size_t width) {
  std::vector<std::byte> bytes(fields.size() * width);
  for (std::size_t i = 0; i < fields.size(); ++i) std::memcpy(&bytes[i * width], &fields[i], width);
  return bytes;
}

std::vector<std::byte> typed_data(const onnx_TensorProto* proto, Dtype dtype) {
  const std::size_t width = itemsize(dtype);
  if (dtype == float32) return pack(each(proto, onnx_TensorProto_float_data), width);
  if (dtype == float64) return pack(each(proto, onnx_TensorProto_double_data), width);
  if (dtype == int64) return pack(each(proto, onnx_TensorProto_int64_data), width);
  if (dtype == uint32 || dtype == uint64) return pack(each(proto, onnx_TensorProto_uint64_data), width);
  return pack(each(proto, onnx_TensorProto_int32_data), width);
}

/// Follows every link.
std::string real_path(const std::string& path) {
  std::array<char, PATH_MAX> resolved{};
  if (realpath(path.c_str(), resolved.data()) == nullptr) fail_on_file("open", path);
  return resolved.data();
}

/// Whether `location` is still beside the model once links are followed. The folder that the model's own link leads to
/// counts too. So do the stores that a snapshot in Hugging Face's cache links into: its repository's, and the cache's.
bool links_stay_inside(const std::string& model_path, const std::string& location) {
  const std::string folder = real_path(parent_folder(model_path));
  Names homes{folder, parent_folder(real_path(model_path))};
  for (std::string above = folder; above != "/"; above = parent_folder(above)) {
    if (!parent_folder(above).ends_with("/snapshots")) continue;
    const std::string repository = parent_folder(parent_folder(above));
    homes.insert(homes.end(), {join_path(repository, "blobs"), join_path(parent_folder(repository), "blobs")});
  }
  const std::string real = real_path(join_path(folder, location));
  return std::ranges::any_of(homes, [&](const std::string& home) { return real.starts_with(join_path(home, "")); });
}

/// Where a model's bytes came from.
struct Origin {
  bool is_file = false;  ///< They are then the reader's own, and `File::source` is the path.
  bool mmap = false;     ///< For external data.
};

class Reader {
 public:
  Reader(File& file, Origin origin, const Device& device) : file_(file), origin_(origin), device_(device) {}

  void read_model(const onnx_ModelProto* model) {
    import_opsets(each(model, onnx_ModelProto_opset_import));
    file_.graph = graph(onnx_ModelProto_graph(model), true);
    for (const onnx_FunctionProto* proto : each(model, onnx_ModelProto_functions)) {
      import_opsets(each(proto, onnx_FunctionProto_opset_import));
      file_.functions[qualified(onnx_FunctionProto_domain(proto), onnx_FunctionProto_name(proto),
                                onnx_FunctionProto_overload(proto))] = {
          texts(each(proto, onnx_FunctionProto_input)), texts(each(proto, onnx_FunctionProto_output)),
          attributes(each(proto, onnx_FunctionProto_attribute_proto)), nodes(each(proto, onnx_FunctionProto_node))};
    }
  }

 private:
  template <class... Pieces>
  [[noreturn]] void reject(const Pieces&... pieces) const {
    fail(ErrorCode::invalid_file, file_.source, ": ", pieces...);
  }

  void import_opsets(std::span<const onnx_OperatorSetIdProto* const> imports) {
    for (const onnx_OperatorSetIdProto* import : imports) {
      if (domain_of(onnx_OperatorSetIdProto_domain(import)).empty()) opset_ = onnx_OperatorSetIdProto_version(import);
    }
    if (opset_ > newest_opset) file_.refusals.insert(str("opset ", opset_, " (the newest is ", newest_opset, ")"));
  }

  std::optional<Dtype> dtype(std::int64_t element_type) {
    const std::optional<Dtype> found = to_dtype(element_type);
    if (!found) file_.refusals.insert(str("tensors of ", element_type_name(element_type)));
    return found;
  }

  FileBytes external_data(const onnx_TensorProto* proto, const std::string& name) {
    std::map<std::string, std::string> entries;
    for (const onnx_StringStringEntryProto* entry : each(proto, onnx_TensorProto_external_data)) {
      entries[text(onnx_StringStringEntryProto_key(entry))] = text(onnx_StringStringEntryProto_value(entry));
    }
    const std::string& location = entries["location"];
    if (!origin_.is_file) reject("'", name, "' is kept in the file ", location, ", so load the model by its path");
    const std::string path = join_path(parent_folder(file_.source), location);
    if (stays_inside(location) && !is_file(path)) {
      fail(ErrorCode::not_found, file_.source, ": '", name, "' is kept in the file ", location,
           ", which is not beside it");
    }
    if (!stays_inside(location) || !links_stay_inside(file_.source, location)) {
      reject("'", name, "' is kept in '", location, "', which is outside the model's folder");
    }
    // Some models have a file for each tensor, more than a process may keep open.
    if (std::exchange(data_path_, path) != path) data_ = FileBytes(path, origin_.mmap);
    const FileBytes& whole = data_;
    const auto number = [&](const char* key, std::size_t value) {
      const std::string& digits = entries[key];
      const char* end = digits.data() + digits.size();
      const auto parsed = std::from_chars(digits.data(), end, value);
      if (!digits.empty() && (parsed.ec != std::errc{} || parsed.ptr != end)) {
        reject("the ", key, " of '", name, "' is '", digits, "'");
      }
      return value;
    };
    const std::size_t offset = number("offset", 0);
    const std::size_t length = number("length", whole.size() - std::min(offset, whole.size()));
    if (offset > whole.size() || length > whole.size() - offset) {
      reject("'", name, "' ends beyond the ", whole.size(), " bytes of ", location, ", which may be cut short");
    }
    return whole.part(offset, length);
  }

  Value tensor(const onnx_TensorProto* proto) {
    if (proto == nullptr) reject("an attribute lacks its tensor");
    const std::string name = text(onnx_TensorProto_name(proto));
    const std::optional<Dtype> type = dtype(onnx_TensorProto_data_type(proto));
    const std::span extents = each(proto, onnx_TensorProto_dims);
    if (extents.size() > max_rank) file_.refusals.insert(str("tensors of more than ", max_rank, " axes"));
    if (!type || !file_.refusals.empty()) return {};

    const Shape shape(extents.begin(), extents.end());
    const auto check_size = [&](const auto& bytes) {
      if (byte_count(*type, shape) == std::ssize(bytes)) return;
      reject("'", name, "' is ", *type, shape, ", but has ", bytes.size(), " bytes");
    };
    if (onnx_TensorProto_data_location(proto) == onnx_TensorProto_EXTERNAL) {
      const FileBytes bytes = external_data(proto, name);
      check_size(bytes);
      return Value::from_file(bytes, *type, shape, device_);
    }
    std::vector<std::byte> packed;
    const upb_StringView raw = onnx_TensorProto_raw_data(proto);
    std::span bytes = std::as_bytes(std::span(raw.data, raw.size));
    if (!onnx_TensorProto_has_raw_data(proto)) bytes = packed = typed_data(proto, *type);
    check_size(bytes);
    Value value = Value::from_bytes(bytes, *type, shape, device_);
    if (origin_.is_file) discard_pages(bytes);  // So that the weights are never all held twice.
    return value;
  }

  std::string public_name(upb_StringView view) const {
    std::string name = text(view);
    if (utf8::valid_prefix(name) != name.size()) reject("the name '", name, "' is not UTF-8");
    return name;
  }

  /// Subgraphs need not declare types.
  TensorInfo info(const onnx_ValueInfoProto* proto, bool needs_type) {
    TensorInfo result{public_name(onnx_ValueInfoProto_name(proto))};
    const onnx_TypeProto* type = onnx_ValueInfoProto_type(proto);
    if (type == nullptr || onnx_TypeProto_value_case(type) == onnx_TypeProto_value_NOT_SET) {
      if (needs_type) reject("'", result.name, "' has no type");
      return result;
    }
    const onnx_TypeProto_Tensor* array = onnx_TypeProto_tensor_type(type);
    if (array == nullptr) {
      file_.refusals.insert("sequences, maps, optionals and sparse tensors");
      return result;
    }
    const std::int64_t element_type = onnx_TypeProto_Tensor_elem_type(array);
    if (needs_type || element_type != 0) result.dtype = dtype(element_type).value_or(float32);
    if (const onnx_TensorShapeProto* shape = onnx_TypeProto_Tensor_shape(array)) {
      std::vector<Dimension>& dimensions = result.shape.emplace();
      for (const onnx_TensorShapeProto_Dimension* axis : each(shape, onnx_TensorShapeProto_dim)) {
        const std::int64_t extent = onnx_TensorShapeProto_Dimension_dim_value(axis);
        if (onnx_TensorShapeProto_Dimension_has_dim_value(axis) && extent >= 0) {
          dimensions.emplace_back(extent);
        } else {
          dimensions.emplace_back(public_name(onnx_TensorShapeProto_Dimension_dim_param(axis)));
        }
      }
    }
    return result;
  }

  Attribute attribute(const onnx_AttributeProto* proto) {
    const std::string reference = text(onnx_AttributeProto_ref_attr_name(proto));
    if (!reference.empty()) return Reference{reference};
    const std::span ints = each(proto, onnx_AttributeProto_ints);
    const std::span floats = each(proto, onnx_AttributeProto_floats);
    switch (onnx_AttributeProto_type(proto)) {
      case onnx_AttributeProto_INT: return onnx_AttributeProto_i(proto);
      case onnx_AttributeProto_FLOAT: return double{onnx_AttributeProto_f(proto)};
      case onnx_AttributeProto_STRING: return text(onnx_AttributeProto_s(proto));
      case onnx_AttributeProto_INTS: return std::vector<std::int64_t>(ints.begin(), ints.end());
      case onnx_AttributeProto_FLOATS: return std::vector<double>(floats.begin(), floats.end());
      case onnx_AttributeProto_STRINGS: return texts(each(proto, onnx_AttributeProto_strings));
      case onnx_AttributeProto_TENSOR: return tensor(onnx_AttributeProto_t(proto));
      case onnx_AttributeProto_GRAPH: return std::make_shared<Graph>(graph(onnx_AttributeProto_g(proto), false));
      default:
        file_.refusals.insert(str("the type of the attribute ", text(onnx_AttributeProto_name(proto))));
        return {};
    }
  }

  Attributes attributes(std::span<const onnx_AttributeProto* const> protos) {
    Attributes result;
    for (const onnx_AttributeProto* proto : protos) result[text(onnx_AttributeProto_name(proto))] = attribute(proto);
    return result;
  }

  std::vector<Node> nodes(std::span<const onnx_NodeProto* const> protos) {
    std::vector<Node> result;
    for (const onnx_NodeProto* proto : protos) {
      result.push_back(
          {qualified(onnx_NodeProto_domain(proto), onnx_NodeProto_op_type(proto), onnx_NodeProto_overload(proto)),
           text(onnx_NodeProto_name(proto)), opset_, texts(each(proto, onnx_NodeProto_input)),
           texts(each(proto, onnx_NodeProto_output)), attributes(each(proto, onnx_NodeProto_attribute))});
    }
    return result;
  }

  Graph graph(const onnx_GraphProto* proto, bool is_main) {
    if (proto == nullptr) reject("a graph is missing, so it is no ONNX model, or is cut short");
    if (!each(proto, onnx_GraphProto_sparse_initializer).empty()) file_.refusals.insert("sparse initializers");
    Graph result;
    for (const onnx_TensorProto* initializer : each(proto, onnx_GraphProto_initializer)) {
      result.constants[text(onnx_TensorProto_name(initializer))] = tensor(initializer);
    }
    for (const onnx_ValueInfoProto* input : each(proto, onnx_GraphProto_input)) {
      if (result.constants.contains(text(onnx_ValueInfoProto_name(input)))) continue;
      result.inputs.push_back(info(input, is_main));
    }
    for (const onnx_ValueInfoProto* output : each(proto, onnx_GraphProto_output)) {
      result.outputs.push_back(info(output, false));
    }
    result.nodes = nodes(each(proto, onnx_GraphProto_node));
    return result;
  }

  File& file_;
  Origin origin_;
  Device device_;
  std::int64_t opset_ = 0;
  std::string data_path_;
  FileBytes data_;
};

File parse(std::span<const std::byte> bytes, const std::string& source, Origin origin, const Device& device) {
  const std::string_view content(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  refuse_impostor(content, source);
  const upb::Arena arena;
  const onnx_ModelProto* model =
      onnx_ModelProto_parse_ex(content.data(), content.size(), nullptr, kUpb_DecodeOption_AliasString, arena.ptr());
  if (model == nullptr || each(model, onnx_ModelProto_opset_import).empty()) {
    fail(ErrorCode::invalid_file, source, " is no ONNX model, or is damaged or cut short");
  }
  File file{source};
  Reader(file, origin, device).read_model(model);
  return file;
}

}  // namespace

std::optional<Dtype> to_dtype(std::int64_t element_type) {
  constexpr std::optional<Dtype> none;
  constexpr auto dtypes = std::to_array<std::optional<Dtype>>(
      {none,    float32, uint8,  int8,   uint16, int16, int32,    int64,         none, bool_,
       float16, float64, uint32, uint64, none,   none,  bfloat16, float8_e4m3fn, none, float8_e5m2});
  return element_type >= 0 && element_type < std::ssize(dtypes) ? dtypes[element_type] : none;
}

std::string element_type_name(std::int64_t element_type) {
  if (const std::optional<Dtype> dtype = to_dtype(element_type)) return str(*dtype);
  if (element_type == onnx_TensorProto_STRING) return "strings";
  constexpr auto names =
      std::to_array({"complex64", "complex128", "bfloat16", "float8e4m3fn", "float8e4m3fnuz", "float8e5m2",
                     "float8e5m2fnuz", "uint4", "int4", "float4e2m1", "float8e8m0", "uint2", "int2"});
  const bool is_named = element_type >= onnx_TensorProto_COMPLEX64 && element_type <= onnx_TensorProto_INT2;
  return is_named ? names[element_type - onnx_TensorProto_COMPLEX64] : str("element type ", element_type);
}

File read(const std::string& path, const Device& device, bool mmap) {
  const FileBytes file(path);
  if (file.size() > INT32_MAX) fail(ErrorCode::invalid_file, path, " is no ONNX model: protobuf's files end at 2 GiB");
  return parse(file.in_memory().span(), path, {.is_file = true, .mmap = mmap}, device);
}

File read(std::span<const std::byte> bytes, const Device& device) { return parse(bytes, "the model", {}, device); }

}  // namespace tegula::onnx
