#include "serve/metrics.h"

#include <algorithm>

#include "core/text.h"

namespace tegula::serve {

void Metrics::count_response(int status) {
  const std::scoped_lock lock(mutex_);
  ++responses_[status];
}

void Metrics::observe(Histogram& histogram, Clock::time_point start) {
  const auto elapsed = std::chrono::duration_cast<std::chrono::microseconds>(Clock::now() - start);
  const std::scoped_lock lock(mutex_);
  ++histogram.counts[std::ranges::lower_bound(bounds, std::chrono::duration<double>(elapsed).count()) - bounds.begin()];
  histogram.microseconds += elapsed.count();
}

std::string Metrics::report(const std::optional<llm::EngineStats>& engine) const {
  std::string text;
  const auto describe = [&](std::string_view name, std::string_view type, std::string_view help) {
    text += str("# HELP tegula_", name, ' ', help, "\n# TYPE tegula_", name, ' ', type, '\n');
  };
  const auto add = [&](std::string_view name, std::int64_t value, std::string_view help) {
    describe(name, name.ends_with("_total") ? "counter" : "gauge", help);
    text += str("tegula_", name, ' ', value, '\n');
  };
  const auto add_histogram = [&](std::string_view name, const Histogram& histogram, std::string_view help) {
    describe(name, "histogram", help);
    std::int64_t count = 0;
    for (std::size_t i = 0; i < histogram.counts.size(); ++i) {
      count += histogram.counts[i];
      text += str("tegula_", name, "_bucket{le=\"", i < bounds.size() ? str(bounds[i]) : "+Inf", "\"} ", count, '\n');
    }
    text += str("tegula_", name, "_sum ", histogram.microseconds, "e-6\ntegula_", name, "_count ", count, '\n');
  };

  const std::scoped_lock lock(mutex_);
  describe("responses_total", "counter", "Responses to requests to the models, by HTTP status.");
  for (const auto& [status, count] : responses_)
    text += str("tegula_responses_total{status=\"", status, "\"} ", count, '\n');
  if (!engine) return text;
  add_histogram("time_to_first_token_seconds", first_token_, "From a request's arrival to its first token.");
  add_histogram("request_duration_seconds", last_token_, "From a request's arrival to its last token.");
  add("requests_running", engine->running, "Generations in the batch.");
  add("requests_waiting", engine->waiting, "Generations in the queue.");
  add("prompt_tokens_total", engine->prompt_tokens, "Tokens of prompts.");
  add("cached_tokens_total", engine->cached_tokens, "Tokens of prompts that were in the cache.");
  add("generated_tokens_total", engine->generated_tokens, "Tokens that were generated.");
  add("preemptions_total", engine->preemptions, "Times that a generation gave up its pages.");
  add("cache_pages_used", engine->pages_used, "Pages of running generations.");
  add("cache_pages_free", engine->pages_free, "All other pages.");
  add("cache_bytes", engine->cache_nbytes, "The memory of the KV cache.");
  return text;
}

}  // namespace tegula::serve
