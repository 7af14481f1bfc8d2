// A user's kernel as a primitive, recorded once for each kind of launch.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tegula/explain.h"
#include "tegula/launch.h"
#include "tensor/traced_numbers.h"

namespace tegula::tensor {

struct LaunchRequest {
  std::function<void(const std::vector<KernelParameter>&)> body;
  Grid grid;
  std::vector<KernelArgument> arguments;
  std::optional<Device> device;
  /// The places of those `Inout`s whose memory is borrowed, and is to be written where it lies.
  std::vector<int> in_place;
  /// Enqueue it now, and keep none of its arguments, as is always done for a write in place. Not within a trace or a
  /// transform.
  bool at_once = false;
  /// With these, the numbers among `arguments` are only examples.
  std::optional<TracedNumbers> traced;
};

/// The `body` of every request must record the same kernel for the same arguments. It is called only for a new grid, or
/// new dtypes, shapes or strides. Threads may share a launcher.
class Launcher {
 public:
  /// The names are for errors.
  explicit Launcher(std::string name, std::vector<std::string> argument_names = {});

  /// Gives a tensor for each `Out` and `Inout`. A tensor never changes, so a launch that writes in place is no part of
  /// the lazy graph: it is enqueued at once, and waited for if it has checks.
  std::vector<Tensor> launch(const LaunchRequest& request) const;
  /// The launch by itself, recorded for the target that is explained.
  Explanation explain(const LaunchRequest& request, const ExplainOptions& options) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace tegula::tensor
