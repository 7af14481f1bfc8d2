#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tegula::llm {

using TokenId = std::int32_t;
class TokenTries;

/// A function that the assistant has asked to have called.
struct ToolCall {
  std::string name;
  std::string arguments = "{}";  ///< A JSON object.
  std::string id = {};

  friend bool operator==(const ToolCall&, const ToolCall&) = default;
};

struct Message {
  std::string role;  ///< "system", "developer", "user", "assistant", "tool" or "ipython".
  std::string content = {};
  std::vector<std::string> parts = {};  ///< In place of `content`, for a template that takes a list of text parts.
  std::vector<ToolCall> tool_calls = {};
  std::string tool_call_id = {};  ///< Of the call that a tool's message answers.
  /// Empty, or a JSON object with further members as transformers has them, such as "name" or "reasoning_content". It
  /// may hold any of those above instead, but for the role.
  std::string fields = {};

  friend bool operator==(const Message&, const Message&) = default;
};

/// Who wrote a part of a chat's prompt, from the most trusted to the least. System messages, tools and their
/// results count as a user's.
enum class Author : std::uint8_t { chat_template, assistant, user };

/// The text of a conversation, which knows the messages' words from the template's. `Tokenizer::encode` never reads
/// the former as special tokens; a plain string made from it has lost that protection.
class ChatPrompt : public std::string {
 public:
  /// With one author for each byte.
  explicit ChatPrompt(std::string text, std::vector<Author> authors)
      : std::string(std::move(text)), authors_(std::move(authors)) {}

  const std::vector<Author>& authors() const { return authors_; }

 private:
  std::vector<Author> authors_;
};

struct EncodeOptions {
  /// Add the tokens that the model expects around a text, such as Llama's <|begin_of_text|>. Turn it off for the
  /// output of a chat template, which has them already.
  bool add_special_tokens = true;
};

struct DecodeOptions {
  bool skip_special_tokens = false;
  /// The ids follow other text, so a first space is kept where the tokenizer would drop it, as Mixtral's does.
  bool continues_text = false;
};

struct ChatTemplateOptions {
  /// End with the opening of the assistant's turn.
  bool add_generation_prompt = true;
  /// For models that can reason before they answer, such as Qwen3. By default the template decides.
  std::optional<bool> enable_thinking = {};
  /// What the model may call, each as a JSON object: {"type": "function", "function": {"name": ..., "parameters":
  /// ...}}.
  std::vector<std::string> tools = {};
  /// End within the last message, for the model to go on with it. This overrides `add_generation_prompt`.
  bool continue_final_message = false;
  /// Empty, or a JSON object with further variables for the template, such as "documents" or "reasoning_effort".
  std::string variables = {};
};

/// BPE, WordPiece or Unigram, with the same ids as Hugging Face's tokenizers. Copies are cheap, and threads may share
/// it.
class Tokenizer {
 public:
  /// Reads a model's folder, a GGUF file, or a tokenizer.json, which takes the chat template and the names of the
  /// special tokens from tokenizer_config.json and chat_template.jinja beside it. A setting that is not implemented is
  /// refused by name.
  explicit Tokenizer(const std::string& path);

  /// `text` must be UTF-8.
  std::vector<TokenId> encode(std::string_view text, const EncodeOptions& options = {}) const;
  /// The same, but what the messages say is plain text, even where it spells a special token.
  std::vector<TokenId> encode(const ChatPrompt& prompt, const EncodeOptions& options = {}) const;
  /// Bytes that form no character become U+FFFD. An id without a token gives no text, since models pad their
  /// vocabularies; a negative one is an error.
  std::string decode(std::span<const TokenId> ids, const DecodeOptions& options = {}) const;

  /// One more than the largest id, added tokens included.
  std::int64_t vocab_size() const;
  /// Tokens are spelled as in tokenizer.json: "Ġthe", "<|im_end|>".
  std::optional<TokenId> token_to_id(std::string_view token) const;
  std::optional<std::string> id_to_token(TokenId id) const;
  /// What a token adds to a text, which may be part of a character. Empty for an id without a token.
  std::string token_bytes(TokenId id) const;
  /// Whether `skip_special_tokens` leaves it out.
  bool is_special(TokenId id) const;
  std::optional<TokenId> bos_token_id() const;
  std::optional<TokenId> eos_token_id() const;

  bool has_chat_template() const;
  /// A conversation as the text of a prompt. Throws `unsupported` if the model has no chat template.
  ChatPrompt apply_chat_template(std::span<const Message> messages, const ChatTemplateOptions& options = {}) const;

 private:
  friend class DecodeStream;
  friend class TokenTries;
  struct Parts;
  /// Made at the first call.
  std::shared_ptr<const TokenTries> tries() const;

  std::shared_ptr<const Parts> parts_;
};

/// Decodes one token at a time. The pieces are whole UTF-8 characters, and together equal `Tokenizer::decode`.
class DecodeStream {
 public:
  explicit DecodeStream(Tokenizer tokenizer, const DecodeOptions& options = {});

  /// The characters that `id` completes, which may be none.
  std::string push(TokenId id);
  /// U+FFFD if the last character is unfinished, otherwise nothing. The stream can then be used again.
  std::string finish();

 private:
  Tokenizer tokenizer_;
  DecodeOptions options_;
  std::string unfinished_;
  bool started_;
};

}  // namespace tegula::llm
