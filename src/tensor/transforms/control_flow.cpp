#include "tegula/control_flow.h"

#include <algorithm>
#include <utility>

#include "tegula/ops.h"
#include "tensor/apply.h"
#include "tensor/promotion.h"
#include "tensor/transforms/regions.h"
#include "tensor/transforms/rules.h"

namespace tegula::flat {

using namespace tensor;
using graph::Control;

namespace {

Tensor as_predicate(const char* name, const Tensor& x) {
  require(x.size() == 1, name, ": the predicate must be one value, not ", x.dtype(), x.shape());
  return reshape(astype(weak_if(false, x), bool_), {});
}

/// `x` in the dtype of `other`, if it stands for a number that this can hold.
Tensor give_way(const char* name, const Tensor& x, const Tensor& other) {
  return x.node()->weak ? weak_if(false, meet(name, Domain::any, {x, other}).front()) : x;
}

bool have_one_type(const Tensor& x, const Tensor& y) { return x.dtype() == y.dtype() && x.shape() == y.shape(); }

/// `step` gives the next `carries` first, from them and a row of each of `scanned`.
Body trace_step(const char* name, const Function& step, const Tensors& carries, const Tensors& scanned) {
  const std::optional<Device> device = common_device(name, joined(carries, scanned));
  BodyTracer tracer;
  Tensors parameters;
  for (const Tensor& x : carries)
    parameters.push_back(weak_if(x.node()->weak, stand_in({x.dtype(), x.shape()}, device)));
  for (const Tensor& x : scanned) parameters.push_back(stand_in({x.dtype(), without_batch(x.shape())}, device));
  Tensors results = step(parameters);
  require(results.size() >= carries.size(), name, ": the body gives ", results.size(), " tensors for ", carries.size(),
          " carries");
  for (std::size_t i = 0; i < carries.size(); ++i) results[i] = give_way(name, results[i], parameters[i]);
  return tracer.finish(std::move(parameters), std::move(results));
}

Tensors apply_loop(const char* name, Control control, const Function& step, Tensors carries, const Tensors& scanned) {
  // A carry that starts as a number takes the dtype that the body gives it.
  if (std::ranges::any_of(carries, [](const Tensor& x) { return x.node()->weak; })) {
    const Tensors results = trace_step(name, step, carries, scanned).results;
    for (std::size_t i = 0; i < carries.size(); ++i) {
      if (!carries[i].node()->weak) continue;
      const std::optional<Tensor> number = retype_number(carries[i], results[i].dtype());
      carries[i] = weak_if(false, number ? *number : astype(carries[i], results[i].dtype()));
    }
  }
  Body body = trace_step(name, step, carries, scanned);
  for (std::size_t i = 0; i < carries.size(); ++i) {
    const Tensor &before = carries[i], &after = body.results[i];
    require(have_one_type(before, after), name, ": a carry starts as ", before.dtype(), before.shape(),
            ", but the body makes it ", after.dtype(), after.shape());
  }
  control.carries = static_cast<int>(carries.size());
  control.scanned = static_cast<int>(scanned.size());
  return apply_region(control, std::move(body), joined(carries, scanned));
}

/// An export is a fixed list of launches, so it holds every step.
Tensors unroll(const Function& step, Tensors carries, const Tensors& scanned, const Control& control) {
  std::vector<Tensors> rows;
  for (std::int64_t i = 0; i < control.length; ++i) {
    const std::int64_t row = control.reverse ? control.length - 1 - i : i;
    Tensors arguments = carries;
    for (const Tensor& x : scanned) arguments.push_back(squeeze(slice(x, 0, {row, row + 1}), 0));
    const Tensors results = step(arguments);
    carries = part(results, 0, carries.size());
    rows.resize(results.size() - carries.size(), Tensors(control.length));
    for (std::size_t j = 0; j < rows.size(); ++j) rows[j][row] = results[carries.size() + j];
  }
  for (const Tensors& parts : rows) carries.push_back(stack(parts));
  return carries;
}

Tensors scan_as(const char* name, const Function& body, const Tensors& carries, const Tensors& scanned,
                const Control& control) {
  if (ExportScope::is_active() && control.length > 0) return unroll(body, carries, scanned, control);
  return apply_loop(name, control, body, carries, scanned);
}

Tensors while_as(const char* name, const Test& test, const Function& body, const Tensors& carries) {
  const auto step = [&](const Tensors& before) {
    const Tensor goes_on = as_predicate(name, test(before));
    const Tensors after = body(before);
    require(after.size() == before.size(), name, ": the body gives ", after.size(), " tensors for ", before.size());
    return joined(after, {goes_on});
  };
  return apply_loop(name, {Control::Kind::loop}, step, carries, {});
}

}  // namespace

Tensors cond(const Tensor& predicate, const Thunk& if_true, const Thunk& if_false) {
  const Tensor truth = as_predicate("cond", predicate);
  const auto trace = [&] {
    BodyTracer tracer;
    Tensors first = if_true(), second = if_false();
    require(first.size() == second.size(), "cond: one arm gives ", first.size(), " tensors, and the other ",
            second.size());
    for (std::size_t i = 0; i < first.size(); ++i) {
      first[i] = give_way("cond", first[i], second[i]);
      second[i] = give_way("cond", second[i], first[i]);
      require(have_one_type(first[i], second[i]), "cond: one arm gives ", first[i].dtype(), first[i].shape(),
              " where the other gives ", second[i].dtype(), second[i].shape());
    }
    return tracer.finish({stand_in({bool_, {}}, {})}, joined(first, second));
  };
  return apply_region({Control::Kind::branch}, trace(), {truth});
}

Tensors while_loop(const Test& test, const Function& body, const Tensors& carries) {
  return while_as("while_loop", test, body, carries);
}

Tensors fori_loop(const TensorLike& lower, const TensorLike& upper, const Function& body, const Tensors& carries) {
  const Tensors bounds = meet("fori_loop", Domain::integers, {lower, upper});
  require(bounds[0].ndim() == 0 && bounds[1].ndim() == 0, "fori_loop: the bounds have shapes ", bounds[0].shape(),
          " and ", bounds[1].shape(), ", but must be single integers");
  const auto step = [&](const Tensors& counted) {
    const Tensors after = body(counted);
    require(after.size() == carries.size(), "fori_loop: the body gives ", after.size(), " tensors for ",
            carries.size());
    return joined({counted[0] + 1}, after);
  };
  if (lower.tensor() != nullptr || upper.tensor() != nullptr) {
    const auto test = [&](const Tensors& counted) { return counted[0] < bounds[1]; };
    return part(while_as("fori_loop", test, step, joined({weak_if(false, bounds[0])}, carries)), 1, carries.size());
  }
  const auto start = lower.scalar()->to<std::int64_t>(), stop = upper.scalar()->to<std::int64_t>();
  const Tensor first =
      constant(start, std::in_range<std::int32_t>(start) && std::in_range<std::int32_t>(stop) ? int32 : int64);
  const Control control{.kind = Control::Kind::scan, .length = std::max(start, stop) - start};
  return part(scan_as("fori_loop", step, joined({first}, carries), {}, control), 1, carries.size());
}

Tensors scan(const Function& body, const Tensors& carries, const Tensors& scanned, const ScanOptions& options) {
  std::optional<std::int64_t> length = options.length;
  for (const Tensor& x : scanned) {
    require(x.ndim() > 0, "scan: a tensor of rank 0 has no axis to scan");
    require(x.shape(0) == length.value_or(x.shape(0)), "scan: there are ", length.value_or(0),
            " steps, but a tensor of shape ", x.shape());
    length = x.shape(0);
  }
  require(length.has_value(), "scan: needs tensors to scan, or a length");
  require(*length >= 0, "scan: the length is ", *length);
  return scan_as("scan", body, carries, scanned,
                 {.kind = Control::Kind::scan, .length = *length, .reverse = options.reverse});
}

Tensors remat(const Thunk& function) {
  if (!Tape::encloses_thread() || ExportScope::is_active()) return function();
  const auto trace = [&] {
    BodyTracer tracer;
    return tracer.finish({}, function());
  };
  return apply_region({Control::Kind::call}, trace(), {});
}

}  // namespace tegula::flat
