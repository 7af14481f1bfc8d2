#include "serve.h"

#include <sys/resource.h>

#include <cstdio>

#include "devices.h"
#include "download.h"
#include "interrupt.h"
#include "tegula/error.h"

namespace tegula::cli {
namespace {

/// Each connection is a file, and the usual limit is 1,024.
void allow_many_files() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

/// By its settings, before any weight is downloaded.
bool is_embedding_model(const std::string& name, const std::stop_token& stop) try {
  return Embedder::recognises(hub::resolve(name, {.weights = false, .stop = stop, .kind = hub::Kind::embedding_model}));
} catch (const Error& error) {
  if (error.code() != ErrorCode::not_found) throw;
  return false;
}

serve::Models load_models(const ModelArguments& model, const ServeArguments& arguments, const std::stop_token& stop) {
  const Device device = open_device(model.device);
  serve::Models models;
  std::optional<std::string> embedding_model = arguments.embedding_model;
  if (!embedding_model && is_embedding_model(model.name, stop)) {
    if (model.dtype || model.adapter || arguments.engine.context || arguments.engine.cache_tokens) {
      throw Error(ErrorCode::invalid_argument,
                  "--dtype, --adapter, --context and --cache-tokens do not apply to an embedding model");
    }
    embedding_model = model.name;
    models.embedder_name = arguments.name.value_or(model.name);
  } else {
    models.engine.emplace(load_model(model, stop), arguments.engine);
    models.name = arguments.name.value_or(model.name);
    models.embedder_name = embedding_model.value_or("");
    // Without a tokenizer this says why, and otherwise it compiles what the first request would wait for.
    models.engine->generate("a", {.max_tokens = 2, .stop = stop}).finish();
  }
  if (embedding_model) models.embedder.emplace(download(*embedding_model, stop, hub::Kind::embedding_model), device);
  return models;
}

}  // namespace

void serve_models(const ModelArguments& model, ServeArguments arguments) {
  const std::stop_token stop = stop_on_interrupt(/*and_termination=*/true);
  allow_many_files();
  arguments.server.max_requests = arguments.engine.max_sequences + arguments.engine.max_waiting;
  arguments.server.on_fault = [](std::string_view fault) {
    std::fprintf(stderr, "tegula: %s\n", printable(fault).c_str());
  };
  serve::Server server(arguments.server);
  serve::Models models = load_models(model, arguments, stop);
  std::fprintf(stderr, "listening on %s\n", server.address().c_str());
  server.run(std::move(models), stop);
}

}  // namespace tegula::cli
