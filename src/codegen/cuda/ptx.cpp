#include "codegen/cuda/ptx.h"

#include <array>

#include "core/bits.h"
#include "core/text.h"

namespace tegula::codegen {
namespace {

using ir::Atomic;
using ir::Opcode;

/// "{%first, ...}": `count` operands, as a vector.
std::string operand_list(std::size_t first, std::size_t count) {
  std::vector<std::string> names;
  names.reserve(count);
  for (std::size_t i = 0; i < count; ++i) names.push_back(str('%', first + i));
  return str('{', join(names, ", "), '}');
}

const char* type_name(Dtype dtype) { return dtype == float16 ? "f16" : dtype == bfloat16 ? "bf16" : "f32"; }

/// The end of the name of an instruction that adds `count` neighbours, as in ".add.v4.f32".
std::string addition(Dtype dtype, int count) {
  const int width = 8 * itemsize(dtype);
  const int words = is_half(dtype) ? count / 2 : count;
  const std::string vector = words > 1 ? str(".v", words) : "";
  if (is_half(dtype)) return str(".add.noftz", vector, dtype == float16 ? ".f16" : ".bf16", count > 1 ? "x2" : "");
  return str(".add", vector, is_floating(dtype) ? ".f" : ".u", width);
}

std::string atomic_operation(Atomic::Kind kind, Dtype dtype, int count) {
  const int width = 8 * itemsize(dtype);
  switch (kind) {
    case Atomic::load:
    case Atomic::store: return str(".b", width);
    case Atomic::exchange: return str(".exch.b", width);
    case Atomic::add: return addition(dtype, count);
    case Atomic::min:
    case Atomic::max: return str('.', to_string(kind), is_signed_integer(dtype) ? ".s" : ".u", width);
    default: return str('.', to_string(kind), ".b", width);
  }
}

/// The start of an instruction, with the fence that its order takes.
std::string atomic_verb(Atomic atomic, bool gives) {
  constexpr std::array orders{"relaxed", "acquire", "release", "acq_rel"};
  const char* verb = atomic.kind == Atomic::load ? "ld" : atomic.kind == Atomic::store ? "st" : gives ? "atom" : "red";
  return str(atomic.order == Atomic::seq_cst ? "fence.sc.gpu; " : "", verb, '.',
             orders[(atomic.acquires() ? 1 : 0) + (atomic.releases() ? 2 : 0)], ".gpu.global");
}

/// `atom.cas.b16` would repeat until the other half of the word holds still, even once its own half is seen to differ.
std::string swap_half(Atomic atomic) {
  return str(
      "{ .reg .b64 at; .reg .b32 shift, word, guess, next, old; .reg .pred again; and.b64 at, %1, -4; "
      "cvt.u32.u64 shift, %1; and.b32 shift, shift, 2; shl.b32 shift, shift, 3; "
      "ld.relaxed.gpu.global.b32 word, [at]; "
      "swap: bfi.b32 guess, %2, word, shift, 16; bfi.b32 next, %3, word, shift, 16; ",
      atomic_verb(atomic, true),
      ".cas.b32 word, [at], guess, next; bfe.u32 old, word, shift, 16; "
      "setp.ne.u32 again, word, guess; setp.eq.and.u32 again, old, %2, again; @again bra swap; mov.b32 %0, old; }");
}

std::string atomic_at(const Instruction& it) {
  const Atomic atomic{it.atomic, it.order};
  const Dtype dtype = it.format;
  const int count = it.bytes / itemsize(dtype);
  const std::size_t results = it.results.size();
  const std::size_t words = it.arguments.size() - 1;
  // A lone half travels in 32 bits, and the instruction wants 16.
  const bool narrow = it.bytes == 2;
  if (narrow && atomic.kind == Atomic::cas) return swap_half(atomic);
  const auto group = [](std::size_t first, std::size_t size) {
    return size > 1 ? operand_list(first, size) : str('%', first);
  };
  std::vector<std::string> operands;
  if (results > 0) operands.push_back(narrow ? "old" : group(0, results));
  operands.push_back(str("[%", results, ']'));
  if (words > 0)
    operands.push_back(atomic.kind == Atomic::cas ? "%2, %3" : narrow ? "half" : group(results + 1, words));
  std::string text = str(atomic_verb(atomic, results > 0), atomic_operation(atomic.kind, dtype, count), ' ',
                         join(operands, ", "), ';');
  if (!narrow) return text;
  return str("{ .reg .b16 old, half; ", words > 0 ? str("cvt.u16.u32 half, %", results + 1, "; ") : "", text,
             results > 0 ? " cvt.u32.u16 %0, old; }" : " }");
}

/// A TMA copy, whose tensor map is argument `map` and is followed by the coordinates.
std::string tensor_copy(const Instruction& it, std::size_t map) {
  const std::size_t rank = it.arguments.size() - map - 1;
  const std::string verb = str("cp.async.bulk.tensor.", rank, 'd');
  const std::string tensor = str("[%", map, ", ", operand_list(map + 1, rank), ']');
  if (it.kind == Kind::bulk_store) return str(verb, ".global.shared::cta.bulk_group ", tensor, ", [%0];");
  const std::string load = verb + ".shared::cluster.global.mbarrier::complete_tx::bytes";
  if (it.kind == Kind::bulk_load) return str(load, " [%0], ", tensor, ", [%1];");
  return str("{ .reg .b16 all; mov.b16 all, ", (1 << it.immediate) - 1, "; ", load, ".multicast::cluster [%0], ",
             tensor, ", [%1], all; }");
}

const char* operand_name(Dtype dtype) {
  switch (dtype) {
    case int8: return "s8";
    case uint8: return "u8";
    case float8_e4m3fn: return "e4m3";
    case float8_e5m2: return "e5m2";
    case float32: return "tf32";
    default: return type_name(dtype);
  }
}

Ptx matrix_product(const Instruction& it) {
  const MatrixProduct& product = it.matrix;
  const MatrixInstruction& mma = *product.instruction;
  const std::string shape = str('m', mma.m, 'n', mma.n, 'k', mma.k);
  const char* accumulator = is_floating(mma.accumulator) ? "f32" : "s32";
  const std::string types = str(accumulator, '.', operand_name(mma.left), '.', operand_name(mma.right));
  const std::size_t c = mma.c.element_count();
  const std::size_t a = product.a_is_shared ? 1 : mma.a.element_count() * itemsize(mma.left) / 4;
  if (it.kind == Kind::mma) {
    return {
        str("mma.sync.aligned.", shape, ".row.col.", types, '.', accumulator, ' ', operand_list(0, c), ", ",
            operand_list(c, a), ", ", operand_list(c + a, it.arguments.size() - c - a), ", ", operand_list(0, c), ';'),
        c};
  }
  std::string text =
      str("wgmma.mma_async.sync.aligned.", shape, '.', types, ' ', operand_list(0, c), ", ",
          product.a_is_shared ? str('%', c) : operand_list(c, a), ", %", c + a, ", ", product.accumulates);
  if (is_floating(mma.left)) text += ", 1, 1";  // The operands' signs.
  if (!mma.needs_k_contiguous) {
    text += str(product.a_is_shared ? str(", ", product.a_transposed) : "", ", ", product.b_transposed);
  }
  return {text + ';', c};
}

/// The text of an instruction whose result follows from its arguments, or none.
std::string pure_text(const Instruction& it, const Program& program) {
  if (it.kind == Kind::pack) return str("cvt.rn.", type_name(it.format), "x2.f32 %0, %2, %1;");
  if (it.kind == Kind::unpack && it.format == float16) {
    return str("{ .reg .b16 h0, h1; mov.b32 {h0, h1}, %1; cvt.f32.f16 %0, h", it.immediate, "; }");
  }
  const char* float8_pair = it.format == float8_e4m3fn ? "e4m3x2" : "e5m2x2";
  if (it.kind == Kind::narrow_to_float8) {
    return str("{ .reg .b16 h; cvt.rn.satfinite.", float8_pair, ".f32 h, 0f00000000, %1; cvt.u32.u16 %0, h; }");
  }
  if (it.kind == Kind::widen_float8) {
    return str("{ .reg .b16 h0, h1; mov.b32 {h0, h1}, %1; cvt.rn.f16x2.", float8_pair, " %0, h", it.immediate, "; }");
  }
  if (it.kind != Kind::compute || program.dtype(it.results[0]) != float32) return {};
  switch (it.opcode) {
    case Opcode::fast_exp2: return "ex2.approx.ftz.f32 %0, %1;";
    case Opcode::minimum: return "min.NaN.f32 %0, %1, %2;";
    case Opcode::maximum: return "max.NaN.f32 %0, %1, %2;";
    default: return {};
  }
}

/// The text of one that has effects and updates no variable, or none.
std::string effect_text(const Instruction& it) {
  const std::int64_t n = it.immediate;
  switch (it.kind) {
    case Kind::atomic_at: return atomic_at(it);
    case Kind::prefetch: return "prefetch.global.L2 [%0];";
    case Kind::sleep: return "nanosleep.u32 %0;";

    case Kind::first_lane: return "shfl.sync.idx.b32 %0, %1, 0, 31, -1;";
    case Kind::subgroup_barrier: return "bar.warp.sync -1;";
    case Kind::barrier_of_all: return "bar.sync 0;";
    case Kind::named_barrier: return str("bar.sync %0, ", n, ';');
    case Kind::named_arrive: return str("bar.arrive %0, ", n, ';');
    case Kind::release_registers: return str("setmaxnreg.dec.sync.aligned.u32 ", n, ';');
    case Kind::claim_registers: return str("setmaxnreg.inc.sync.aligned.u32 ", n, ';');

    case Kind::mbarrier_init: return str("mbarrier.init.shared::cta.b64 [%0], ", n, ';');
    case Kind::mbarrier_arrive:
      return "{ .reg .pred held; setp.ne.s32 held, %0, 0; @held mbarrier.arrive.shared::cta.b64 _, [%0]; }";
    case Kind::mbarrier_expect: return str("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], ", n, ';');
    case Kind::mbarrier_wait:
      return "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }";

    case Kind::copy_async:
      return str("cp.async.", it.bytes == 16 ? "cg" : "ca", ".shared.global [%0], [%1], ", it.bytes, ", %2;");
    case Kind::copy_commit: return "cp.async.commit_group;";
    case Kind::copy_wait: return str("cp.async.wait_group ", n, ';');
    case Kind::copy_wait_all: return "cp.async.wait_all;";
    case Kind::copy_arrive: return "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];";

    case Kind::bulk_load: return tensor_copy(it, 2);
    case Kind::bulk_store: return tensor_copy(it, 1);
    case Kind::bulk_add:
      return str("cp.reduce.async.bulk.global.shared::cta.bulk_group", addition(it.format, 1), " [%0], [%1], %2;");
    case Kind::bulk_commit: return "cp.async.bulk.commit_group;";
    case Kind::bulk_wait: return str("cp.async.bulk.wait_group.read ", n, ';');
    case Kind::async_fence: return "fence.proxy.async.shared::cta;";

    case Kind::cluster_barrier:
      return "fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait; bar.sync 0;";
    case Kind::cluster_arrive:
      return "{ .reg .pred held; .reg .b32 there; setp.ne.s32 held, %0, 0; @held mapa.shared::cluster.u32 there, %0, "
             "%1; @held mbarrier.arrive.shared::cluster.b64 _, [there]; }";
    case Kind::bulk_multicast: return tensor_copy(it, 2);

    case Kind::load_matrices:
      return str("ldmatrix.sync.aligned.m8n8.x4", n == 1 ? ".trans" : "", ".shared.b16 {%0, %1, %2, %3}, [%4];");
    case Kind::mma_fence: return "wgmma.fence.sync.aligned;";
    case Kind::mma_commit: return "wgmma.commit_group.sync.aligned;";
    case Kind::mma_wait: return str("wgmma.wait_group.sync.aligned ", n, ';');
    default: return {};
  }
}

}  // namespace

std::optional<Ptx> to_ptx(const Instruction& instruction, const Program& program) {
  if (instruction.kind == Kind::mma || instruction.kind == Kind::mma_async) return matrix_product(instruction);
  if (instruction.kind == Kind::pin) return Ptx{.updated = instruction.arguments.size()};
  if (std::string text = effect_text(instruction); !text.empty()) return Ptx{std::move(text)};
  if (std::string text = pure_text(instruction, program); !text.empty()) {
    return Ptx{.text = std::move(text), .has_effects = false};
  }
  return std::nullopt;
}

}  // namespace tegula::codegen
