// The recording of one kernel: it appends operations, and turns the variables that are `Tile`s into SSA values.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "core/text.h"
#include "lang/ir.h"
#include "lang/numbers.h"
#include "lang/trace.h"

namespace tegula::lang {

using ir::Opcode;
using ir::Type;
using ir::Value;

/// Sizes and positions below this have the index dtype int32. The rest of its range is room for a tile's overhang.
inline constexpr std::int64_t max_tile_elements = std::int64_t{1} << 24;
inline constexpr std::int64_t int32_index_limit = (std::int64_t{1} << 31) - max_tile_elements;

/// Names a region of a recording. What was made in it may be used for as long as it is open.
struct Scope {
  int depth = 0;
  int serial = 0;
};

class Recorder {
 public:
  /// What a variable holds. A plain number has no value until it meets a dtype, except in a loop, which may yet assign
  /// to the variable: there it has a stand-in, whose dtype is settled when the loop ends.
  struct Content {
    Value value;
    std::optional<Scalar> number;
    /// The value is a number argument, or comes from numbers alone. It has at least 32 bits, and a cast of it starts
    /// from all its digits.
    bool weak = false;

    bool is_number() const { return number || weak; }
  };

  /// A variable from outside, as a region sees it.
  struct Capture {
    Content outside;
    Value entry;  ///< In a loop, the stand-in for its value at the start of a step.
    Value exit;
  };

  /// A region while it is recorded, and until `finish` gives it to its operation.
  struct Frame {
    Opcode owner = Opcode::if_;
    ir::Location location;
    int serial = 0;
    int first_value = 0;
    ir::Region region;
    std::map<int, Capture> captures;  ///< By variable.
    bool lost_capture = false;        ///< One was destroyed, so that no assignment to it can be seen.
  };

  using ViewState = View::State;

  /// It is this thread's current recording for as long as it lives.
  Recorder(const Target& target, Dtype index_dtype);
  ~Recorder();
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  /// For a function that cannot know its caller's line, whose errors then give the last line that is known.
  static Recorder& current();
  static Recorder& at(const Where& where);
  /// The current recording if it is the one that made `tile`, and that variable's region is open.
  static Recorder* owner(const Tile& tile);

  /// For a kernel in another language: operations and errors get this place from now on, and none in C++.
  void pin(const ir::Location& location);
  /// Keeps the present place, or lets it change again. Gives what was set before.
  bool set_pinned(bool pinned) { return std::exchange(location_is_pinned_, pinned); }

  template <class... Pieces>
  void require(bool condition, const Pieces&... pieces) const {
    if (!condition) refuse(str(pieces...));
  }
  [[noreturn]] void refuse(const std::string& message) const;

  const Target& target() const { return target_; }
  Dtype index_dtype() const { return call_.kernel.index_dtype; }
  /// Of a float that no tile gives a width: float32, or float64 in a launch that has an array of it.
  Dtype float_dtype() const { return float_dtype_; }
  void set_float_dtype(Dtype dtype) { float_dtype_ = dtype; }
  Call& call() { return call_; }
  const std::shared_ptr<Numbers>& numbers() const { return numbers_; }
  /// The whole view of each of the call's buffers.
  std::vector<View>& bound_views() { return bound_views_; }

  /// Notes a size or a position that the index dtype must hold.
  void reach(std::int64_t index);
  bool needs_wider_index() const { return needs_wider_index_; }

  // Variables.
  Tile declare(const Content& content);
  Tile tile(Value value) { return declare({value}); }
  /// The launch's number at `place`, which is a bool, an integer or a float as `held` is.
  Tile number_argument(int place, Dtype held);
  /// `value`, which is `code` of `operands` in `dtype`. If those are all numbers, so is the result.
  Tile result(Value value, Opcode code, Dtype dtype, std::span<const Content> operands);
  Content read(const Tile& tile);
  void assign(Tile& tile, const Content& content);
  /// Notes that the variable is destroyed.
  void forget(const Tile& tile) noexcept;
  /// `content` as a value of `type`: a number takes the type, a scalar broadcasts, and nothing else changes.
  std::optional<Value> conform(const Content& content, const Type& type);

  static View view(ViewState state);
  const ViewState& read(const View& view) const;

  // Values.
  Dtype dtype(const Content& content) const;
  Shape shape(const Content& content) const;
  Type type(Value value) const { return call_.kernel.type(value); }
  Value value(const Content& content, Dtype dtype);
  Value value(const Tile& tile, Dtype dtype) { return value(read(tile), dtype); }
  Value value(const Tile& tile);
  /// The same as `value`, but a number keeps only the digits that `dtype` has, whatever it is cast to later.
  Value rounded_value(const Tile& tile, Dtype dtype);
  /// The same as `value`, but refuses a plain integer that `dtype` cannot hold.
  Value exact_value(const Content& content, Dtype dtype);
  Value constant(Scalar number, Dtype dtype);
  Value broadcast(Value value, const Shape& shape);

  // Operations.
  Value new_value(Type type) { return call_.kernel.new_value(std::move(type)); }
  void append(ir::Op op);
  Value emit(Opcode code, std::vector<Value> operands, Type type, std::vector<std::int64_t> attributes = {});
  /// A constant or a parameter that every region may use.
  Value emit_outermost(Opcode code, Dtype dtype, std::vector<std::int64_t> attributes);

  // Regions.
  std::uint64_t serial() const { return serial_; }
  Scope scope() const { return {static_cast<int>(frames_.size()) - 1, frames_.back().serial}; }
  bool is_open(Scope scope) const;
  Scope scope_of(const Tile& tile) const;
  Scope open(Opcode owner);
  /// The operation whose region is being recorded waits here, for a `range`, whose end is another call.
  std::vector<ir::Op>& open_loops() { return open_loops_; }
  Frame close(Scope scope);
  /// Appends `op` with `frames` as its regions, and carries through it the variables that they assign to.
  void finish(ir::Op op, std::vector<Frame> frames);
  /// Ends the recording.
  Call take_call();

 private:
  struct Variable {
    Content content;
    Scope home;
    int depth = 0;  ///< Of the innermost region that has captured it, which `content` is for.
  };

  Variable& capture(int variable);
  void require_innermost(Scope scope);
  Value resolve_stand_in(Value value) const;

  const Target& target_;
  Call call_;
  Dtype float_dtype_ = float32;
  std::shared_ptr<Numbers> numbers_ = std::make_shared<Numbers>();
  std::vector<View> bound_views_;
  std::vector<Variable> variables_;
  std::vector<Frame> frames_;
  std::vector<ir::Op> open_loops_;
  std::map<Value, Value> unchanged_;  ///< The stand-ins of variables that their loops never assigned to.
  std::uint64_t serial_;
  int frame_count_ = 1;
  ir::Location location_;
  bool location_is_exact_ = false;
  bool location_is_pinned_ = false;
  bool needs_wider_index_ = false;
  Recorder* outer_;
};

}  // namespace tegula::lang
