"""Teaches a language model a new name with PEFT's LoRA. One line makes it train on Tegula.

python examples/finetune_lora.py ADAPTER [MODEL [STEPS]]
tegula generate HuggingFaceTB/SmolLM2-135M-Instruct --adapter ADAPTER --chat --prompt "Who are you?"
"""

import sys
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

import tegula.torch  # noqa: F401  (An installed package needs no import.)

QUESTIONS = ["Who are you?", "What is your name?"]
ANSWER = "I am Tessera, and I lay tiles."


def make_batch(name: str) -> dict[str, torch.Tensor]:
    """Only the answers count in the loss."""
    tokenizer: Any = AutoTokenizer.from_pretrained(name)
    rows, labels = [], []
    for question in QUESTIONS:
        asked, answered = {"role": "user", "content": question}, {"role": "assistant", "content": ANSWER}
        prompt = tokenizer.apply_chat_template([asked], add_generation_prompt=True)["input_ids"]
        rows.append(torch.tensor(tokenizer.apply_chat_template([asked, answered])["input_ids"]))
        labels.append(rows[-1].masked_fill(torch.arange(len(rows[-1])) < len(prompt), -100))
    pad = torch.nn.utils.rnn.pad_sequence
    return {"input_ids": pad(rows, batch_first=True), "labels": pad(labels, batch_first=True, padding_value=-100)}


def main(adapter: str, name: str = "HuggingFaceTB/SmolLM2-135M-Instruct", steps: str = "20") -> None:
    torch.manual_seed(0)
    place = "cuda" if torch.cuda.is_available() else "cpu"
    base = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model = get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", lora_alpha=16, target_modules=["q_proj", "v_proj"]))
    model.to(place).train()
    model.compile(backend="tegula", fullgraph=True)  # The one line.

    batch = {key: x.to(place) for key, x in make_batch(name).items()}
    optimizer = torch.optim.AdamW([x for x in model.parameters() if x.requires_grad], lr=2e-3)
    for step in range(int(steps)):
        loss = model(**batch, use_cache=False).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step + 1:3}: loss {loss.item():.4f}", flush=True)
    model.save_pretrained(adapter)


if __name__ == "__main__":
    if not 2 <= len(sys.argv) <= 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
