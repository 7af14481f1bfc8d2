// Tiles share scratch memory and are updated in place. Random programs show whether one is ever overwritten too soon.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

#include "cpu/harness.h"

namespace tegula::test {
namespace {

using namespace lang;

constexpr int side = 24;  // More than one strip.
constexpr int variables = 4;

enum class Kind : std::uint8_t { mix, swap, flip, scramble, roll, spread, repeat, product, loop, branch, until };

struct Statement {
  Kind kind;
  unsigned to, a, b;
  std::vector<Statement> body, otherwise;
};

std::vector<Statement> random_program(std::mt19937& random, int depth) {
  const auto below = [&](unsigned bound) { return static_cast<unsigned>(random() % bound); };
  std::vector<Statement> program(1 + below(5));
  for (Statement& statement : program) {
    const auto kind = static_cast<Kind>(below(static_cast<unsigned>(depth > 0 ? Kind::until : Kind::product) + 1));
    statement = {kind, below(variables), below(variables), below(variables)};
    if (kind >= Kind::loop) statement.body = random_program(random, depth - 1);
    if (kind == Kind::branch) statement.otherwise = random_program(random, depth - 1);
  }
  return program;
}

void record(const std::vector<Statement>& program, std::vector<Tile>& x) {
  const auto corner = [](const Tile& tile) { return reshape(slice(tile, {1, 2}, {1, 1}), {}); };
  for (const Statement& s : program) {
    const Tile a = x[s.a];
    const Tile b = x[s.b];
    switch (s.kind) {
      case Kind::mix: x[s.to] = (a >> 3) + b * 3; break;
      case Kind::swap: std::swap(x[s.to], x[s.a]); break;
      case Kind::flip: x[s.to] = transpose(a); break;
      case Kind::scramble: x[s.to] = reshape(transpose(reshape(a, {2, side * side / 2})), {side, side}); break;
      case Kind::roll: x[s.to] = concat({slice(a, {1, 0}, {side - 1, side}), slice(b, {0, 0}, {1, side})}); break;
      case Kind::spread: x[s.to] = b + sum(a, {.axis = 1, .keepdims = true}); break;
      case Kind::repeat: x[s.to] = broadcast_to(corner(a), {side, side}); break;
      case Kind::product: x[s.to] = dot(a, b, x[s.to]); break;
      case Kind::loop:
        for ([[maybe_unused]] const Tile trip : range(static_cast<int>(s.a))) record(s.body, x);
        break;
      case Kind::branch: if_((corner(a) & 4) == 0, [&] { record(s.body, x); }, [&] { record(s.otherwise, x); }); break;
      case Kind::until: {
        Tile trips = 0;
        while_([&] { return (trips += 1) <= static_cast<int>(s.a); }, [&] { record(s.body, x); });
      }
    }
  }
}

using Matrix = std::array<std::uint32_t, std::size_t{side} * side>;

std::uint32_t element(Kind kind, const Matrix& old, const Matrix& a, const Matrix& b, int i, int j) {
  const int at = i * side + j;
  std::uint32_t total = kind == Kind::product ? old[at] : b[at];
  switch (kind) {
    case Kind::mix: return (a[at] >> 3) + b[at] * 3;
    case Kind::flip: return a[j * side + i];
    case Kind::scramble: return a[at % 2 * (side * side / 2) + at / 2];
    case Kind::roll: return i + 1 < side ? a[at + side] : b[j];
    case Kind::repeat: return a[side + 2];
    default:
      for (int p = 0; p < side; ++p) total += a[i * side + p] * (kind == Kind::product ? b[p * side + j] : 1);
      return total;
  }
}

void interpret(const std::vector<Statement>& program, std::vector<Matrix>& x) {
  for (const Statement& s : program) {
    if (s.kind == Kind::swap) {
      std::swap(x[s.to], x[s.a]);
    } else if (s.kind == Kind::branch) {
      interpret((x[s.a][side + 2] & 4) == 0 ? s.body : s.otherwise, x);
    } else if (s.kind >= Kind::loop) {
      for (unsigned trip = 0; trip < s.a; ++trip) interpret(s.body, x);
    } else {
      Matrix result;
      for (int at = 0; at < side * side; ++at)
        result[at] = element(s.kind, x[s.to], x[s.a], x[s.b], at / side, at % side);
      x[s.to] = result;
    }
  }
}

TEST(CpuScratch, RandomProgramsMatchAnInterpreter) {
  constexpr std::int64_t bytes = sizeof(Matrix) * variables;
  for (int seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    const std::vector<Statement> program = random_program(random, 3);
    std::vector<Matrix> want(variables);
    for (Matrix& matrix : want) std::ranges::generate(matrix, std::ref(random));
    std::vector<std::uint32_t> memory(bytes / sizeof(std::uint32_t));
    for (int i = 0; i < variables; ++i) std::ranges::copy(want[i], &memory[i * want[i].size()]);

    Cpu cpu;
    const Operand operand = cpu.bind(memory, uint32, {variables, side, side});
    cpu.run({}, [&] {
      const View view = output(operand);
      std::vector<Tile> x;
      x.reserve(variables);
      for (int i = 0; i < variables; ++i) x.push_back(load(view, {i, 0, 0}, {side, side}));
      record(program, x);
      for (int i = 0; i < variables; ++i) store(view, {i, 0, 0}, x[i]);
    });
    interpret(program, want);
    for (int i = 0; i < variables; ++i) {
      ASSERT_TRUE(std::equal(want[i].begin(), want[i].end(), &memory[i * want[i].size()])) << "seed " << seed;
    }
  }
}

TEST(CpuScratch, ALoadKeepsItsValuesWhenAnotherArgumentOverwritesThem) {
  Cpu cpu;
  std::vector<int> x{1, 2, 3, 4};
  std::vector<int> y(4);
  const Operand read = cpu.bind(x, int32, {4});
  const Operand written = cpu.bind(x, int32, {4});
  const Operand copy = cpu.bind(y, int32, {4});
  cpu.run({}, [&] {
    const Tile old = load(input(read), {0}, {4});
    store(output(written), {0}, zeros({4}, int32));
    store(output(copy), {0}, old);
  });
  EXPECT_EQ(y, (std::vector{1, 2, 3, 4}));
}

}  // namespace
}  // namespace tegula::test
