// The command line's grammar and exit status.
#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <limits>
#include <map>
#include <string>

#include "chat.h"
#include "commands.h"
#include "devices.h"
#include "interrupt.h"
#include "perplexity.h"
#include "run.h"
#include "serve.h"

namespace tegula::cli {
namespace {

constexpr int error_status = 1;
constexpr int usage_status = 2;
constexpr const char* language_model = "A folder, a GGUF file, or the name of either on the Hugging Face hub";

/// Takes the numbers from `least` to `most`, which `wanted` puts in words.
CLI::Validator number(const std::string& wanted, double least, double most = std::numeric_limits<double>::max()) {
  const auto find_fault = [=](const std::string& text) {
    char* end = nullptr;
    const double value = std::strtod(text.c_str(), &end);
    return !text.empty() && *end == '\0' && value >= least && value <= most ? "" : text + " is not " + wanted;
  };
  return {find_fault, ""};
}

void add_model(CLI::App& command, ModelArguments& model, const std::string& description) {
  command.add_option("MODEL", model.name, description)->required();
  command.add_option("--device", model.device, "auto, cpu, cuda, cuda:1, vulkan, webgpu, ...")->capture_default_str();
}

void add_inputs(CLI::App& command, RunArguments& arguments) {
  command.add_option("--input", arguments.inputs, "NAME=FILE.npy, or an .npz file that names the ONNX model's inputs");
}

void add_load_options(CLI::App& command, ModelArguments& model) {
  command
      .add_option_function<std::string>(
          "--dtype", [&](const std::string& name) { model.dtype = parse_dtype(name); }, "By default the checkpoint's")
      ->check(CLI::IsMember({"float32", "float16", "bfloat16"}));
  command.add_option("--adapter", model.adapter, "A LoRA adapter to merge in: a folder, or a name on the hub");
}

void add_session_options(CLI::App& command, ModelArguments& model) {
  add_load_options(command, model);
  command
      .add_option("--context", model.session.context, "The most tokens of prompt and output; by default the model's")
      ->check(number("2 or more", 2));
}

void add_reply_options(CLI::App& command, llm::GenerateOptions& options) {
  const CLI::Validator not_negative = number("0 or more", 0);
  command.add_option("--max-tokens", options.max_tokens, "By default, until the text ends or the context is full")
      ->check(not_negative);

  const std::string sampling = "Sampling (by default as in the model's generation_config.json)";
  command.add_option("--temperature", options.temperature, "0 takes the likeliest token")
      ->check(not_negative)
      ->group(sampling);
  command.add_option("--top-k", options.top_k, "Keep the k likeliest tokens; 0 keeps all")
      ->check(not_negative)
      ->group(sampling);
  command.add_option("--top-p", options.top_p, "Keep the likeliest tokens up to this probability")
      ->check(number("from 0 to 1", 0, 1))
      ->group(sampling);
  command.add_option("--min-p", options.min_p, "Keep the tokens that are this fraction as likely as the likeliest")
      ->check(number("from 0 to 1", 0, 1))
      ->group(sampling);
  command.add_option("--repetition-penalty", options.repetition_penalty, "Above 1, discourages repeating a token")
      ->check(number("positive", std::numeric_limits<double>::min()))
      ->group(sampling);
  command.add_option("--seed", options.seed, "By default a fresh one")->check(not_negative)->group(sampling);
}

void add_generate_options(CLI::App& command, ModelArguments& model, GenerateArguments& arguments) {
  command
      .add_option("--prompt", arguments.prompt,
                  "The text to continue, or with --chat to answer; - reads standard input")
      ->required();
  CLI::Option* chat = command.add_flag("--chat", arguments.chat, "Put the prompt in the model's chat format");
  command.add_option("--system", model.session.system, "The chat's system message; - reads standard input")
      ->needs(chat);
  command.add_flag("--json", arguments.json, "Print the text, the token ids and the speeds as one JSON object");
  add_reply_options(command, arguments.options);
}

void add_chat_options(CLI::App& command, ModelArguments& model, llm::GenerateOptions& options) {
  add_model(command, model, language_model);
  add_session_options(command, model);
  command.add_option("--system", model.session.system, "The system message");
  command.add_flag("--think,!--no-think", model.session.enable_thinking,
                   "Whether a model that can reason first does so; by default its template decides");
  add_reply_options(command, options);
}

void add_perplexity_options(CLI::App& command, ModelArguments& model, PerplexityArguments& arguments) {
  add_model(command, model, language_model);
  command.add_option("FILE", arguments.file, "Text in UTF-8; - reads standard input")->required();
  add_load_options(command, model);
  command.add_option("--context", arguments.context, "The tokens of one window; by default 512")
      ->check(number("2 or more", 2));
  command.add_option("--stride", arguments.stride, "How far the window moves; by default half its size")
      ->check(number("1 or more", 1));
  command.add_flag("--json", arguments.json, "Print the result as one JSON object");
}

void add_serve_options(CLI::App& command, ModelArguments& model, ServeArguments& arguments) {
  add_model(command, model, "A language model or an embedding model: a folder, a GGUF file, or a name on the hub");
  add_load_options(command, model);
  command.add_option("--name", arguments.name, "What requests call the model; by default MODEL");
  command.add_option("--embedding-model", arguments.embedding_model, "One to serve beside a language model");

  serve::Options& server = arguments.server;
  command.add_option("--host", server.host, "Any address but loopback needs an API key")->capture_default_str();
  command.add_option("--port", server.port, "0 takes a free one")
      ->check(number("from 0 to 65535", 0, 65535))
      ->capture_default_str();
  command.add_option("--api-key", server.api_key, "What requests must bear; other users can read a command line")
      ->envname("TEGULA_API_KEY");
  command.add_option("--allow-host", server.allowed_hosts, "A name by which clients reach the server")
      ->allow_extra_args(false);
  command
      .add_option("--allow-origin", server.allowed_origins, "A site whose pages may call it, as https://app.example")
      ->allow_extra_args(false);

  llm::EngineOptions& engine = arguments.engine;
  command.add_option("--context", engine.context, "The most tokens of a request; by default the model's")
      ->check(number("2 or more", 2));
  command.add_option("--cache-tokens", engine.cache_tokens, "The size of the shared KV cache; by default it grows")
      ->check(number("2 or more", 2));
  command.add_option("--max-sequences", engine.max_sequences, "How many requests run at once")
      ->check(number("from 1 to 4096", 1, 4096))
      ->capture_default_str();
  command.add_option("--max-waiting", engine.max_waiting, "How many more may wait; the rest get 429")
      ->check(number("from 0 to 16384", 0, 16384))
      ->capture_default_str();
}

/// Reads each NAME=1,128. A scalar is NAME=.
std::map<std::string, Shape> parse_shapes(const std::vector<std::string>& arguments) {
  std::map<std::string, Shape> shapes;
  for (const std::string& argument : arguments) {
    const auto wrong = [&] { return CLI::ValidationError("--shape", argument + " is not like NAME=1,128"); };
    const std::size_t equals = argument.rfind('=');
    if (equals == std::string::npos) throw wrong();
    Shape shape;
    const char* const end = argument.data() + argument.size();
    for (const char* at = argument.data() + equals + 1; at != end;) {
      if (!shape.empty() && *at++ != ',') throw wrong();
      const auto [next, error] = std::from_chars(at, end, shape.emplace_back());
      if (error != std::errc() || shape.back() < 0) throw wrong();
      at = next;
    }
    const std::string name = argument.substr(0, equals);
    if (!shapes.emplace(name, shape).second) throw CLI::ValidationError("--shape", name + " is given twice");
  }
  return shapes;
}

void add_export_options(CLI::App& command, std::string& model, ExportArguments& arguments) {
  command.add_option("MODEL", model, "An .onnx file")->required();
  command.add_option("--web", arguments.folder, "The folder to write")->required();
  command.add_option_function<std::vector<std::string>>(
      "--shape", [&](const std::vector<std::string>& words) { arguments.shapes = parse_shapes(words); },
      "NAME=1,128: an input's shape, which also fixes the extents of the same names in the others");
  command.add_option("--input", arguments.inputs, "NAME=FILE.npy, or an .npz file: arrays whose shapes to take");
}

/// A command that can stop cleanly sets `stop`. Ctrl-C ends the others at once.
int run(int argc, char** argv, std::stop_token& stop) {
  CLI::App app("Runs language models and ONNX models on CUDA, Vulkan, WebGPU and the CPU.", "tegula");
  app.set_version_flag("--version", TEGULA_VERSION);
  app.require_subcommand(0, 1);
  ModelArguments model;

  CLI::App& devices_command = *app.add_subcommand("devices", "List the devices here, and say why a back end has none");
  const CLI::Option* check =
      devices_command.add_flag("--check")->description("Describe, test and time each, for a bug report");
  devices_command.callback([&] { check->count() > 0 ? check_devices() : list_devices(); });

  GenerateArguments arguments;
  CLI::App& generate_command = *app.add_subcommand("generate", "Stream text from a language model");
  add_model(generate_command, model, language_model);
  add_session_options(generate_command, model);
  add_generate_options(generate_command, model, arguments);
  generate_command.callback([&] {
    const bool system_is_piped = model.session.system == "-";
    if (system_is_piped && arguments.prompt == "-")
      throw CLI::ValidationError("--system", "--prompt reads standard input already");
    if (system_is_piped) model.session.system = read_text(stdin, "standard input");
    if (arguments.prompt == "-") arguments.prompt = read_text(stdin, "standard input");
    generate(model, arguments, stop = stop_on_interrupt());
  });

  CLI::App& chat_command = *app.add_subcommand("chat", "Talk with a language model");
  add_chat_options(chat_command, model, arguments.options);
  chat_command.callback([&] { chat(model, arguments.options, stop); });

  PerplexityArguments scoring;
  CLI::App& perplexity_command = *app.add_subcommand("perplexity", "Measure how well a language model predicts a text");
  add_perplexity_options(perplexity_command, model, scoring);
  perplexity_command.callback([&] { perplexity(model, scoring, stop = stop_on_interrupt()); });

  ServeArguments serving;
  CLI::App& serve_command = *app.add_subcommand("serve", "Serve a model over OpenAI's HTTP API");
  add_serve_options(serve_command, model, serving);
  serve_command.callback([&] { serve_models(model, serving); });

  RunArguments run_arguments;
  CLI::App& run_command = *app.add_subcommand("run", "Run an ONNX model, or without --input list its inputs");
  add_model(run_command, model, "An .onnx file");
  add_inputs(run_command, run_arguments);
  run_command.add_option("--output", run_arguments.output, "The folder for NAME.npy of each output");
  run_command.add_flag("--profile", run_arguments.profile, "Run it once more, and show each kernel's time");
  run_command.callback([&] { run_onnx(model.name, model.device, run_arguments); });

  const std::map<std::string, Emit> forms{{"graph", Emit::graph}, {"tile", Emit::tile}, {"report", Emit::report},
                                          {"cuda", Emit::cuda},   {"wgsl", Emit::wgsl}, {"spirv", Emit::spirv}};
  std::string form = "graph";
  CLI::App& explain_command = *app.add_subcommand("explain", "Show the program of an ONNX model, or of one token");
  add_model(explain_command, model, "An .onnx file, a language model's folder or GGUF file, or its name on the hub");
  add_session_options(explain_command, model);
  add_inputs(explain_command, run_arguments);
  explain_command.add_option("--emit", form, "The fused graph, its kernels in some form, or a report on them")
      ->check(CLI::IsMember(forms))
      ->capture_default_str();
  std::string after;
  explain_command.add_option("--after", after, "The kernels as this pass of the GPU compiler leaves them");
  explain_command.callback([&] {
    const ExplainOptions options{.emit = forms.at(form), .after = after};
    const bool is_onnx = is_onnx_name(model.name);
    for (const char* option : is_onnx ? std::vector{"--dtype", "--adapter", "--context"} : std::vector{"--input"}) {
      if (explain_command.count(option) > 0) throw CLI::ValidationError(option, "does not apply to this kind of model");
    }
    is_onnx ? explain_onnx(model.name, model.device, run_arguments, options)
            : explain(model, options, stop = stop_on_interrupt());
  });

  ExportArguments export_arguments;
  CLI::App& export_command = *app.add_subcommand("export", "Write an ONNX model as a folder that a browser runs");
  add_export_options(export_command, model.name, export_arguments);
  export_command.callback([&] { export_onnx(model.name, export_arguments); });

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : usage_status;
  }
  if (!app.get_subcommands().empty()) return 0;
  std::fputs(app.help().c_str(), stderr);
  return usage_status;
}

}  // namespace
}  // namespace tegula::cli

int main(int argc, char** argv) {
  namespace cli = tegula::cli;
  std::stop_token stop;
  int status = cli::error_status;
  try {
    status = cli::run(argc, argv, stop);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tegula: %s\n", cli::printable(error.what()).c_str());
  }
  return stop.stop_requested() ? cli::interrupted_status : status;
}
