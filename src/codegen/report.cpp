#include "codegen/report.h"

#include <algorithm>
#include <set>

#include "codegen/facts.h"
#include "core/extent.h"
#include "core/text.h"

namespace tegula::codegen {
namespace {

std::string describe(const ir::Kernel& kernel, const ir::Op& dot) {
  return str("the product of ", ir::to_string(kernel.type(dot.operands[0])), " and ",
             ir::to_string(kernel.type(dot.operands[1])));
}

std::string shape_of(const MatrixInstruction& mma) { return str('m', mma.m, 'n', mma.n, 'k', mma.k); }

void remark_on_product(const ir::Kernel& kernel, const ir::Op& dot, const ThreadBlock& block, Remarks& remarks) {
  const auto first_of = [&](MatrixUnit scope) {
    const auto found = std::ranges::find_if(block.instructions, [&](const MatrixInstruction& mma) {
      return mma.scope == scope && mma.left == kernel.type(dot.operands[0]).dtype &&
             mma.right == kernel.type(dot.operands[1]).dtype;
    });
    return found == block.instructions.end() ? nullptr : &*found;
  };
  const auto say = [&](bool is_loss, const auto&... words) {
    remarks.push_back({dot.location, str(words...), is_loss});
  };

  const MatrixInstruction* mma = block.instruction_for(kernel, dot);
  if (mma == nullptr) {
    const MatrixInstruction* missed = first_of(MatrixUnit::warp);
    say(false, describe(kernel, dot), " is made of multiply-adds");
    if (missed == nullptr || missed->precision != Precision::full) return;
    return say(true, "the matrix instruction ", shape_of(*missed), ", which needs a result of ", side_of(*missed),
               " by ", side_of(*missed), ", ", missed->k, " terms and ", missed->threads(), " threads at least");
  }
  const bool by_warpgroup = mma->scope == MatrixUnit::warpgroup;
  say(false, describe(kernel, dot), " uses the matrix instruction ", shape_of(*mma), " of a ",
      by_warpgroup ? "warpgroup" : "subgroup");
  if (const MatrixInstruction* wider = by_warpgroup ? nullptr : first_of(MatrixUnit::warpgroup)) {
    say(true, "the faster instruction of a warpgroup, which needs ", wider->m, " rows, and ", wider->threads(), " or ",
        2 * wider->threads(), " threads; here are ", kernel.type(dot.result()).shape[0], " and ", block.threads);
  }
}

/// The first operation that computes as many elements as any. A loaded tile may never be in registers.
const ir::Op* largest_computation(const ir::Kernel& kernel) {
  const ir::Op* largest = nullptr;
  const auto size = [&](const ir::Op* op) { return element_count(kernel.type(op->result()).shape); };
  ir::walk(kernel.body, [&](const ir::Op& op) {
    const bool computes = ir::is_elementwise(op.code) || (op.code >= ir::Opcode::gather && op.code <= ir::Opcode::dot);
    if (computes && (largest == nullptr || size(&op) > size(largest))) largest = &op;
  });
  return largest;
}

}  // namespace

void remark_on_products(const ir::Kernel& kernel, const ThreadBlock& block, Remarks& remarks) {
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (op.code == ir::Opcode::dot) remark_on_product(kernel, op, block, remarks);
  });
}

void remark_on_source(const ir::Kernel& kernel, const Program& program, const Target& target, Remarks& remarks) {
  bool adds_by_tma = false;
  walk(program.body, [&](const Instruction& instruction) { adds_by_tma |= instruction.kind == Kind::bulk_add; });
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (op.atomic.bulk && target.bulk_copy && !adds_by_tma) {
      remarks.push_back({op.location,
                         "TMA for this addition, which needs rows that are aligned to 16 bytes, room for the tile in "
                         "shared memory, and an array that is only added to",
                         true});
    }
    if (op.code != ir::Opcode::dot) return;
    const Shape &left = kernel.type(op.operands[0]).shape, &right = kernel.type(op.operands[1]).shape;
    const std::int64_t useful = left[0] * left[1] * right[1];
    const std::int64_t done = ceil_pow2(left[0]) * ceil_pow2(left[1]) * ceil_pow2(right[1]);
    if (done == useful) return;
    remarks.push_back({op.location,
                       str(ceil_div(100 * (done - useful), done), "% of ", describe(kernel, op),
                           ", since its extents are padded to powers of two"),
                       true});
  });
}

std::string format_register_losses(const ir::Kernel& kernel, bool spills, const std::string& why_serialized) {
  const ir::Op* largest = largest_computation(kernel);
  if (largest == nullptr) return {};
  const std::string lost = ir::to_string(largest->location) + "lost: ";
  std::string text;
  if (spills) {
    text += str(lost, "registers for some values, which are kept in memory; the largest tile is this ",
                ir::to_string(kernel.type(largest->result())), ", so make it smaller, or hint more threads\n");
  }
  if (!why_serialized.empty()) {
    text +=
        str(lost, "the overlap of matrix instructions, which ptxas runs one at a time, due to ", why_serialized, '\n');
  }
  return text;
}

std::string format_report(Remarks remarks, const Program& program) {
  std::ranges::stable_sort(remarks, {}, [](const Remark& remark) {
    return std::pair(std::string_view(remark.location.file), remark.location.line);
  });
  std::string text;
  std::set<std::string> said;
  for (const auto& [location, words, is_loss] : remarks) {
    const std::string line = str(ir::to_string(location), is_loss ? "lost: " : "", words, '\n');
    if (said.insert(line).second) text += line;
  }
  const int producers = program.threads - program.consumers;
  return str(text, "threads: ", program.consumers, producers > 0 ? str(", and a producer of ", producers) : "",
             "\nshared memory: ", program.shared_bytes[vectors] + program.shared_bytes[words], " bytes\n");
}

}  // namespace tegula::codegen
