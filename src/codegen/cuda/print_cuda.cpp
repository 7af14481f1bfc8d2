// The thread IR as CUDA C++: a statement for each instruction.
#include <algorithm>
#include <array>
#include <charconv>

#include "codegen/codegen.h"
#include "codegen/cuda/half_pairs.h"
#include "codegen/cuda/ptx.h"
#include "core/bits.h"
#include "core/text.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;

constexpr std::string_view prelude = R"(typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;
struct alignas(64) TensorMap { char bytes[128]; };
extern __shared__ __align__(1024) char shared[];
)";

// The counter wraps to 0 at the last block, ready for the next launch.
constexpr std::string_view draw_ticket = R"(  static __device__ u32 next_ticket;
  if (threadIdx.x == 0) *(u32*)shared = atomicInc(&next_ticket, gridDim.x - 1);
  __syncthreads();
  const int ticket = *(u32*)shared;
  __syncthreads();
)";

std::string type_name(Dtype dtype) {
  switch (dtype) {
    case bool_: return "bool";
    case int32: return "int";
    case uint32: return "u32";
    case int64: return "i64";
    case uint64: return "u64";
    case float32: return "float";
    default: return "double";
  }
}

std::string unsigned_name(Dtype dtype) { return itemsize(dtype) == 8 ? "u64" : "u32"; }

std::string access_type(int bytes) {
  switch (bytes) {
    case 1: return "unsigned char";
    case 2: return "unsigned short";
    case 4: return "u32";
    default: return str("uint", bytes / 4);
  }
}

std::string reinterpret(const std::string& value, Dtype from, Dtype to) {
  if (to == float32) return str("__uint_as_float(", value, ')');
  if (to == float64) return str("__longlong_as_double(", value, ')');
  if (from == float32) return str('(', type_name(to), ")__float_as_uint(", value, ')');
  return from == float64 ? str('(', type_name(to), ")__double_as_longlong(", value, ')')
                         : str('(', type_name(to), ')', value);
}

std::string literal(std::uint64_t bits, Dtype dtype) {
  if (dtype == bool_) return bits != 0 ? "true" : "false";
  if (dtype == int32 && bits <= INT32_MAX) return str(bits);
  std::array<char, 16> digits{};
  const std::string_view hex(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), bits, 16).ptr);
  const std::string word = str("0x", hex, itemsize(dtype) == 8 ? "ull" : "u");
  return is_unsigned_integer(dtype) ? word : str('(', reinterpret(word, uint64, dtype), ')');
}

std::string_view infix(Opcode opcode) {
  switch (opcode) {
    case Opcode::add: return "+";
    case Opcode::subtract: return "-";
    case Opcode::multiply: return "*";
    case Opcode::divide: return "/";
    case Opcode::bit_and: return "&";
    case Opcode::bit_or: return "|";
    case Opcode::bit_xor: return "^";
    case Opcode::equal: return "==";
    case Opcode::not_equal: return "!=";
    case Opcode::less: return "<";
    case Opcode::less_equal: return "<=";
    default: return {};
  }
}

std::string_view maths_function(Opcode opcode) {
  switch (opcode) {
    case Opcode::abs: return "fabs";
    case Opcode::round: return "rint";
    case Opcode::fast_exp2: return "exp2";
    case Opcode::remainder: return "fmod";
    case Opcode::power: return "pow";
    default: return ir::to_string(opcode);
  }
}

std::string float_expression(Opcode opcode, Dtype dtype, const std::vector<std::string>& x) {
  if (!infix(opcode).empty()) return str(x[0], ' ', infix(opcode), ' ', x[1]);
  switch (opcode) {
    case Opcode::negate: return str('-', x[0]);
    case Opcode::is_nan: return str(x[0], " != ", x[0]);
    case Opcode::minimum:
    case Opcode::maximum:
      return str(x[0], opcode == Opcode::minimum ? " < " : " > ", x[1], " || ", x[0], " != ", x[0], " ? ", x[0], " : ",
                 x[1]);
    default: return str(maths_function(opcode), dtype == float32 ? "f(" : "(", join(x, ", "), ')');
  }
}

