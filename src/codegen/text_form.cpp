// The thread IR's text form.
#include <algorithm>
#include <utility>

#include "codegen/codegen.h"
#include "core/bits.h"
#include "core/number.h"
#include "core/text.h"

namespace tegula::codegen {
namespace {

using Name = std::pair<Kind, std::string_view>;

constexpr auto names = std::to_array<Name>({
    {Kind::constant, "constant"},
    {Kind::compute, "compute"},
    {Kind::parameter, "parameter"},
    {Kind::thread_index, "thread_index"},
    {Kind::block_index, "block_index"},
    {Kind::launched_blocks, "launched_blocks"},
    {Kind::grid_size, "grid_size"},
    {Kind::pack, "pack"},
    {Kind::unpack, "unpack"},
    {Kind::narrow_to_float8, "narrow_to_float8"},
    {Kind::widen_float8, "widen_float8"},
    {Kind::join, "join"},
    {Kind::split, "split"},
    {Kind::fence, "fence"},
    {Kind::variable, "variable"},
    {Kind::read, "read"},
    {Kind::assign, "assign"},
    {Kind::load_global, "load_global"},
    {Kind::store_global, "store_global"},
    {Kind::atomic, "atomic"},
    {Kind::load_shared, "load_shared"},
    {Kind::store_shared, "store_shared"},
    {Kind::atomic_shared, "atomic_shared"},
    {Kind::shuffle, "shuffle"},
    {Kind::uniform, "uniform"},
    {Kind::barrier, "barrier"},
    {Kind::raise, "raise"},
    {Kind::if_, "if"},
    {Kind::loop, "loop"},
    {Kind::break_unless, "break_unless"},
    {Kind::await_turn, "await_turn"},
    {Kind::buffer_address, "buffer_address"},
    {Kind::tensor_map_address, "tensor_map_address"},
    {Kind::shared_address, "shared_address"},
    {Kind::atomic_at, "atomic_at"},
    {Kind::prefetch, "prefetch"},
    {Kind::sleep, "sleep"},
    {Kind::first_lane, "first_lane"},
    {Kind::subgroup_barrier, "subgroup_barrier"},
    {Kind::barrier_of_all, "barrier_of_all"},
    {Kind::named_barrier, "named_barrier"},
    {Kind::named_arrive, "named_arrive"},
    {Kind::release_registers, "release_registers"},
    {Kind::claim_registers, "claim_registers"},
    {Kind::mbarrier_init, "mbarrier_init"},
    {Kind::mbarrier_arrive, "mbarrier_arrive"},
    {Kind::mbarrier_expect, "mbarrier_expect"},
    {Kind::mbarrier_wait, "mbarrier_wait"},
    {Kind::copy_async, "copy_async"},
    {Kind::copy_commit, "copy_commit"},
    {Kind::copy_wait, "copy_wait"},
    {Kind::copy_wait_all, "copy_wait_all"},
    {Kind::copy_arrive, "copy_arrive"},
    {Kind::bulk_load, "bulk_load"},
    {Kind::bulk_store, "bulk_store"},
    {Kind::bulk_add, "bulk_add"},
    {Kind::bulk_commit, "bulk_commit"},
    {Kind::bulk_wait, "bulk_wait"},
    {Kind::async_fence, "async_fence"},
    {Kind::cluster_barrier, "cluster_barrier"},
    {Kind::cluster_arrive, "cluster_arrive"},
    {Kind::bulk_multicast, "bulk_multicast"},
    {Kind::load_matrices, "load_matrices"},
    {Kind::load_fragment, "load_fragment"},
    {Kind::mma, "mma"},
    {Kind::mma_async, "mma_async"},
    {Kind::mma_fence, "mma_fence"},
    {Kind::mma_commit, "mma_commit"},
    {Kind::mma_wait, "mma_wait"},
    {Kind::pin, "pin"},
});

static_assert(std::ranges::is_sorted(names, {}, &Name::first) &&
              names.size() == static_cast<std::size_t>(names.back().first) + 1);

/// The fields that the instruction's kind gives a meaning to, apart from its arguments.
std::vector<std::string> details(const Instruction& it) {
  std::vector<std::string> fields;
  const bool global = it.kind == Kind::load_global || it.kind == Kind::store_global || it.kind == Kind::atomic;
  const bool atomic = it.kind == Kind::atomic || it.kind == Kind::atomic_shared || it.kind == Kind::atomic_at;
  if (global) fields.push_back(str('@', it.space));
  if (!global && it.space == words) fields.emplace_back(it.kind == Kind::load_fragment ? "right" : "words");
  if (atomic) fields.push_back(str(to_string(it.atomic), ' ', to_string(it.order)));
  if (global || it.format != float32) fields.push_back(str(it.format));
  if (it.bytes != 0) fields.push_back(str(it.bytes, " bytes"));
  if (it.contended) fields.emplace_back("contended");
  if (const MatrixInstruction* mma = it.matrix.instruction) {
    fields.push_back(str('m', mma->m, 'n', mma->n, 'k', mma->k, ' ', mma->left, ' ', mma->right));
    if (!it.matrix.accumulates) fields.emplace_back("from zero");
    if (it.matrix.a_transposed) fields.emplace_back("a transposed");
    if (it.matrix.b_transposed) fields.emplace_back("b transposed");
  }
  if (it.immediate != 0) fields.push_back(str(it.immediate));
  return fields;
}

class Printer {
 public:
  explicit Printer(const Program& program) : program_(program), names_(program.dtypes.size()) {}

  std::string run() && {
    text_ = str("program of ", program_.threads, " threads, ",
                program_.shared_bytes[vectors] + program_.shared_bytes[words], " bytes of shared memory",
                program_.persistent ? ", persistent" : "", program_.ticketed ? ", ticketed" : "",
                program_.cluster > 1 ? str(", in clusters of ", program_.cluster) : "", ' ');
    print(program_.body, "");
    return text_ + '\n';
  }

 private:
  void print(const Block& block, const std::string& indent) {
    text_ += "{\n";
    for (const Instruction& instruction : block) print(instruction, indent + "  ");
    text_ += indent + '}';
  }

  void print(const Instruction& it, const std::string& indent) {
    if (it.kind == Kind::constant) {
      const Dtype dtype = program_.dtype(it.results[0]);
      const Scalar value = from_bits(it.immediate, dtype);
      names_[it.results[0].id] = is_integer(dtype) ? integer_text(value) : str(value.to<double>());
      return;
    }
    std::vector<std::string> results;
    std::vector<std::string> arguments;
    results.reserve(it.results.size());
    arguments.reserve(it.arguments.size());
    for (const Reg reg : it.results)
      results.push_back(str(names_[reg.id] = str('r', count_++), ": ", program_.dtype(reg)));
    for (const Reg reg : it.arguments) arguments.push_back(names_[reg.id]);
    text_ += str(indent, join(results, ", "), results.empty() ? "" : " = ",
                 it.kind == Kind::compute ? to_string(it.opcode) : names.at(static_cast<std::size_t>(it.kind)).second);
    if (!arguments.empty()) text_ += ' ' + join(arguments, ", ");
    if (const auto fields = details(it); !fields.empty()) text_ += str(" {", join(fields, ", "), '}');
    for (const Block& block : it.blocks) {
      text_ += &block == it.blocks.data() ? " " : " else ";
      print(block, indent);
    }
    text_ += '\n';
  }

  const Program& program_;
  std::vector<std::string> names_;
  std::string text_;
  int count_ = 0;
};

}  // namespace

std::string to_string(const Program& program) { return Printer(program).run(); }

}  // namespace tegula::codegen
