"""How alike sentences are, by MiniLM's embeddings. Needs the packages huggingface_hub and tokenizers."""

import argparse

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tegula as tg

MODEL = "Xenova/all-MiniLM-L6-v2"
SENTENCES = ["A cat sleeps on the sofa.", "The kitten is taking a nap.", "Interest rates rose again."]


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args(words)

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch(arguments.sentences)
    ids = np.array([encoding.ids for encoding in encodings])
    mask = tg.asarray([encoding.attention_mask for encoding in encodings], device=arguments.device)

    model = tg.onnx.load(hf_hub_download(MODEL, "onnx/model.onnx"), device=arguments.device)
    states = model(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))["last_hidden_state"]
    sums = tg.sum(states * tg.expand_dims(mask, axis=-1), axis=1)
    directions = sums * tg.rsqrt(tg.sum(tg.square(sums), axis=1, keepdims=True))
    cosines = tg.einsum("ik,jk->ij", directions, directions).numpy()
    for row, sentence in zip(cosines, arguments.sentences, strict=True):
        print(*(f"{cosine:5.2f}" for cosine in row), "", sentence)


if __name__ == "__main__":
    main()
