// The arguments of a launch from Python, other libraries' arrays among them.
#pragma once

#include "binding.h"
#include "tensor/launcher.h"

namespace tegula::python {

using AnyTuple = nb::typed<nb::tuple, nb::any, nb::ellipsis>;

/// What `tegula.inout` gives.
struct InoutArray {
  nb::object array;
};

/// Sorts them, and borrows other libraries' arrays, after the work that those libraries have enqueued.
class LaunchArguments {
 public:
  /// What a kernel makes of an argument. `Role` in tegula/lang/_arguments.py has the same letters.
  enum Role : char { input = 'i', output = 'o', number = 'n', weak_tensor = 'w', constant = 'c' };

  using Positions = nb::typed<nb::set, int>;

  /// Numbers at the positions in `fixed` are constants.
  LaunchArguments(std::string name, nb::handle grid, const AnyTuple& given, const Positions& fixed,
                  const std::optional<DeviceLike>& device);

  /// It has no body yet. Call it once.
  tensor::LaunchRequest take_request();
  /// One for each argument.
  const std::string& roles() const { return roles_; }
  const AnyList& constants() const { return constants_; }
  /// If `jit` traces any of the numbers: one for each argument of the request, with 0 for an array.
  const std::optional<AnyList>& traced_numbers() const { return traced_numbers_; }

  /// Makes the owners of the arrays wait for the launch, and gives what it has written.
  nb::tuple finish(std::vector<Tensor> results) const;

 private:
  struct Foreign {
    nb::object array;
    int position = 0;  ///< Among those given.
    int place = 0;     ///< In the request.
    int result = -1;   ///< If it is written.
    bool is_torch = false;
  };

  Role add(nb::handle value, int position, bool is_fixed);
  void add_array(nb::handle array, int position, bool is_written);
  void add_number(nb::handle value);
  void note_traced_numbers(const AnyTuple& given);
  void borrow_all();
  std::optional<Tensor> borrow_torch(const Foreign& foreign);
  std::optional<Tensor> borrow_other(const Foreign& foreign);
  [[noreturn]] void refuse(int position, const std::string& complaint) const;
  [[noreturn]] void refuse_device(const Foreign& foreign) const;

  std::string name_;
  tensor::LaunchRequest request_;
  std::string roles_;
  AnyList constants_;
  std::optional<AnyList> traced_numbers_;
  std::vector<Tensor> own_;
  std::vector<Foreign> foreign_;
  int result_count_ = 0;
  std::optional<std::intptr_t> torch_stream_;  ///< Once it has been followed; 0 if it need not wait for us.
  bool has_unknown_stream_ = false;
};

}  // namespace tegula::python
