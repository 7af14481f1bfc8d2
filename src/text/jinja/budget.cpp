#include "text/jinja/budget.h"

#include <cstdint>

#include "core/text.h"

namespace tegula::jinja {
namespace {

constexpr int max_stack_levels = 3 * max_depth;

thread_local std::size_t budget_left = SIZE_MAX;
thread_local int stack_levels = 0;

}  // namespace

Budget::Budget(std::size_t bytes) { budget_left = bytes; }
Budget::~Budget() { budget_left = SIZE_MAX; }

void Budget::spend(std::size_t bytes) {
  if (bytes > budget_left) fail(ErrorCode::out_of_range, "the template passes its limit of time and memory");
  budget_left -= bytes;
}

StackLevel::StackLevel() {
  if (stack_levels == max_stack_levels) {
    fail(ErrorCode::out_of_range, "the template's calls nest deeper than ", max_stack_levels, " levels");
  }
  Budget::spend(Budget::step);
  ++stack_levels;
}

StackLevel::~StackLevel() { --stack_levels; }

void refuse(std::string_view what) { fail(ErrorCode::unsupported, what, " is not supported"); }

}  // namespace tegula::jinja
