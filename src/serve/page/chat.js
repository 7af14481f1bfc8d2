// Whatever the user, the model or the server says enters the page as text, never as markup.
const { model, key, clear, log, error, form, message, send } = Object.fromEntries(
  Array.from(document.querySelectorAll("[id]"), (element) => [element.id, element]),
);

let messages = [];
let running = null;

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

async function call(path, options = {}) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${key.value}` };
  const response = await fetch(path, { ...options, headers });
  if (response.status === 401) key.hidden = false;
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new Error(body?.error?.message ?? `HTTP ${response.status}`);
}

async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const events = (unread + part.value).split("\n\n");
    unread = events.pop();
    for (const event of events.filter((text) => text.startsWith("data: "))) {
      if (event === "data: [DONE]") return;
      const chunk = JSON.parse(event.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("The connection was lost.");
}

async function ask(text) {
  const conversation = messages;
  const question = { role: "user", content: text };
  const asked = add(log, "article", { className: "user", textContent: text });
  const reply = add(log, "article", { className: "assistant" });
  const reasoning = add(reply, "details", { hidden: true });
  add(reasoning, "summary", { textContent: "Reasoning" });
  const answer = add(reply, "div");
  log.scrollTop = log.scrollHeight;

  running = new AbortController();
  send.textContent = "Stop";
  error.textContent = "";
  try {
    const body = JSON.stringify({ messages: [...conversation, question], stream: true });
    for await (const chunk of chunks(await call("v1/chat/completions", { method: "POST", body, signal: running.signal }))) {
      const { delta, finish_reason } = chunk.choices[0];
      const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
      if (delta.reasoning_content) reasoning.hidden = false;
      reasoning.append(delta.reasoning_content ?? "");
      answer.append(delta.content ?? "");
      if (finish_reason === "length") add(reply, "small", { textContent: "The reply reached its limit." });
      if (isAtEnd) log.scrollTop = log.scrollHeight;
    }
  } catch (failure) {
    if (failure.name !== "AbortError") error.textContent = failure.message;
  }
  if (error.textContent && !answer.textContent) {
    asked.remove();
    reply.remove();
    message.value ||= text;
  } else {
    conversation.push(question, { role: "assistant", content: answer.textContent });
  }
  running = null;
  send.textContent = "Send";
}

async function showModel() {
  try {
    model.textContent = (await (await call("v1/models")).json()).data[0].id;
    error.textContent = "";
  } catch (failure) {
    error.textContent = key.hidden || key.value ? failure.message : "This server needs its API key.";
  }
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const text = message.value.trim();
  if (running) {
    running.abort();
  } else if (text) {
    message.value = "";
    ask(text);
  }
});
message.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!running) form.requestSubmit();
});
clear.addEventListener("click", () => {
  running?.abort();
  messages = [];
  log.replaceChildren();
  error.textContent = "";
});
key.addEventListener("change", showModel);
showModel();
