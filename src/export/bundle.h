// A program in WebGPU's own terms, with nothing left for JavaScript to work out.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tegula/dtype.h"
#include "tegula/shape.h"

namespace tegula::tensor {
class TracedFunction;
}

namespace tegula::web {

struct Range {
  int buffer = 0;
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
};

/// An input or an output, whose elements are in row-major order.
struct Port {
  std::string name;
  Dtype dtype = float32;
  Shape shape;
  Range range;
};

struct Bundle {
  struct Buffer {
    std::int64_t bytes = 0;
    std::string weights;  ///< All of its bytes, or none.
  };
  struct Kernel {
    std::string name;
    std::string source;
    std::vector<bool> writable;  ///< By storage binding.
  };
  struct Launch {
    int kernel = 0;
    std::uint32_t rows = 0;
    std::uint32_t row_blocks = 0;
    double seconds = 0;  ///< As `codegen::Workload` estimates.
    std::vector<std::uint32_t> uniforms;
    std::vector<Range> bindings;
  };

  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Buffer> buffers;
  std::vector<Kernel> kernels;
  std::vector<Launch> launches;
  std::vector<std::string> checks;  ///< The message of each, by its code less 1.
  Range report;                     ///< A `codegen::CheckReport`.
};

/// `function` was traced for a browser. `inputs` are its arguments and `outputs` its results, each the whole of a
/// value. They have their bytes, and get their places here.
Bundle compile(const tensor::TracedFunction& function, std::vector<Port> inputs, std::vector<Port> outputs);

/// Replaces the export in `folder`, if there is one, and no other file.
void write(const Bundle& bundle, const std::string& folder);

}  // namespace tegula::web