// C++ leaves overflow, division by zero and long shifts undefined; the IR does not. Guards on constants fold away.
std::string integer_expression(Opcode opcode, Dtype dtype, const std::vector<std::string>& x) {
  const auto raw = [&](std::size_t i) { return str('(', unsigned_name(dtype), ')', x[i]); };
  const bool has_sign = is_signed_integer(dtype);
  const int width = 8 * itemsize(dtype);
  switch (opcode) {
    case Opcode::negate: return str("0 - ", raw(0));
    case Opcode::abs: return has_sign ? str(x[0], " < 0 ? 0 - ", raw(0), " : ", raw(0)) : x[0];
    case Opcode::bit_not: return str(dtype == bool_ ? '!' : '~', x[0]);
    case Opcode::add:
    case Opcode::subtract:
    case Opcode::multiply: return str(raw(0), ' ', infix(opcode), ' ', raw(1));
    case Opcode::divide:
      return str(x[1], " == 0 ? 0 : ", has_sign ? str(x[1], " == -1 ? 0 - ", raw(0), " : ") : "", x[0], " / ", x[1]);
    case Opcode::remainder:
      return str(x[1], " == 0", has_sign ? str(" || ", x[1], " == -1") : "", " ? 0 : ", x[0], " % ", x[1]);
    case Opcode::minimum: return str("min(", x[0], ", ", x[1], ')');
    case Opcode::maximum: return str("max(", x[0], ", ", x[1], ')');
    case Opcode::shift_left: return str(raw(1), " < ", width, " ? ", raw(0), " << ", raw(1), " : 0");
    case Opcode::shift_right:
      return str(raw(1), " < ", width, " ? ", x[0], " >> ", raw(1), " : ",
                 has_sign ? str(x[0], " >> ", width - 1) : "0");
    default: return str(x[0], ' ', infix(opcode), ' ', x[1]);
  }
}

std::string cast_expression(const std::string& value, Dtype from, Dtype to) {
  if (!is_floating(from) || !is_integer(to)) return str('(', type_name(to), ')', value);
  // These saturate, but only some of them take NaN to 0.
  const std::string target = str(is_signed_integer(to) ? "" : "u", itemsize(to) == 8 ? "ll" : "int");
  return str(value, " != ", value, " ? 0 : __", type_name(from), '2', target, "_rz(", value, ')');
}

class Printer {
 public:
  explicit Printer(const Program& program)
      : program_(program), names_(program.dtypes.size()), pairs_(program, names_) {}

  std::string run() {
    // A load through a restricted pointer could be moved before the wait for the launch that writes it.
    const std::string_view read_only = program_.starts_early ? "const char*" : "const char* __restrict__";
    std::vector<std::string> parameters;
    parameters.reserve(program_.tensor_maps.size());
    for (std::size_t i = 0; i < program_.tensor_maps.size(); ++i)
      parameters.push_back(str("const __grid_constant__ TensorMap map", i));
    for (std::size_t i = 0; i < program_.buffers.size(); ++i) {
      parameters.push_back(str(program_.buffers[i].writable ? "char*" : read_only, " buffer", i));
    }
    for (std::size_t i = 0; i < program_.scalars.size(); ++i)
      parameters.push_back(str(unsigned_name(program_.scalars[i]), " scalar", i));
    parameters.emplace_back("int grid0, int grid1, int grid2");
    if (!program_.checks.empty()) parameters.emplace_back("u32* report, u32 first_check");
    // `setmaxnreg` counts on a block having the multiprocessor's registers to itself.
    text_ = str("\nextern \"C\" __global__ void __launch_bounds__(", program_.threads,
                program_.threads > program_.consumers ? ", 1" : "", ")",
                program_.cluster > 1 ? str(" __cluster_dims__(", program_.cluster, ")") : "", " kernel(\n    ",
                join(parameters, ",\n    "), ") {\n");
    print(program_.body);
    return str(prelude, has_pairs_ ? HalfPairs::functions : "", text_, "}\n");
  }

