#include "text/jinja/builtins.h"

#include <algorithm>
#include <array>
#include <ctime>

#include "core/text.h"

namespace tegula::jinja {
namespace {

Value range(const Value&, const Arguments& arguments) {
  const bool has_start = arguments.find("second") != nullptr;
  const std::int64_t stop = arguments[has_start ? "second" : "first"].integer();
  const std::int64_t step = arguments.get("step", 1).integer();
  if (step == 0) fail(ErrorCode::invalid_file, "the step of a range is zero");
  List numbers;
  for (std::int64_t i = has_start ? arguments["first"].integer() : 0; step > 0 ? i < stop : i > stop;) {
    Budget::spend(Budget::step);
    numbers.emplace_back(i);
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return {std::move(numbers), Subtype::view};
}

Value raise_exception(const Value&, const Arguments& arguments) {
  fail(ErrorCode::invalid_argument, "the template refuses this conversation: ", arguments["message"].text().bytes());
}

Value strftime_now(const Value&, const Arguments& arguments) {
  const Value& format = arguments["format"];
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 1024> text{};
  const std::size_t size = std::strftime(text.data(), text.size(), format.string().c_str(), &local);
  return Text({text.data(), size}, format.as_text().tag_of(format.string()));
}

constexpr auto functions = std::to_array<Builtin>({
    {"dict", "*", [](const Value&, const Arguments& arguments) -> Value { return make_dict(arguments); }},
    {"raise_exception", "message", raise_exception},
    {"range", "first second step", range},
    {"strftime_now", "format", strftime_now},
});

}  // namespace

Value Builtin::operator()(const Value& self, Arguments arguments) const {
  const StackLevel level;
  std::vector<std::string_view> names;
  for (std::string_view rest = parameters; !rest.empty();) {
    names.push_back(rest.substr(0, rest.find(' ')));
    rest.remove_prefix(std::min(names.back().size() + 1, rest.size()));
  }
  arguments.bind(name, names);
  return function(self, arguments);
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  const auto row = std::ranges::find(table, name, &Builtin::name);
  return row == table.end() ? nullptr : &*row;
}

Dict make_dict(const Arguments& arguments) {
  Dict dict;
  for (const Value& source : arguments.positional) {
    for (const Value& pair : source.is<Dict>() ? source.as_dict().pairs() : source.items()) {
      if (pair.length() != 2) mismatch("a key and a value", pair);
      dict.set(pair.item(0), pair.item(1));
    }
  }
  for (const auto& [name, value] : arguments.named) dict.set(Text(name), value);
  return dict;
}

Dict global_functions() {
  Dict globals;
  for (const Builtin& builtin : functions) {
    const auto call = [&builtin](Arguments arguments) { return builtin({}, std::move(arguments)); };
    globals.set(Text(builtin.name), Value(Function{call}, {}));
  }
  return globals;
}

}  // namespace tegula::jinja
