// Exports a small network for browsers. Usage: example_web FOLDER
#include <tegula/tegula.h>

#include <cstdio>
#include <utility>

namespace tg = tegula;

int main(int argc, char** argv) try {
  const char* folder = argc > 1 ? argv[1] : "site";
  const tg::TensorOptions on_cpu{.dtype = tg::float32, .device = "cpu"};
  const tg::Tensor w = tg::sin(tg::reshape(tg::arange(12, on_cpu), {4, 3}));

  const auto classify = tg::jit([&](const tg::Tensor& x) {
    const tg::Tensor scores = tg::matmul(x, w);
    return std::pair(tg::softmax(scores), tg::argmax(scores, {.axis = -1}));
  });
  tg::export_web(folder, classify, {tg::zeros({2, 4}, on_cpu)}, {.inputs = {"x"}, .outputs = {"odds", "label"}});
  std::printf("Serve %s over HTTP, and open it in a browser.\n", folder);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