 private:
  template <class... Pieces>
  void line(const Pieces&... pieces) {
    text_.append(2 * depth_, ' ').append(str(pieces...)).push_back('\n');
  }

  // Every block waits, even one that reads nothing, so that launches end in order.
  void await_last_launch() {
    for (std::size_t i = 0; i < program_.tensor_maps.size(); ++i) {
      line(R"(if (threadIdx.x == 0) asm volatile("prefetch.tensormap [%0];" :: "l"(&map)", i, "));");
    }
    line(R"(asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");)");
  }

  std::string declare(Reg reg) { return str(type_name(program_.dtype(reg)), ' ', names_[reg.id] = str('r', reg.id)); }

  void print(const Block& block) {
    ++depth_;
    for (const Instruction& instruction : block) print(instruction);
    --depth_;
  }

  void print(const Instruction& it) {
    std::vector<std::string> x;
    x.reserve(it.arguments.size());
    for (const Reg argument : it.arguments) x.push_back(names_[argument.id]);
    if (const std::optional<std::string> pair = it.kind == Kind::pack ? pairs_.expression(it) : std::nullopt) {
      has_pairs_ = true;
      return line("const ", declare(it.results[0]), " = ", *pair, ';');
    }
    if (const std::optional<Ptx> ptx = to_ptx(it, program_)) return print_asm(it, *ptx);
    switch (it.kind) {
      case Kind::constant: names_[it.results[0].id] = literal(it.immediate, program_.dtype(it.results[0])); break;
      case Kind::variable: line(declare(it.results[0]), x.empty() ? "" : " = " + x[0], ';'); break;
      case Kind::assign: line(x[0], " = ", x[1], ';'); break;
      case Kind::load_global:
      case Kind::store_global:
        print_access(it, x, 2,
                     str("buffer", it.space, " + (i64)", x[0], " * ", itemsize(it.format), " + ",
                         it.immediate * itemsize(it.format)));
        break;
      case Kind::load_shared:
      case Kind::store_shared: print_access(it, x, 1, str("shared + ", x[0], " + ", it.immediate)); break;
      case Kind::barrier:
        line(program_.consumers == program_.threads
                 ? "__syncthreads();"
                 : str(R"(asm volatile("bar.sync 1, )", program_.consumers, R"(;" ::: "memory");)"));
        break;
      case Kind::await_turn:
        if (program_.starts_early) await_last_launch();
        if (program_.ticketed) text_ += draw_ticket;
        break;
      case Kind::raise:
        line("if (atomicCAS(report, 0, first_check + ", it.immediate, ") == 0) {");
        for (std::size_t i = 0; i < x.size(); ++i) line("  report[", i + 1, "] = ", x[i], ';');
        line('}');
        break;
      case Kind::if_:
      case Kind::loop:
        // Tiles unroll a loop's body already.
        if (it.kind == Kind::loop) line("#pragma unroll 1");
        for (std::size_t i = 0; i < it.blocks.size(); ++i) {
          line(i > 0 ? "} else {" : x.empty() ? "while (true) {" : str("if (", x[0], ") {"));
          print(it.blocks[i]);
        }
        line('}');
        break;
      case Kind::break_unless: line("if (!", x[0], ") break;"); break;
      default: line("const ", declare(it.results[0]), " = ", expression(it, x), ';');
    }
  }

  std::string expression(const Instruction& it, const std::vector<std::string>& x) const {
    const Dtype to = program_.dtype(it.results[0]);
    const Dtype from = x.empty() ? to : program_.dtype(it.arguments.back());
    switch (it.kind) {
      case Kind::parameter: return str("scalar", it.immediate);
      case Kind::thread_index: return "threadIdx.x";
      case Kind::block_index: return program_.ticketed ? "ticket" : "blockIdx.x";
      case Kind::launched_blocks: return "gridDim.x";
      case Kind::grid_size: return str("grid", it.immediate);
      case Kind::unpack: return str("__uint_as_float(", x[0], it.immediate == 0 ? " << 16)" : " & 0xffff0000u)");
      case Kind::join: return reinterpret(str("((u64)", x[1], " << 32 | ", x[0], ')'), uint64, to);
      case Kind::split: return str(reinterpret(x[0], from, uint64), " >> ", 32 * it.immediate);
      case Kind::shuffle: return str("__shfl_xor_sync(~0u, ", x[0], ", ", it.immediate, ')');
      case Kind::atomic_shared:
        return str(it.atomic == ir::Atomic::cas ? "atomicCAS((" : "atomicAdd((", type_name(to), "*)(shared + ", x[0],
                   " + ", it.immediate, "), ", it.atomic == ir::Atomic::cas ? x[2] + ", " : "", x[1], ')');
      case Kind::buffer_address: return str("(u64)buffer", it.immediate);
      case Kind::tensor_map_address: return str("(u64)&map", it.immediate);
      case Kind::shared_address: return "(int)__cvta_generic_to_shared(shared)";
      case Kind::compute: break;
      default: return x[0];
    }
    if (it.opcode == Opcode::select) return str(x[0], " ? ", x[1], " : ", x[2]);
    if (it.opcode == Opcode::cast) return cast_expression(x[0], from, to);
    if (it.opcode == Opcode::bitcast) return reinterpret(x[0], from, to);
    return is_floating(from) ? float_expression(it.opcode, from, x) : integer_expression(it.opcode, from, x);
  }

  void print_asm(const Instruction& it, const Ptx& ptx) {
    const auto operand = [&](std::string_view use, Reg reg) {
      const Dtype dtype = program_.dtype(reg);
      return str('"', use, dtype == float32 ? 'f' : itemsize(dtype) == 8 ? 'l' : 'r', "\"(", names_[reg.id], ')');
    };
    std::vector<std::string> outputs;
    std::vector<std::string> inputs;
    for (const Reg result : it.results) {
      line(declare(result), ';');
      outputs.push_back(operand("=", result));
    }
    for (std::size_t i = 0; i < it.arguments.size(); ++i) {
      const bool updated = i < ptx.updated;
      (updated ? outputs : inputs).push_back(operand(updated ? "+" : "", it.arguments[i]));
    }
    line(ptx.has_effects ? "asm volatile(\"" : "asm(\"", ptx.text, "\" : ", join(outputs, ", "), " : ",
         join(inputs, ", "), ptx.has_effects ? " : \"memory\");" : ");");
  }

  /// The arguments from `first_word` on are stored. Of two before them, the second is a guard.
  void print_access(const Instruction& it, const std::vector<std::string>& x, std::size_t first_word,
                    const std::string& address) {
    const std::string type = access_type(it.bytes);
    const std::string guard = first_word == 2 && x[1] != "true" ? str("if (", x[1], ") ") : "";
    if (it.results.empty()) {
      const std::string words = join(std::span(x).subspan(first_word), ", ");
      return line(guard, "*(", type, "*)(", address, ") = ", it.bytes > 4 ? str("make_", type, '(', words, ')') : words,
                  ';');
    }
    const std::string name = str('m', it.results[0].id);
    line(it.bytes > 4 ? type : "u32", ' ', name, " = {};");
    line(guard, name, " = *(const ", type, "*)(", address, ");");
    for (std::size_t i = 0; i < it.results.size(); ++i)
      names_[it.results[i].id] = it.bytes > 4 ? str(name, '.', "xyzw"[i]) : name;
  }

  const Program& program_;
  std::vector<std::string> names_;
  HalfPairs pairs_;
  bool has_pairs_ = false;
  std::string text_;
  std::size_t depth_ = 0;
};

}  // namespace

std::string print_cuda(const Program& program) { return Printer(program).run(); }

}  // namespace tegula::codegen
