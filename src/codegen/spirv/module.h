// Builds a SPIR-V module with one compute shader: as words, and on request as assembly text too.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <spirv/unified1/spirv.hpp11>
#include <string>
#include <string_view>
#include <vector>

#include "tegula/dtype.h"

namespace tegula::codegen::spirv {

using spv::Op;

struct Id {
  std::uint32_t number = 0;

  explicit operator bool() const { return number != 0; }
  friend auto operator<=>(const Id&, const Id&) = default;
};

class Operand {
 public:
  Operand(Id id) : kind_(Kind::id), value_(id.number) {}
  Operand(std::integral auto number) : kind_(Kind::word), value_(static_cast<std::uint32_t>(number)) {}
  /// An enumerant, or a mask of them, by its name in assembly.
  Operand(std::uint32_t value, const char* name) : kind_(Kind::name), value_(value), text_(name) {}
  Operand(const char* string) : kind_(Kind::string), text_(string) {}
  Operand(spv::BuiltIn value);
  Operand(spv::Capability value);
  Operand(spv::Decoration value);
  Operand(spv::ExecutionMode value);
  Operand(spv::StorageClass value);
  static Operand literal(Dtype dtype, std::uint64_t bits);

  void encode(std::vector<std::uint32_t>& words) const;
  std::string text() const;

 private:
  enum class Kind : std::uint8_t { id, word, two_words, single, twofold, name, string };

  Kind kind_;
  std::uint64_t value_ = 0;
  const char* text_ = nullptr;
};

using Operands = std::vector<Operand>;

class Module {
 public:
  explicit Module(bool keeps_text);

  /// Each of these may be repeated.
  void require(spv::Capability capability, const char* extension = nullptr);
  void set_mode(spv::ExecutionMode mode, Operands operands);
  void decorate(Id target, spv::Decoration decoration, Operands operands = {});
  void name(Id target, const std::string& name);

  /// Integers have no sign: the operations have.
  Id type(Dtype dtype);
  bool uses(Dtype dtype) const { return types_.contains(dtype); }
  /// `count` words: a vector, unless it is 1.
  Id words(int count);
  Id pointer(spv::StorageClass storage, Id pointee);
  /// A type, or with `type` a constant, that is declared only once.
  Id declare(Op op, const Operands& operands, Id type = {});
  /// A structure in memory whose layout is explicit.
  Id block(const std::vector<std::pair<Id, std::int64_t>>& members_and_offsets, bool read_only = false);
  Id constant(Dtype dtype, std::uint64_t bits);
  Id word(std::integral auto value) { return constant(uint32, static_cast<std::uint32_t>(value)); }
  Id word(spv::Scope scope) { return word(static_cast<std::uint32_t>(scope)); }
  Id zero(Id type) { return declare(Op::OpConstantNull, {}, type); }
  /// A variable of the module, or one of the open function.
  Id variable(spv::StorageClass storage, Id type);

  /// May be called amid another function. `body` takes the parameters and gives the result.
  Id function(Id result, const std::vector<Id>& parameters, const std::function<Id(const std::vector<Id>&)>& body);
  /// Once, for the entry point, which is called "main".
  void main(int threads, const std::function<void()>& body);

  // In the open function.
  Id value(Op op, Id type, const Operands& operands);
  Id value(Op op, Dtype dtype, const Operands& operands) { return value(op, type(dtype), operands); }
  void statement(Op op, const Operands& operands);
  /// A function of GLSL.std.450.
  Id standard(const Operand& function, Id type, Operands operands);
  Id built_in(spv::BuiltIn which, int component = -1);
  /// `indices` lead from a pointer of `storage` to a `type`.
  Id element(spv::StorageClass storage, Id type, const Operands& base_and_indices);

  void if_(Id condition, const std::function<void()>& then, const std::function<void()>& otherwise = {});
  /// The result of `then`, which runs only under `condition`, or else zero.
  Id zero_unless(Id condition, Id type, const std::function<Id()>& then);
  void loop(const std::function<void()>& body);
  void break_unless(Id condition);

  std::vector<std::uint32_t> binary() const { return assemble().words; }
  std::string text() const { return assemble().text; }

 private:
  struct Section {
    std::vector<std::uint32_t> words;
    std::string text;

    void append(const Section& other);
  };
  struct OpenFunction {
    Section variables, body;
    Id label;                // Of the block that is being written.
    std::vector<Id> merges;  // Of the loops around it.
  };

  Id fresh() { return {next_id_++}; }
  void write(Section& section, Op op, Id type, Id result, const Operands& operands) const;
  /// Gives the result that the same instruction had before, if there was one.
  Id write_once(Section& section, Op op, Id type, bool has_result, const Operands& operands);
  void start_block(Id label);
  void define(Id id, Id result, const std::vector<Id>& parameters,
              const std::function<Id(const std::vector<Id>&)>& body);
  Section assemble() const;

  bool keeps_text_;
  std::uint32_t next_id_ = 1;
  Id standard_, main_;
  Section capabilities_, extensions_, modes_, names_, decorations_, declarations_, functions_;
  std::map<std::vector<std::uint32_t>, Id> written_;
  std::map<Dtype, Id> types_;
  std::map<spv::BuiltIn, Id> built_ins_;
  Operands interface_;
  std::vector<OpenFunction> open_;
};

}  // namespace tegula::codegen::spirv
