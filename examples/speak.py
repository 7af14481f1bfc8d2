"""Speaks phonemes, as `espeak-ng -q --ipa` prints them, with a Piper voice. Needs the package huggingface_hub."""

import argparse
import json
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import tegula as tg

VOICES, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("phonemes", nargs="?", default="həlˈoʊ wˈɜːld.")
    parser.add_argument("--output", default="speech.wav")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args(words)

    config = json.loads(Path(hf_hub_download(VOICES, VOICE + ".json")).read_bytes())
    numbers = config["phoneme_id_map"]
    if unknown := set(arguments.phonemes) - numbers.keys():
        parser.error(f"the voice has no phonemes {sorted(unknown)}")
    # The voice was trained with a start, an end, and a blank between any two symbols.
    ids = [number for symbol in "_".join(f"^{arguments.phonemes}$") for number in numbers[symbol]]
    scales = np.array([config["inference"][key] for key in ["noise_scale", "length_scale", "noise_w"]], np.float32)

    model = tg.onnx.load(hf_hub_download(VOICES, VOICE), device=arguments.device)
    sound = model(input=[ids], input_lengths=[len(ids)], scales=scales)["output"]
    with wave.open(arguments.output, "wb") as file:
        file.setnchannels(1)
        file.setsampwidth(2)
        file.setframerate(config["audio"]["sample_rate"])
        file.writeframes(tg.astype(sound * 32767, tg.int16).numpy().tobytes())
    print(f"{arguments.output}: {sound.size / config['audio']['sample_rate']:.1f} s")


if __name__ == "__main__":
    main()
