#include "text/gguf_word_rules.h"

#include <algorithm>

#include "core/text.h"
#include "text/pre_tokenizer.h"

namespace tegula::llm {
namespace {

// The parts that patterns share, as macros so that they join into one literal.
#define CONTRACTION R"((?i:'s|'t|'re|'ve|'m|'ll|'d))"
#define LEAD R"([^\r\n\p{L}\p{N}]?)"
#define UPPER R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])"
#define LOWER R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])"
#define SPACES R"(|\s*[\r\n]+|\s+(?!\S)|\s+)"
#define WORDS(digits) CONTRACTION "|" LEAD R"(\p{L}+|)" digits R"(| ?[^\s\p{L}\p{N}]+[\r\n]*)" SPACES
#define CASED_WORDS(ending, digits) \
  LEAD UPPER "*" LOWER "+" ending "|" LEAD UPPER "+" LOWER "*" ending "|" digits R"(| ?[^\s\p{L}\p{N}]+[\r\n/]*)" SPACES

constexpr std::string_view qwen2_words = WORDS(R"(\p{N})");
constexpr std::string_view llama3_words = WORDS(R"(\p{N}{1,3})");
constexpr std::string_view qwen35_words =
    CONTRACTION "|" LEAD R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)" SPACES;
constexpr std::string_view tekken_words = CASED_WORDS("", R"(\p{N})");
constexpr std::string_view gpt4o_words = CASED_WORDS(CONTRACTION "?", R"(\p{N}{1,3})");
constexpr std::string_view deepseek3_words =
    R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*)" SPACES;

// DeepSeek's first tokenizers list the cased letters, but for these ranges.
constexpr std::string_view deepseek_letters =
    R"(\s?(?:(?![\x{560}-\x{588}\x{10C7}-\x{10FF}\x{1C80}-\x{1C8A}\x{2D00}-\x{2D2D}\x{A790}-\x{A7FF}\x{AB30}-\x{AB68})"
    R"(\x{10570}-\x{105BC}\x{10D50}-\x{10D85}\x{16E40}-\x{1DFFF}])[\p{Lu}\p{Ll}\p{Lt}])+)";
constexpr std::string_view deepseek_signs =
    R"(\s?[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F}\x{3000}-\x{3002}]+)";
constexpr std::string_view deepseek_scripts = R"([\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}]+)";

constexpr auto word_rules = std::to_array<WordRule>({
    {"gpt-2 phi-2 gigachat mellum jais granite-docling", {gpt2_words}},
    {.names = "mpt olmo", .patterns = {gpt2_words}, .composes = true},
    {"smollm starcoder refact codeshell", {R"(\p{N})", gpt2_words}},
    {.names = "command-r", .patterns = {R"(\p{N})", gpt2_words}, .composes = true},
    {"falcon", {R"([\p{P}$+<=>^~|`]+)", gpt2_words, "[0-9][0-9][0-9]"}},
    {"dbrx smaug-bpe", {llama3_words}},
    {.names = "glm4 chatglm-bpe", .patterns = {llama3_words}, .whole_words = true},
    {.names = "llama-bpe llama3 llama-v3 lfm2", .patterns = {llama3_words}, .whole_words = true, .adds_bos = true},
    {"stablelm2", {qwen2_words}},
    {.names = "qwen2 deepseek-r1-qwen", .patterns = {qwen2_words}, .composes = true},
    {.names = "qwen35", .patterns = {qwen35_words}, .composes = true},
    {.names = "tekken pixtral", .patterns = {tekken_words}, .whole_words = true, .adds_bos = true},
    {.names = "gpt-4o llama4", .patterns = {gpt4o_words}, .whole_words = true},
    {"deepseek-coder", {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", deepseek_scripts, R"(\p{N})"}},
    {"deepseek-llm", {R"([\r\n])", deepseek_letters, deepseek_signs, R"(\s+$)", deepseek_scripts, R"(\p{N})"}},
    {"deepseek-v3", {R"(\p{N}{1,3})", R"([\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+)", deepseek3_words}},
});

}  // namespace

const WordRule* find_word_rule(std::string_view name) {
  const auto rule = std::ranges::find_if(word_rules, [&](const WordRule& each) {
    return str(' ', each.names, ' ').find(str(' ', name, ' ')) != std::string::npos;
  });
  return rule == word_rules.end() ? nullptr : &*rule;
}

}  // namespace tegula::llm
