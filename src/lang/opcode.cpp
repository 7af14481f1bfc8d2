#include "lang/opcode.h"

#include <algorithm>
#include <array>

namespace tegula::ir {
namespace {

struct Entry {
  Opcode code;
  std::string_view name;
  Effects effects;
};

constexpr auto table = std::to_array<Entry>({
    {Opcode::negate, "negate"},
    {Opcode::abs, "abs"},
    {Opcode::bit_not, "bit_not"},
    {Opcode::floor, "floor"},
    {Opcode::ceil, "ceil"},
    {Opcode::round, "round"},
    {Opcode::trunc, "trunc"},
    {Opcode::sqrt, "sqrt"},
    {Opcode::rsqrt, "rsqrt"},
    {Opcode::exp, "exp"},
    {Opcode::exp2, "exp2"},
    {Opcode::fast_exp2, "fast_exp2"},
    {Opcode::expm1, "expm1"},
    {Opcode::log, "log"},
    {Opcode::log2, "log2"},
    {Opcode::log1p, "log1p"},
    {Opcode::sin, "sin"},
    {Opcode::cos, "cos"},
    {Opcode::tanh, "tanh"},
    {Opcode::erf, "erf"},
    {Opcode::is_nan, "is_nan"},
    {Opcode::add, "add"},
    {Opcode::subtract, "subtract"},
    {Opcode::multiply, "multiply"},
    {Opcode::divide, "divide"},
    {Opcode::remainder, "remainder"},
    {Opcode::power, "power"},
    {Opcode::minimum, "minimum"},
    {Opcode::maximum, "maximum"},
    {Opcode::bit_and, "bit_and"},
    {Opcode::bit_or, "bit_or"},
    {Opcode::bit_xor, "bit_xor"},
    {Opcode::shift_left, "shift_left"},
    {Opcode::shift_right, "shift_right"},
    {Opcode::equal, "equal"},
    {Opcode::not_equal, "not_equal"},
    {Opcode::less, "less"},
    {Opcode::less_equal, "less_equal"},
    {Opcode::fma, "fma"},
    {Opcode::select, "select"},
    {Opcode::cast, "cast"},
    {Opcode::bitcast, "bitcast"},
    {Opcode::constant, "constant"},
    {Opcode::parameter, "parameter"},
    {Opcode::block_id, "block_id"},
    {Opcode::grid_size, "grid_size"},
    {Opcode::assume_multiple, "assume_multiple"},
    {Opcode::iota, "iota"},
    {Opcode::broadcast, "broadcast"},
    {Opcode::reshape, "reshape"},
    {Opcode::transpose, "transpose"},
    {Opcode::slice, "slice"},
    {Opcode::concat, "concat"},
    {Opcode::gather, "gather"},
    {Opcode::reduce, "reduce"},
    {Opcode::scan, "scan"},
    {Opcode::argsort, "argsort"},
    {Opcode::scatter, "scatter"},
    {Opcode::dequantize, "dequantize"},
    {Opcode::dot, "dot"},
    {Opcode::load, "load", {.reads = true}},
    {Opcode::store, "store", {.writes = true}},
    {Opcode::atomic, "atomic", {.reads = true, .writes = true}},
    {Opcode::check, "check", {.raises = true}},
    {Opcode::for_, "for"},
    {Opcode::if_, "if"},
    {Opcode::while_, "while"},
    {Opcode::stage, "stage", {.reads = true}},
    {Opcode::unstage, "unstage", {.reads = true}},
    {Opcode::fetch, "fetch", {.reads = true, .synchronises = true}},
    {Opcode::multicast, "multicast", {.reads = true, .synchronises = true}},
    {Opcode::await, "await", {.reads = true, .synchronises = true}},
    {Opcode::release, "release", {.synchronises = true}},
    {Opcode::no_slot, "no_slot", {.reads = true}},
    {Opcode::producer, "producer", {.synchronises = true}},
    {Opcode::prologue, "prologue", {.synchronises = true}},
    {Opcode::prefetch, "prefetch", {.synchronises = true}},
    {Opcode::accumulator, "accumulator", {.synchronises = true}},
    {Opcode::start_dot, "start_dot", {.synchronises = true}},
    {Opcode::await_dots, "await_dots", {.synchronises = true}},
    {Opcode::take_turn, "take_turn", {.synchronises = true}},
    {Opcode::pass_turn, "pass_turn", {.synchronises = true}},
});

static_assert(std::ranges::is_sorted(table, {}, &Entry::code) &&
              table.size() == static_cast<std::size_t>(table.back().code) + 1);

}  // namespace

std::string_view to_string(Opcode code) { return table.at(static_cast<std::size_t>(code)).name; }

std::string_view to_string(Atomic::Kind kind) {
  return std::array{"load", "store", "exchange", "cas", "add", "min", "max", "and", "or", "xor"}.at(kind);
}

std::string_view to_string(Atomic::Order order) {
  return std::array{"relaxed", "acquire", "release", "acq_rel", "seq_cst"}.at(order);
}

Effects effects(Opcode code) { return table.at(static_cast<std::size_t>(code)).effects; }

}  // namespace tegula::ir
