// Maths among plain numbers and a launch's number arguments. The host does it in 64 bits, so it loses no digits and
// needs no float64 of the device. The kernel gets each result in the dtypes that it uses.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "lang/trace.h"

namespace tegula::lang {

class Numbers {
 public:
  /// A plain number, or else a value that may turn out to be a number when the recording ends.
  struct Source {
    ir::Value value;
    std::optional<Scalar> literal;
  };

  /// A scalar that the kernel takes in place of a number that depends on the arguments.
  struct Parameter {
    int place = 0;  ///< Among the call's scalars.
    int node = 0;
    Dtype dtype = float32;
    bool is_index = false;  ///< It has the index dtype for want of another, so that must hold it.
  };

  // These say where a scalar value of the recording comes from.
  void note_argument(ir::Value value, int argument);
  void note_literal(ir::Value value, Scalar literal);
  /// `code` is elementwise, and its operands meet in `dtype`.
  void note_result(ir::Value value, ir::Opcode code, Dtype dtype, std::vector<Source> operands);

  /// Replaces the operations that give numbers, and the casts of those, by constants and parameters. `resolve` gives
  /// the value that another stands in for. False if the index dtype cannot hold one of the constants.
  [[nodiscard]] bool settle(Call& call, const std::function<ir::Value(ir::Value)>& resolve);

  /// Keeps the parameters that the simplified kernel uses, at their places in `call.scalars`.
  void follow(const Call& call);

  const std::vector<Parameter>& parameters() const { return parameters_; }
  /// The argument that `parameter` is, or -1 if it is computed.
  int argument(const Parameter& parameter) const { return nodes_[parameter.node].argument; }
  /// Whether the index dtype holds all that it must.
  bool fit(std::span<const Scalar> arguments) const;
  /// What `parameter` is for these arguments, before it is converted to its dtype.
  Scalar evaluate(const Parameter& parameter, std::span<const Scalar> arguments) const;

 private:
  struct Node {
    ir::Opcode code = ir::Opcode::constant;  ///< Or `parameter`, or elementwise.
    Dtype dtype = int64;                     ///< That its operands meet in.
    std::vector<int> operands;
    Scalar literal = 0;
    int argument = -1;
    bool is_constant = false;
    std::int64_t multiple = 1;  ///< A power of two that divides it.
  };
  struct Note {
    Node node;
    std::vector<Source> operands;
  };

  int add(Node node);
  std::optional<int> add(const Note& note, const std::function<ir::Value(ir::Value)>& resolve);
  bool replace(ir::Op& op, Parameter use, Call& call);

  std::map<ir::Value, Note> notes_;
  std::map<ir::Value, int> settled_;  // The node of each value that is a number.
  std::vector<Node> nodes_;           // Each comes after its operands.
  std::vector<Parameter> parameters_;
};

}  // namespace tegula::lang
