// Models, sessions, engines and generations.
#include "tegula/llm.h"

#include <nanobind/stl/pair.h>

#include "tegula/engine.h"
#include "text.h"

namespace tegula::python {
namespace {

using llm::Completion;
using llm::Engine;
using llm::EngineStats;
using llm::GenerateOptions;
using llm::Generation;
using llm::Logprobs;
using llm::Model;
using llm::Progress;
using llm::Session;
using llm::TokenId;

void bind_model(nb::module_& module) {
  nb::class_<Model>(module, "Model", "A language model's weights on a device. Threads and sessions may share it.")
      .def("__call__", &Model::operator(), "ids"_a, WithoutGil(),
           "The float32 logits [batch, length, vocab_size] for integer token `ids` [batch, length].")
      .def_prop_ro("device", &Model::device)
      .def_prop_ro("dtype", &Model::dtype)
      .def_prop_ro("vocab_size", &Model::vocab_size)
      .def_prop_ro("context_length", &Model::context_length, "The most tokens that it was trained to see at once.")
      .def_prop_ro("nbytes", &Model::nbytes, "The memory that its weights take.")
      .def_prop_ro("eos_token_ids", &Model::eos_token_ids, "The tokens that end a generation.")
      .def_prop_ro("has_tokenizer", &Model::has_tokenizer, "Without one, a model still works on token ids.")
      .def_prop_ro("tokenizer", &Model::tokenizer, nb::rv_policy::copy, "If it has none, raises the reason.");

  module.def(
      "load",
      [](const Path& name_or_path, const std::optional<DeviceLike>& device, std::optional<Dtype> dtype,
         const std::optional<Path>& adapter) {
        llm::LoadOptions options{tensor_options({}, device).device, dtype};
        if (adapter) options.adapter = resolve_model(*adapter, /*weights=*/true, hub::Kind::adapter);
        return llm::load(resolve_model(name_or_path, /*weights=*/true), options);
      },
      "name_or_path"_a, nb::kw_only(), "device"_a = nb::none(), "dtype"_a = nb::none(), "adapter"_a = nb::none(),
      WithoutGil(),
      "The model in a folder or a GGUF file, or of that name on the Hugging Face hub. By default in the checkpoint's "
      "dtype. `adapter` is a LoRA adapter as PEFT saves it, in a folder or on the hub, to merge into its weights.");
}

std::string next_text(Generation& generation) {
  std::optional<std::string> text = generation.next();
  if (!text) throw nb::stop_iteration();
  return *std::move(text);
}

/// Token by token, so that Ctrl-C is heard.
Completion finish(Generation& generation) {
  while (generation.next_token()) yield_to_interpreter();
  return generation.finish();
}

Progress read_progress(Generation& generation, std::optional<double> timeout) {
  return timeout ? generation.read(std::chrono::duration<double>(*timeout)) : generation.read();
}

void bind_generation(nb::module_& module) {
  nb::class_<Logprobs>(module, "Logprobs",
                       "Natural logarithms of the model's own probabilities, before any setting has changed them.")
      .def_ro("logprob", &Logprobs::logprob, "Of the token that was chosen.")
      .def_ro("top", &Logprobs::top, "Pairs of a token and its log-probability, from the likeliest down.");

  nb::class_<Progress>(module, "Progress", "What a generation has made since it was last read.")
      .def_ro("text", &Progress::text)
      .def_ro("tokens", &Progress::tokens)
      .def_ro("logprobs", &Progress::logprobs, nb::rv_policy::copy)
      .def_prop_ro(
          "stop_reason",
          [](const Progress& self) -> std::optional<std::string> {
            if (!self.stop_reason) return {};
            return std::string(to_string(*self.stop_reason));
          },
          "None until the end.");

  nb::class_<Completion>(module, "Completion", "What a generation made.")
      .def_ro("text", &Completion::text, "Without special tokens, and empty if the model has no tokenizer.")
      .def_ro("prompt_tokens", &Completion::prompt_tokens)
      .def_ro("tokens", &Completion::tokens, "Those that were added, with the one that ended the text.")
      .def_prop_ro(
          "stop_reason", [](const Completion& self) { return std::string(to_string(self.stop_reason)); },
          "'eos', 'stop_string', 'max_tokens', 'context_full' or 'cancelled'.")
      .def_ro("cached_tokens", &Completion::cached_tokens, "How many of the prompt's tokens were in the cache already.")
      .def_ro("logprobs", &Completion::logprobs, nb::rv_policy::copy, "One for each token, if they were asked for.")
      .def_ro("prefill_tokens_per_s", &Completion::prefill_tokens_per_s)
      .def_ro("decode_tokens_per_s", &Completion::decode_tokens_per_s)
      .def("__repr__", [](const Completion& self) {
        return str("Completion(text=", nb::repr(nb::cast(self.text)).c_str(), ", stop_reason='",
                   to_string(self.stop_reason), "')");
      });

  nb::class_<Generation>(module, "Generation",
                         "An iterator of text in whole characters, which is read as it is generated.")
      .def(
          "__iter__", [](Generation& self) -> Generation& { return self; }, nb::rv_policy::none)
      .def("__next__", next_text, WithoutGil())
      .def("next_token", &Generation::next_token, WithoutGil(), "The next token, or None at the end.")
      .def("read", read_progress, "timeout"_a = nb::none(), WithoutGil(),
           "All that has not been read yet. It waits until there is a token or the end, or for `timeout` seconds.")
      .def("finish", finish, WithoutGil(), "Waits for whatever is left.")
      .def("cancel", &Generation::cancel, "Ends it before the next token that is read. Any thread may call this.");
}

using Strings = std::variant<std::string, std::vector<std::string>>;
using Schema = std::variant<std::string, JsonObject>;

std::optional<std::vector<std::string>> to_list(const std::optional<Strings>& strings) {
  if (!strings) return {};
  if (const auto* one = std::get_if<std::string>(&*strings)) return std::vector{*one};
  return std::get<std::vector<std::string>>(*strings);
}

std::optional<std::string> to_text(const std::optional<Schema>& schema) {
  if (!schema) return {};
  if (const auto* text = std::get_if<std::string>(&*schema)) return *text;
  const GilAcquire acquired;
  return to_json(std::get<JsonObject>(*schema));
}

/// Binds `start` as a method that takes the options as keywords.
template <class Prompt, class Source>
void bind_start(nb::class_<Source>& source, const char* name, const char* parameter, const char* doc,
                std::type_identity_t<Generation (*)(Source&, const Prompt&, const GenerateOptions&)> start) {
  using Integer = std::optional<std::int64_t>;
  using Real = std::optional<double>;
  source.def(
      name,
      [start](Source& self, const Prompt& prompt, Integer max_tokens, Real repetition_penalty, Real temperature,
              Integer top_k, Real top_p, std::optional<std::uint64_t> seed, bool ignore_eos, Real min_p,
              Real presence_penalty, Real frequency_penalty, const std::optional<std::map<TokenId, double>>& logit_bias,
              Integer no_repeat_ngram_size, const std::optional<Strings>& stop_strings, Integer logprobs,
              const std::optional<Schema>& json_schema, const std::optional<std::string>& regex,
              const std::optional<llm::Grammar>& grammar, bool keep_special_tokens) {
        GenerateOptions options{max_tokens, repetition_penalty, temperature, top_k, top_p, seed, ignore_eos};
        options.min_p = min_p;
        options.presence_penalty = presence_penalty;
        options.frequency_penalty = frequency_penalty;
        if (logit_bias) options.logit_bias = *logit_bias;
        options.no_repeat_ngram_size = no_repeat_ngram_size;
        options.stop_strings = to_list(stop_strings);
        options.logprobs = logprobs;
        options.json_schema = to_text(json_schema);
        options.regex = regex;
        options.grammar = grammar;
        options.keep_special_tokens = keep_special_tokens;
        return start(self, prompt, options);
      },
      nb::arg(parameter), nb::kw_only(), "max_tokens"_a = nb::none(), "repetition_penalty"_a = nb::none(),
      "temperature"_a = nb::none(), "top_k"_a = nb::none(), "top_p"_a = nb::none(), "seed"_a = nb::none(),
      "ignore_eos"_a = false, "min_p"_a = nb::none(), "presence_penalty"_a = nb::none(),
      "frequency_penalty"_a = nb::none(), "logit_bias"_a = nb::none(), "no_repeat_ngram_size"_a = nb::none(),
      "stop_strings"_a = nb::none(), "logprobs"_a = nb::none(), "json_schema"_a = nb::none(), "regex"_a = nb::none(),
      "grammar"_a = nb::none(), "keep_special_tokens"_a = false, WithoutGil(), doc);
}

/// For callers that have released the GIL.
std::string read_text(const nb::str& text) {
  const GilAcquire acquired;
  return to_utf8(text);
}

std::optional<llm::ChatPrompt> read_chat_prompt(const nb::str& text) {
  const GilAcquire acquired;
  return to_chat_prompt(text);
}

template <class Source>
void bind_generate(nb::class_<Source>& source) {
  bind_start<nb::str>(source, "generate", "prompt",
                      "Continues a text. Settings that are left out come from the model's generation_config.json.",
                      [](auto& self, const auto& prompt, const auto& options) {
                        const std::optional<llm::ChatPrompt> chat = read_chat_prompt(prompt);
                        return chat ? self.generate(*chat, options) : self.generate(read_text(prompt), options);
                      });
  bind_start<std::vector<TokenId>>(
      source, "generate", "prompt", "Continues a list of token ids.",
      [](auto& self, const auto& prompt, const auto& options) { return self.generate(prompt, options); });
}

MessageList conversation_of(const Session& session) {
  return from_messages([&] {
    const GilRelease released;
    return session.messages();
  }());
}

void bind_session(nb::module_& module) {
  nb::class_<Session> session(module, "Session",
                              "A model with a KV cache, from which each prompt reuses what it shares with the last. "
                              "One generation runs at a time: starting another cancels it.");
  session
      .def(
          "__init__",
          [](Session* self, const Model& model, std::optional<std::int64_t> context, std::optional<std::string> system,
             std::optional<bool> enable_thinking, const std::optional<Tools>& tools) {
            new (self) Session(model, {context, std::move(system), enable_thinking, to_tools(tools)});
          },
          "model"_a, nb::kw_only(), "context"_a = nb::none(), "system"_a = nb::none(), "enable_thinking"_a = nb::none(),
          "tools"_a = nb::none(),
          "`context` bounds the tokens of prompt and output together. `system` opens a chat, in which the model may "
          "call `tools`.")
      .def_prop_ro("model", &Session::model, nb::rv_policy::copy)
      .def_prop_ro("messages", conversation_of, "A copy of the conversation.")
      .def_prop_ro("cache_nbytes", &Session::cache_nbytes, WithoutGil(), "The memory that the KV cache takes now.")
      .def("reset", &Session::reset, WithoutGil(),
           "Forgets the conversation, but for the system message, and frees the cache.")
      .def(
          "explain",
          [](const Session& self, const std::string& emit, const std::optional<Target>& target,
             const std::optional<std::string>& after) { return self.explain(explain_options(emit, target, after)); },
          nb::kw_only(), "emit"_a = "graph", "target"_a = nb::none(), "after"_a = nb::none(), WithoutGil(),
          "The program that makes each token.");

  bind_generate(session);
  bind_start<nb::str>(
      session, "chat", "message", "Adds the user's message to the conversation, and then the reply as it is read.",
      [](auto& self, const auto& message, const auto& options) { return self.chat(read_text(message), options); });
  bind_start<Conversation>(
      session, "chat", "messages", "Replies to messages, which replace the conversation.",
      [](auto& self, const auto& messages, const auto& options) { return self.chat(to_messages(messages), options); });
}

void bind_engine(nb::module_& module) {
  nb::class_<EngineStats>(module, "EngineStats", "What an engine holds now, and totals since it was made.")
      .def_ro("running", &EngineStats::running)
      .def_ro("waiting", &EngineStats::waiting)
      .def_ro("page_tokens", &EngineStats::page_tokens, "The tokens that a page of the KV cache holds.")
      .def_ro("pages_used", &EngineStats::pages_used, "Those of running requests.")
      .def_ro("pages_free", &EngineStats::pages_free)
      .def_ro("pages_cached", &EngineStats::pages_cached, "The free pages whose prefixes may be used again.")
      .def_ro("cache_nbytes", &EngineStats::cache_nbytes)
      .def_ro("requests", &EngineStats::requests)
      .def_ro("steps", &EngineStats::steps)
      .def_ro("prompt_tokens", &EngineStats::prompt_tokens)
      .def_ro("cached_tokens", &EngineStats::cached_tokens, "The prompts' tokens that were found in the cache.")
      .def_ro("generated_tokens", &EngineStats::generated_tokens)
      .def_ro("preemptions", &EngineStats::preemptions, "How often a request gave up its pages to older ones.");

  nb::class_<Engine> engine(module, "Engine",
                            "Runs many generations at once, on a thread of its own, with one KV cache for them all.");
  const llm::EngineOptions usual;
  engine
      .def(
          "__init__",
          [](Engine* self, const Model& model, std::optional<std::int64_t> context,
             std::optional<std::int64_t> cache_tokens, std::int64_t max_sequences, std::int64_t max_waiting) {
            new (self) Engine(model, {context, cache_tokens, max_sequences, max_waiting});
          },
          "model"_a, nb::kw_only(), "context"_a = nb::none(), "cache_tokens"_a = nb::none(),
          "max_sequences"_a = usual.max_sequences, "max_waiting"_a = usual.max_waiting, WithoutGil(),
          "`context` bounds the tokens of one request, and `cache_tokens` those of all. `max_sequences` requests run "
          "at "
          "once, and `max_waiting` more may wait.")
      .def_prop_ro("model", &Engine::model, nb::rv_policy::copy)
      .def_prop_ro("context", &Engine::context, "The most tokens of one request.")
      .def("stats", &Engine::stats, "Does not wait for the device.");
  bind_generate(engine);
}

}  // namespace

void bind_llm(nb::module_& module) {
  bind_model(module);
  bind_generation(module);
  bind_session(module);
  bind_engine(module);
}

}  // namespace tegula::python
