// Trains a convolutional network to tell sine, square, triangle and sawtooth waves apart, at any pitch and phase and
// under noise. The waves are drawn on the device, so it needs no download.
//
//   example_classifier [DEVICE [STEPS [PLOT.svg [CHECKPOINT.safetensors]]]]
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <exception>
#include <fstream>
#include <numbers>
#include <sstream>
#include <stdexcept>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tegula/checkpoint.h"
#include "tegula/jit.h"
#include "tegula/ops.h"
#include "tegula/optim.h"
#include "tegula/random.h"
#include "tegula/transforms.h"

namespace tg = tegula;
using tg::Tensor;

namespace {

constexpr std::int64_t classes = 4, length = 128, channels = 16, taps = 7, batch = 32;

/// The weights and the bias of each layer.
using Model = std::vector<std::pair<Tensor, Tensor>>;

Model new_model(const Tensor& key) {
  Model model;
  for (const tg::Shape& shape : {tg::Shape{channels, 1, taps}, {channels, channels, taps}, {classes, channels, 1}}) {
    const Tensor weights = tg::random::normal(tg::random::fold_in(key, model.size()), shape);
    model.emplace_back(weights * std::sqrt(2.0 / static_cast<double>(shape[1] * shape[2])),
                       tg::zeros({shape[0]}, {.device = key.device()}));
  }
  return model;
}

/// Signals of shape `[count, 1, length]`, and their classes.
std::pair<Tensor, Tensor> draw_waves(const Tensor& key, std::int64_t count) {
  const std::vector<Tensor> keys = tg::random::split(key, 4);
  const tg::Shape each{count, 1, 1};
  const Tensor kind = tg::random::randint(keys[0], 0, classes, each, {.dtype = tg::int32});
  const Tensor period = 16 + 24 * tg::random::uniform(keys[1], each);
  const Tensor turns = tg::arange(length, {.device = key.device()}) / period + tg::random::uniform(keys[2], each);
  const Tensor saw = 2 * (turns - tg::floor(turns)) - 1;
  const Tensor wave = tg::where(kind < 2, tg::where(kind == 0, tg::sin(saw * std::numbers::pi), tg::sign(saw)),
                                tg::where(kind == 2, 2 * tg::abs(saw) - 1, saw));
  return {wave + 0.2 * tg::random::normal(keys[3], wave.shape()), tg::reshape(kind, {count})};
}

Tensor logits_of(const Model& model, const Tensor& signals) {
  Tensor x = tg::relu(tg::conv1d(signals, model[0].first, {.bias = model[0].second}));
  x = tg::relu(tg::conv1d(x, model[1].first, {.bias = model[1].second, .stride = 2}));
  return tg::mean(tg::conv1d(x, model[2].first, {.bias = model[2].second}), {.axis = -1});
}

Tensor loss_of(const Model& model, const Tensor& signals, const Tensor& labels) {
  return tg::cross_entropy(logits_of(model, signals), labels);
}

void show_progress(int done, int steps, float loss) {
  constexpr int width = 40;
  const std::string bar(static_cast<std::size_t>(std::int64_t{width} * done / steps), '#');
  std::fprintf(stderr, "\r[%-*s] %d/%d  loss %.3f%s", width, bar.c_str(), done, steps, loss, done == steps ? "\n" : "");
}

void plot(const std::string& path, const std::vector<float>& losses) {
  const double top = std::ceil(*std::ranges::max_element(losses) * 2) / 2;
  std::ofstream file(path);
  file
      << R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="-50 -20 680 360" font-family="sans-serif" font-size="13">)"
      << R"(<rect x="-50" y="-20" width="680" height="360" fill="white"/>)"
      << R"(<path d="M0 0V300H600" fill="none" stroke="black"/>)"
      << R"(<g text-anchor="end"><text x="-6" y="5">)" << top << R"(</text><text x="-6" y="155">Loss</text>)"
      << R"(<text x="-6" y="305">0</text><text x="315" y="320">Step</text><text x="600" y="320">)" << losses.size()
      << R"(</text></g><polyline fill="none" stroke="steelblue" points=")";
  for (double step = 0; const float loss : losses) {
    file << 600 * ++step / static_cast<double>(losses.size()) << ',' << 300 * (1 - loss / top) << ' ';
  }
  file << "\"/></svg>\n";
  if (!file.flush()) throw std::runtime_error("cannot write " + path);
}

}  // namespace

int main(int argc, char** argv) try {
  const tg::Device device = tg::device(argc > 1 ? argv[1] : "auto");
  int steps = 400;
  if (argc > 2 && !(std::istringstream(argv[2]) >> steps && steps > 0)) {
    throw std::invalid_argument("STEPS must be a number from 1 up");
  }
  const std::string plot_path = argc > 3 ? argv[3] : "classifier.svg";

  const std::vector<Tensor> keys = tg::random::split(tg::random::key(0, device), 3);
  const tg::optim::AdamW optimizer;
  Model model = new_model(keys[0]);
  tg::optim::State state = optimizer.init(model);

  // One program draws the batch, runs forward and back, and updates the model in place.
  const auto step = tg::jit(
      [&](const Model& weights, const tg::optim::State& before, const Tensor& lr) {
        const auto [signals, labels] = draw_waves(tg::random::fold_in(keys[1], before.first), batch);
        const auto [loss, gradients] = tg::value_and_grad(loss_of)(weights, signals, labels);
        const auto [moved, after] =
            optimizer.update(weights, tg::optim::clip_grad_norm(gradients, 1).first, before, lr);
        return std::tuple(moved, after, loss);
      },
      {.donate = {0, 1}});

  std::vector<float> losses;
  for (int done = 0; done < steps; ++done) {
    auto [moved, after, loss] = step(std::move(model), std::move(state), 0.02 * (steps - done) / steps);
    model = std::move(moved);
    state = std::move(after);
    losses.push_back(loss.item<float>());
    show_progress(done + 1, steps, losses.back());
  }
  plot(plot_path, losses);
  if (argc > 4) tg::save_checkpoint(argv[4], std::tuple(model, state, keys[1]));

  const auto [signals, labels] = draw_waves(keys[2], 512);
  const Tensor accuracy = tg::mean(tg::argmax(logits_of(model, signals), {.axis = -1}) == labels);
  std::printf("%.1f%% of new waves are classed correctly. The plot is in %s.\n", 100 * accuracy.item<double>(),
              plot_path.c_str());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
