"""Time the released TASTE on a CPU: from a recording to its reconstruction, and to a spoken continuation.

python benchmarks/taste_release_speed.py vocable|authors MODEL CLIP.wav [--words 4] [--precision bf16]

The two sides need different libraries, so each is run on its own. For `authors`, `taste_speech` must be importable.
Both transcribe the 16 kHz clip, write greedily, and speak only the new words. Loading is not counted.
"""

import argparse
import gc
import time
from pathlib import Path

import soundfile
import torch


def timed(work, *arguments, **options):
    start = time.process_time()
    result = work(*arguments, **options)
    return time.process_time() - start, result


def report(task, stages, samples, text):
    parts = ", ".join(f"{name} {seconds:.1f}" for name, seconds in stages.items())
    print(
        f"{task}: {sum(stages.values()):.1f} s of CPU time ({parts}) for {samples / 22050:.1f} s of {text!r}",
        flush=True,
    )


def ours(options):
    import vocable

    model = vocable.load(options.model, "cpu", options.precision)
    model.continue_speech(options.clip, words=1)  # loads the kernels, the recogniser and the aligner
    encoding, tokens = timed(model.tokenizer.encode, options.clip)
    decoding, audio = timed(model.tokenizer.decode, tokens)
    report("reconstruction", {"encode": encoding, "decode": decoding}, audio.samples.numel(), " ".join(tokens.words))
    listening, tokens = timed(model.listen, options.clip)
    speaking, more = timed(model.continue_speech, tokens, words=options.words, text_temperature=0)
    report("continuation", {"encode": listening, "go on": speaking}, more.audio.samples.numel(), more.text)


@torch.no_grad()
def theirs(options):
    from taste_speech import TasteForCausalLM, TasteProcessor
    from transformers import pipeline

    # Their recogniser is tied to a GPU, and a CPU without bf16 is fastest in fp32.
    TasteProcessor._build_asr_pipeline = lambda name: pipeline("automatic-speech-recognition", name, device="cpu")
    processor, wave = TasteProcessor.from_pretrained(options.model), soundfile.read(options.clip, dtype="float32")[0]
    preparing, inputs = timed(processor, wave, 16000, ref_audio_list=[wave])
    processor.asr_pipeline = None  # or it would share the memory with the model
    gc.collect()
    inputs = {name: value for name, value in inputs.items() if not name.startswith("speech_token")}
    model = TasteForCausalLM.from_pretrained_stage1(options.model, attn_implementation="eager").float().eval()
    vocoder = processor.get_generator().eval()
    # Without a full stop, they write a word more than three times their budget. Vocable writes three times its own.
    going_on = {"conditional_mode": "audio", "extra_words": options.words - 0.4, "out_generated_part_only": True}
    going_on |= {"llm_tokenizer": processor.llm_tokenizer, "asr_tokenizer": processor.audio_tokenizer}
    for task, work, settings in [
        ("reconstruction", model.inference_reconstruction, {}),
        ("continuation", model.inference_completion, going_on),
    ]:
        running, made = timed(work, **inputs, **settings)
        units = made["speech_token_ids"], made["speech_token_lengths"]
        vocoding, (audio, _) = timed(vocoder.inference, *units, inputs["speaker_embeds"])
        text = made.get("generated_text") or processor.audio_tokenizer.decode(inputs["asr_token_ids"][0])
        report(task, {"processor": preparing, "model": running, "vocoder": vocoding}, audio.numel(), text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("side", choices=["vocable", "authors"])
    parser.add_argument("model")
    parser.add_argument("clip")
    parser.add_argument("--words", type=int, default=4)
    parser.add_argument("--precision", default="bf16", help="Vocable's")
    options = parser.parse_args()
    (ours if options.side == "vocable" else theirs)(options)
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    print(f"peak memory: {int(peak) * 1024 / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
