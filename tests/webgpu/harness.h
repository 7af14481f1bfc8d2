// Thread programs written by hand, and a WebGPU device to run them on.
#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <functional>
#include <vector>

#include "core/bits.h"
#include "device/webgpu/device.h"

namespace tegula::test {

using backend::Binding;
using codegen::Kind;
using codegen::Reg;
using ir::Opcode;

class Builder {
 public:
  /// Buffer 0 is written, and the others are read.
  Builder(int threads, int buffers) {
    program.threads = threads;
    program.buffers.resize(buffers);
    program.buffers[0].writable = true;
  }

  std::vector<Reg> emit(codegen::Instruction instruction, const std::vector<Dtype>& results = {}) {
    for (const Dtype dtype : results) {
      instruction.results.push_back({static_cast<int>(program.dtypes.size())});
      program.dtypes.push_back(dtype);
    }
    return program.body.emplace_back(std::move(instruction)).results;
  }
  Reg value(Kind kind, Dtype dtype, std::vector<Reg> arguments = {}, std::int64_t immediate = 0,
            Dtype format = float32) {
    return emit({.kind = kind, .arguments = std::move(arguments), .immediate = immediate, .format = format},
                {dtype})[0];
  }
  Reg constant(Scalar number, Dtype dtype = int32) {
    return value(Kind::constant, dtype, {}, static_cast<std::int64_t>(to_bits(number, dtype)));
  }
  Reg compute(Opcode code, Dtype dtype, std::vector<Reg> arguments) {
    return emit({.kind = Kind::compute, .arguments = std::move(arguments), .opcode = code}, {dtype})[0];
  }
  Reg scalar(Dtype dtype) {
    program.scalars.push_back(dtype);
    const Reg bits =
        value(Kind::parameter, itemsize(dtype) == 8 ? uint64 : uint32, {}, std::ssize(program.scalars) - 1);
    return compute(Opcode::bitcast, dtype, {bits});
  }
  /// The number of this thread in the whole grid.
  Reg position() {
    const Reg first = compute(Opcode::multiply, int32, {value(Kind::block_index, int32), constant(program.threads)});
    return compute(Opcode::add, int32, {first, value(Kind::thread_index, int32)});
  }

  /// Offsets count elements of `format`.
  std::vector<Reg> load(int buffer, Reg offset, Dtype format, int bytes) {
    return emit(access(Kind::load_global, buffer, offset, format, bytes), std::vector(std::max(bytes / 4, 1), uint32));
  }
  void store(Reg offset, Dtype format, int bytes, const std::vector<Reg>& words) {
    codegen::Instruction instruction = access(Kind::store_global, 0, offset, format, bytes);
    instruction.arguments.insert(instruction.arguments.end(), words.begin(), words.end());
    emit(std::move(instruction));
  }

  codegen::Program program;

 private:
  codegen::Instruction access(Kind kind, int buffer, Reg offset, Dtype format, int bytes) {
    return {
        .kind = kind, .arguments = {offset, constant(true, bool_)}, .format = format, .bytes = bytes, .space = buffer};
  }
};

/// The parameter is `DeviceOptions::baseline`.
class WebGpuTest : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (backend::webgpu::adapters().empty()) GTEST_SKIP() << "no WebGPU adapter";
  }

  static backend::webgpu::WebGpuDevice& device() {
    static auto* const devices = new std::array<std::shared_ptr<backend::webgpu::WebGpuDevice>, 2>;
    auto& slot = (*devices)[GetParam() ? 1 : 0];
    if (!slot) slot = std::make_shared<backend::webgpu::WebGpuDevice>(0, DeviceOptions{.baseline = GetParam()});
    return *slot;
  }
  static const Target& target() { return device().identity().target; }

  template <class T>
  static Binding upload(const std::vector<T>& values) {
    const auto bytes = std::as_bytes(std::span(values));
    Binding binding{.buffer = device().allocate(std::ssize(bytes)), .end = std::ssize(bytes)};
    device().upload(*binding.buffer, 0, bytes);
    return binding;
  }
  template <class T>
  static std::vector<T> download(const Binding& binding) {
    std::vector<T> values((binding.end - binding.begin) / sizeof(T));
    device().download(*binding.buffer, binding.begin, std::as_writable_bytes(std::span(values)));
    return values;
  }
  static void run(const Builder& builder, Grid grid, std::vector<Binding> buffers,
                  std::vector<std::uint64_t> scalars = {}) {
    device().run(
        std::array{backend::Launch{device().compile(builder.program), grid, std::move(buffers), std::move(scalars)}});
  }
};

inline std::string limits_name(const testing::TestParamInfo<bool>& info) { return info.param ? "baseline" : "full"; }

}  // namespace tegula::test
