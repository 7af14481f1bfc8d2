// Traces a function for a browser.
#include "codegen/wgsl/wgsl.h"
#include "core/bits.h"
#include "core/utf8.h"
#include "export/bundle.h"
#include "tegula/ops/elementwise.h"
#include "tegula/web.h"
#include "tensor/apply.h"
#include "tensor/promotion.h"
#include "tensor/traced_function.h"
#include "tensor/tracing.h"

namespace tegula {
namespace {

using Named = std::map<std::string, Tensor>;

/// JavaScript has no arrays of narrow floats to count on.
Tensor as_in_javascript(const Tensor& x) { return is_narrow_float(x.dtype()) ? astype(x, float32) : x; }

web::Port describe(const char* role, const std::string& name, const Tensor& x) {
  require(utf8::valid_prefix(name) == name.size(), "export_web: the name of the ", role, " '", name, "' is not UTF-8");
  const Dtype dtype = is_narrow_float(x.dtype()) ? float32 : x.dtype();
  const std::int64_t bytes = x.size() * itemsize(dtype);
  const auto refuse = [&](const auto&... reason) {
    fail(ErrorCode::unsupported, "export_web: the ", role, " '", name, "' is ", x.dtype(), x.shape(), reason...);
  };
  if (dtype == float64) refuse(", and browsers have no float64");
  if (const std::int64_t most = codegen::browser_target().max_buffer_bytes; bytes > most) {
    refuse(", more than the ", most >> 20, " MiB of a browser's buffer");
  }
  return {name, dtype, x.shape(), {.bytes = bytes}};
}

/// Arguments that are laid out as JavaScript will pass them. They are never computed.
tensor::Arguments to_arguments(const std::map<std::string, TensorLike>& inputs) {
  std::vector<Tensor> tensors;
  for (const auto& [name, input] : inputs) {
    if (input.tensor() != nullptr) tensors.push_back(*input.tensor());
  }
  const std::optional<Device> common = tensor::common_device("export_web", tensors);
  tensor::Arguments arguments;
  arguments.reserve(inputs.size());
  for (const auto& [name, input] : inputs) {
    TensorLike& value = arguments.emplace_back(input).value;
    if (const Tensor* x = input.tensor()) value = tensor::copy(as_in_javascript(*x), common ? *common : device());
  }
  return arguments;
}

}  // namespace

void export_web(const std::string& folder, const std::function<Named(const Named&)>& function,
                const std::map<std::string, TensorLike>& inputs) {
  require(!folder.empty(), "export_web: the folder has no name");
  std::vector<web::Port> input_ports;
  std::vector<web::Port> output_ports;
  const auto body = [&](const std::vector<Tensor>& stand_ins) {
    const tensor::ExportScope scope(codegen::browser_target());
    Named named;
    for (auto stand_in = stand_ins.begin(); const auto& [name, input] : inputs) {
      const Tensor& x = *stand_in++;
      const bool narrows = input.tensor() != nullptr && is_narrow_float(input.tensor()->dtype());
      named[name] = narrows ? astype(x, input.tensor()->dtype()) : x;
      // Under `jit` the host passes a number in each dtype that it meets. JavaScript passes one, for kernels to
      // convert.
      if (input.scalar() != nullptr) named[name] = tensor::weak_if(true, tensor::copy(x));
      input_ports.push_back(describe("input", name, named[name]));
    }
    JitCache::Results results;
    for (const auto& [name, x] : function(named)) {
      output_ports.push_back(describe("output", name, x));
      results.tensors.push_back(tensor::whole(as_in_javascript(x)));
    }
    require(!results.tensors.empty(), "export_web: the function gives no tensor");
    return results;
  };
  const tensor::TracedFunction traced(to_arguments(inputs), body);
  web::write(web::compile(traced, std::move(input_ports), std::move(output_ports)), folder);
}

Named detail::name_tensors(const std::vector<Tensor>& tensors, std::vector<std::string>& names,
                           const std::string& role) {
  if (names.empty()) {
    for (std::size_t i = 0; i < tensors.size(); ++i) names.push_back(tensors.size() == 1 ? role : str(role, '.', i));
  }
  require(names.size() == tensors.size(), "export_web: there are ", names.size(), " names for ", tensors.size(), ' ',
          role, 's');
  Named named;
  for (std::size_t i = 0; i < names.size(); ++i) {
    require(named.emplace(names[i], tensors[i]).second, "export_web: two ", role, "s are named '", names[i], '\'');
  }
  return named;
}

}  // namespace tegula
