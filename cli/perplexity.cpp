#include "perplexity.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <memory>
#include <numeric>
#include <system_error>
#include <vector>

#include "tegula/error.h"
#include "tegula/ops/loss.h"
#include "tegula/ops/manipulation.h"

namespace tegula::cli {
namespace {

using Tokens = std::vector<llm::TokenId>;

constexpr std::int64_t default_context = 512;

std::string read_text_file(const std::string& path) {
  if (path == "-") return read_text(stdin, "standard input");
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!file) throw Error(ErrorCode::io, "cannot open " + path + ": " + std::generic_category().message(errno));
  return read_text(file.get(), path);
}

/// The token with which the model expects any text to start.
std::optional<llm::TokenId> opening_token(const llm::Tokenizer& tokenizer) {
  const Tokens frame = tokenizer.encode("");
  return !frame.empty() && frame.front() == tokenizer.bos_token_id() ? tokenizer.bos_token_id() : std::nullopt;
}

/// The sum of the negative log-likelihoods of the last `count` tokens of `window`.
double loss_of(const llm::Model& model, const Tokens& window, std::int64_t count) {
  const std::int64_t length = std::ssize(window) - 1;
  const CrossEntropyOptions options{.reduction = LossReduction::none};
  Tokens targets(window.begin() + 1, window.end());
  std::fill_n(targets.begin(), length - count, options.ignore_index);

  const TensorOptions on_device{.device = model.device()};
  const Tensor logits = model(asarray(Tokens(window.begin(), window.end() - 1), {1, length}, on_device));
  const std::vector<float> losses =
      cross_entropy(reshape(logits, {length, model.vocab_size()}), asarray(targets, {length}, on_device), options)
          .to_vector<float>();
  const double loss = std::accumulate(losses.begin(), losses.end(), 0.0);
  if (!std::isfinite(loss)) {
    throw Error(ErrorCode::out_of_range, "the model's logits are NaN or infinite; try --dtype bfloat16 or float32");
  }
  return loss;
}

}  // namespace

void perplexity(const ModelArguments& model_arguments, const PerplexityArguments& arguments,
                const std::stop_token& stop) {
  const std::string text = read_text_file(arguments.file);
  const llm::Model model = load_model(model_arguments, stop);
  const std::int64_t context = arguments.context.value_or(std::min(default_context, model.context_length()));
  const std::int64_t stride = arguments.stride.value_or(context / 2);
  if (context > model.context_length()) {
    throw Error(ErrorCode::invalid_argument,
                "--context is more than the model's " + std::to_string(model.context_length()) + " tokens");
  }
  if (stride < 1 || stride >= context) {
    throw Error(ErrorCode::invalid_argument, "--stride must be less than the context of " + std::to_string(context));
  }

  const std::optional<llm::TokenId> opening = opening_token(model.tokenizer());
  Tokens tokens = model.tokenizer().encode(text, {.add_special_tokens = false});
  if (opening) tokens.insert(tokens.begin(), *opening);
  const std::int64_t size = std::ssize(tokens);
  if (size < 2) throw Error(ErrorCode::invalid_argument, arguments.file + " is too short: it has no token to predict");

  const bool shows_progress = isatty(STDERR_FILENO) == 1;
  double loss = 0;
  for (std::int64_t done = 1; done < size;) {
    if (stop.stop_requested()) return;
    const std::int64_t end = std::min(size, std::max(context, done + stride));
    Tokens window(tokens.begin() + std::max<std::int64_t>(end - context, 0), tokens.begin() + end);
    if (opening) window.front() = *opening;
    loss += loss_of(model, window, end - done);
    done = end;
    if (!shows_progress) continue;
    std::fprintf(stderr, "\r%" PRId64 " of %" PRId64 " tokens: %.3f %s", done - 1, size - 1,
                 std::exp(loss / static_cast<double>(done - 1)), done == size ? "\n" : "");
  }

  const double mean = loss / static_cast<double>(size - 1);
  const std::string value = std::to_string(std::exp(mean)), count = std::to_string(size - 1);
  print(arguments.json
            ? "{\"perplexity\": " + value + ", \"loss\": " + std::to_string(mean) + ", \"tokens\": " + count +
                  ", \"context\": " + std::to_string(context) + ", \"stride\": " + std::to_string(stride) + "}\n"
            : "perplexity " + value + " over " + count + " tokens\n");
}

}  // namespace tegula::cli
