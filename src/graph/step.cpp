#include "graph/step.h"

#include <map>

#include "core/interrupt.h"

namespace tegula::graph {

Step Step::of_map(std::string name, kernels::Map map) {
  Step step{.name = std::move(name)};
  step.note_reads(map.sources());
  for (const lang::Operand& output : map.outputs) step.writes.push_back(output.slot);
  step.maps.push_back(std::move(map));
  return step;
}

void Step::note_reads(const std::vector<lang::Operand>& arrays) {
  for (const lang::Operand& array : arrays) reads.push_back(array.slot);
}

void Step::set_kernel(std::string kernel_name, std::function<Grid()> body) {
  name = name.empty() ? std::move(kernel_name) : kernel_name + '_' + name;
  maps.clear();
  kernel = [name = name, body = std::move(body)](const Target& target) { return lang::trace(name, target, body); };
}

lang::Call Step::record(const Target& target) const {
  return kernel ? kernel(target) : lang::trace(name, target, [&] { return kernels::map(maps); });
}

Calls record(const std::vector<Step>& steps, const std::function<lang::Call(const Step&)>& record_one) {
  Calls calls;
  std::map<const Step::Series*, std::size_t> firsts;
  for (const Step& step : steps) {
    check_interrupt();
    const std::size_t next = calls.distinct.size();
    calls.places.push_back(step.series ? firsts.try_emplace(step.series.get(), next).first->second : next);
    if (calls.places.back() == next) calls.distinct.push_back(record_one(step));
  }
  return calls;
}

}  // namespace tegula::graph
