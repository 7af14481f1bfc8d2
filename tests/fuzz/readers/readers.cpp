// The libFuzzer target for each reader of files, chosen by --reader=NAME. A reader may refuse its input, but only with
// a `tegula::Error` that names the file.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>

#include "core/text.h"
#include "core/utf8.h"
#include "formats/gguf.h"
#include "llm/generation_config.h"
#include "llm/models/families.h"
#include "requests.h"
#include "tegula/io.h"
#include "tegula/onnx.h"
#include "tegula/tokenizer.h"
#include "text/jinja/render.h"

namespace tegula {
namespace {

/// Goes with the process, unless that crashes.
struct Folder {
  std::filesystem::path path = std::filesystem::temp_directory_path() / str("tegula-fuzz-", getpid());

  Folder() { std::filesystem::create_directories(path); }
  ~Folder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }
} const folder;

std::string write(const char* name, std::string_view content) {
  std::string path = folder.path / name;
  unlink(path.c_str());  // Some file systems wait for the disk when a file is overwritten.
  std::ofstream(path, std::ios::binary) << content;
  return path;
}

/// For a reader of several files, whose contents a zero byte parts.
std::string_view take_part(std::string_view& input) {
  const std::string_view part = input.substr(0, input.find('\0'));
  input.remove_prefix(std::min(part.size() + 1, input.size()));
  return part;
}

std::string_view valid_text(std::string_view text) { return text.substr(0, utf8::valid_prefix(text)); }

Device cpu() { return {"cpu", {.threads = 1, .memory_limit = 1 << 26}}; }

void read_tensors(const char* name, std::string_view input) {
  for (const auto& [key, tensor] : load(write(name, input), {cpu()})) {
    if (valid_text(key) != key) throw std::logic_error("a tensor's name is not UTF-8");
  }
}

void use(const llm::Tokenizer& tokenizer, std::string_view given) {
  const std::string text = tokenizer.decode(tokenizer.encode(given));
  if (valid_text(text) != text) throw std::logic_error("decoded text is not UTF-8");
  if (tokenizer.has_chat_template()) tokenizer.apply_chat_template({{llm::Message{"user", text}}});
}

void read_tokenizer(std::string_view input) {
  const std::string path = write("tokenizer.json", take_part(input));
  const std::string_view config = take_part(input);
  write("tokenizer_config.json", config.empty() ? "{}" : config);
  use(llm::Tokenizer(path), valid_text(input));
}

void read_template(std::string_view input) try {
  const auto message = [](std::string role, std::string content) {
    return jinja::Dict{{"role", std::move(role)}, {"content", std::move(content)}};
  };
  const jinja::List messages{message("system", " Be brief.\n"), message("user", "What is 瓦?"),
                             message("assistant", "<think>A tile.</think>Tegula.")};
  const std::string text = jinja::render(valid_text(input), {{"messages", messages}, {"tools", jinja::None{}}}).bytes();
  if (valid_text(text) != text) throw std::logic_error("a prompt is not UTF-8");
} catch (const Error& error) {
  fail(error.code(), folder.path.string(), ": ", error.what());  // As the tokenizer adds the file's name.
}

void inspect_model(const std::string& path, const llm::Settings& settings, StoredTensors tensors) {
  llm::Checkpoint checkpoint(path, settings);
  checkpoint.set_tensors(std::move(tensors));
  llm::load_decoder(llm::find_family(settings), {checkpoint, cpu(), {}, llm::Loader::Mode::inspect});
}

/// It ends at the first weight, by when a family has read its settings.
void read_config(std::string_view input) {
  const std::string path = write("config.json", input);
  const Json json = Json::read(path);
  llm::read_generation_config(json, json);
  inspect_model(path, llm::Settings::of_transformers(json), {});
}

/// All that a language model reads of a GGUF file, but for its weights.
void read_gguf_model(std::string_view input) {
  const std::string path = write("model.gguf", input);
  const Gguf file = read_gguf(path);
  llm::read_gguf_generation_config(file.metadata);
  use(llm::Tokenizer(path), " a tile, 瓦 12<s>");
  inspect_model(path, llm::Settings::of_gguf(file.metadata), file.tensors);
}

using Reader = void (*)(std::string_view);
const std::map<std::string_view, Reader> readers{
    {"safetensors", [](std::string_view input) { read_tensors("model.safetensors", input); }},
    {"numpy", [](std::string_view input) { read_tensors("arrays.npz", input); }},
    {"gguf", [](std::string_view input) { read_tensors("model.gguf", input); }},
    {"gguf_model", read_gguf_model},
    {"onnx", [](std::string_view input) { onnx::load(write("model.onnx", input), {cpu()}); }},
    {"tokenizer", read_tokenizer},
    {"template", read_template},
    {"config", read_config},
    {"request", read_request},
    {"schema", read_schema},
    {"regex", read_regex},
};

Reader chosen = nullptr;

}  // namespace
}  // namespace tegula

extern "C" {

int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  for (const std::string_view argument : std::span(*arguments, *count)) {
    for (const auto& [name, reader] : tegula::readers) {
      if (argument == tegula::str("--reader=", name)) tegula::chosen = reader;
    }
  }
  if (tegula::chosen != nullptr) return 0;
  for (const auto& [name, reader] : tegula::readers) std::puts(tegula::str("--reader=", name).c_str());
  std::exit(2);
}

int LLVMFuzzerTestOneInput(const char* data, std::size_t size) try {
  tegula::chosen({data, size});
  return 0;
} catch (const tegula::Error& error) {
  const bool names_file = std::string_view(error.what()).find(tegula::folder.path.native()) != std::string_view::npos;
  if (error.code() == tegula::ErrorCode::internal || !names_file) throw;
  return 0;
}

}  // extern "C"
