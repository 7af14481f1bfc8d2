#include "tensor/transforms/tape.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <ranges>
#include <utility>

#include "tegula/transforms.h"
#include "tensor/apply.h"
#include "tensor/transforms/rules.h"

namespace tegula {
namespace tensor {
namespace {

/// Guards `tapes`, and what they hold.
std::mutex mutex;
std::vector<Tape*> tapes;  // The innermost last.
std::atomic<std::size_t> tape_count = 0;
thread_local int depth = 0, batch_depth = 0;

class StopGradient : public Mark {
 public:
  std::string name() const override { return "stop_gradient"; }
  std::vector<Tensor> batch(const Batch& call) const override { return {stop_gradient(call.inputs[0])}; }
};

}  // namespace

Tape::Tape(Purpose purpose, std::vector<Tensor> arguments) : purpose_(purpose), arguments_(std::move(arguments)) {
  for (const Tensor& argument : arguments_) nodes_.insert(argument.node().get());
  const std::scoped_lock lock(mutex);
  tapes.push_back(this);
  tape_count = tapes.size();
  ++depth;
  if (purpose == Purpose::batch) ++batch_depth;
}

Tape::~Tape() { stop(); }

void Tape::stop() {
  const std::scoped_lock lock(mutex);
  if (std::erase(tapes, this) == 0) return;
  --depth;
  if (purpose_ == Purpose::batch) --batch_depth;
  tape_count = tapes.size();
}

std::vector<Tape::Entry> Tape::finish(const std::vector<Tensor>& results) {
  stop();
  return needed_for(results, std::exchange(entries_, {}));
}

std::vector<Tape::Entry> Tape::needed_for(const std::vector<Tensor>& results, std::vector<Entry> entries) {
  Nodes needed;
  const auto is_needed = [&](const Tensor& x) { return needed.contains(x.node().get()); };
  for (const Tensor& result : results) {
    if (result.has_value()) needed.insert(result.node().get());
  }
  std::vector<Entry> kept;
  for (Entry& entry : entries | std::views::reverse) {
    if (std::ranges::none_of(entry.results, is_needed)) continue;
    for (const Tensor& input : entry.inputs) needed.insert(input.node().get());
    kept.push_back(std::move(entry));
  }
  std::ranges::reverse(kept);
  return kept;
}

bool Tape::offer(Purpose purpose, const Entry& operation, Nodes& nodes, std::vector<Entry>& entries) {
  const auto& [primitive, inputs, results, unknown] = operation;
  const bool batches = purpose == Purpose::batch;
  std::vector<bool> followed(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) followed[i] = nodes.contains(inputs[i].node().get());
  if (std::ranges::count(followed, true) == 0) return false;
  const bool stops = dynamic_cast<const StopGradient*>(primitive.get()) != nullptr ||
                     std::ranges::none_of(results, is_floating, &Tensor::dtype);
  if (stops && !batches) return false;
  for (const Tensor& result : results) {
    if (batches || is_floating(result.dtype())) nodes.insert(result.node().get());
  }
  entries.push_back({primitive, inputs, results, std::move(followed)});
  return true;
}

std::vector<Tape::Entry> Tape::follow(Purpose purpose, const std::vector<Tensor>& arguments,
                                      const std::vector<Entry>& entries) {
  Nodes nodes;
  for (const Tensor& argument : arguments) nodes.insert(argument.node().get());
  std::vector<Entry> kept;
  for (const Entry& entry : entries) offer(purpose, entry, nodes, kept);
  return kept;
}

void Tape::record(const std::shared_ptr<const graph::Primitive>& primitive, const std::vector<Tensor>& inputs,
                  const std::vector<Tensor>& results) {
  if (!any()) return;
  const Entry operation{primitive, inputs, results};
  const std::scoped_lock lock(mutex);
  for (Tape* tape : tapes | std::views::reverse) {
    if (tape->purpose_ == Purpose::body) {
      if (tape->thread_ == std::this_thread::get_id()) tape->entries_.push_back(operation);
    } else if (offer(tape->purpose_, operation, tape->nodes_, tape->entries_) && tape->purpose_ == Purpose::batch) {
      return;
    }
  }
}

bool Tape::follows(const Tensor& x) const {
  if (purpose_ != Purpose::body) return nodes_.contains(x.node().get());
  return thread_ == std::this_thread::get_id() && x.node()->value->symbolic;
}

bool Tape::any() { return tape_count > 0; }

bool Tape::encloses_thread() { return depth > 0; }

bool Tape::batches_thread() { return batch_depth > 0; }

bool Tape::any_follows(const Tensor& x) {
  if (!any()) return false;
  const std::scoped_lock lock(mutex);
  return std::ranges::any_of(tapes, [&](const Tape* tape) { return tape->follows(x); });
}

bool is_differentiated(const Tensor& x) {
  if (!Tape::any() || !is_floating(x.dtype())) return false;
  const std::scoped_lock lock(mutex);
  // What a stand-in stands for may be followed by any tape further out.
  bool stands_in = false;
  for (const Tape* tape : tapes | std::views::reverse) {
    stands_in = stands_in || tape->follows(x);
    if (stands_in && tape->purpose_ == Tape::Purpose::derivative) return true;
  }
  return false;
}

void Mark::schedule(const graph::Op&, graph::Scheduler&) const {
  fail(ErrorCode::internal, name(), " is no operation of a graph");
}

Tensor unfollowed(const Tensor& x) { return Tensor(std::make_shared<graph::Node>(*x.node())); }

void require_no_derivative(const std::string& action, const Tensor& x) {
  require(x.node()->value->symbolic || !is_differentiated(x), action,
          " would cut its derivative; if that is meant, use stop_gradient first, or return it beside the result");
}

}  // namespace tensor

Tensor stop_gradient(const Tensor& x) {
  Tensor constant = tensor::unfollowed(x);
  tensor::Tape::record(std::make_shared<tensor::StopGradient>(), {x}, {constant});
  return constant;
}

}  // namespace tegula
