"""Time the engine's steps beside `generate` of `transformers`, on one backbone that writes text greedily.

python benchmarks/backbone_speed.py MANIFEST [--backbone ID] [--batches 1 16] [--peers fp32 bf16 int8 compiled]

Both read a prompt of 16 tokens and write 48, with the text head. The prompt's time is taken off both. Quality is that
of the next token over 5,000 of the manifest's words, teacher-forced.
"""

import argparse
from functools import partial
from pathlib import Path

import torch
from timing import best_times
from transformers import AutoModelForCausalLM, AutoTokenizer, CompileConfig

from vocable.data.corpus import read_corpus
from vocable.decoding.cache import Cache
from vocable.decoding.engine import Engine
from vocable.lm.tuning import WEIGHT_PRECISIONS, tune_backbone
from vocable.pretrained.backbone import Backbone

PROMPT, STEPS = 16, 48
WORDS, WINDOW = 5000, 64
PEERS = {
    "fp32": "fp32",
    "bf16": "bf16",
    "int8": "torch's dynamic int8",
    "compiled": "fp32 with a static cache and torch.compile",
}


def ours(name, precision):
    backbone = Backbone.from_pretrained(name, None).eval().requires_grad_(False)
    tune_backbone(backbone, precision, True)

    def step(asks, packing):
        hidden = backbone(backbone.embed(torch.tensor(asks).flatten()), packing)
        return backbone.logits(hidden[len(asks[0]) - 1 :: len(asks[0])]).max(1).indices.tolist()

    def program(ids, count):
        ids.append((yield ids))
        for _ in range(count - 1):
            ids.append((yield ids[-1:]))

    def write(prompts, count):
        rows = prompts.tolist()
        engine.finish([engine.add(program(row, count)) for row in rows])

    def logits(ids):
        return backbone.logits(backbone(backbone.embed(ids), Cache(ids.device).extend([0], [len(ids)])))

    engine = Engine(step, 64, torch.device("cpu"))
    return write, logits


def theirs(name, setting):
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16 if setting == "bf16" else torch.float32)
    options = {"do_sample": False, "eos_token_id": None, "pad_token_id": 0}
    if setting == "int8":
        model = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear})
    if setting == "compiled":
        config = CompileConfig(mode="default")
        config._compile_all_devices = True  # Otherwise it compiles only for a GPU.
        options |= {"cache_implementation": "static", "compile_config": config, "max_cache_len": PROMPT + STEPS + 1}

    def write(prompts, count):
        model.generate(prompts, attention_mask=torch.ones_like(prompts), max_new_tokens=count, **options)

    return write, lambda ids: model(ids[None]).logits[0]


def quality(logits, windows):
    """The likeliest next tokens, and the perplexity."""
    chosen, losses = [], []
    for ids in windows:
        found = logits(ids)[:-1].float()
        chosen.append(found.max(1).indices)
        losses.append(torch.nn.functional.cross_entropy(found, ids[1:]))
    return torch.cat(chosen), torch.stack(losses).mean().exp()


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--backbone", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--repeats", type=int, default=2)
    given = parser.parse_args()
    writers = {f"Vocable, {each}": ours(given.backbone, each) for each in WEIGHT_PRECISIONS}
    writers |= {f"`generate`, {PEERS[each]}": theirs(given.backbone, each) for each in given.peers}
    words = [word for row in read_corpus(given.manifest) for word in row.text.split()][:WORDS]
    ids = torch.tensor(AutoTokenizer.from_pretrained(given.backbone)(" ".join(words)).input_ids)
    windows, cells = ids.unfold(0, WINDOW, WINDOW), {name: [] for name in writers}
    for batch in given.batches:
        runs = [
            partial(write, windows[:batch, :PROMPT], count) for write, _ in writers.values() for count in (1, STEPS + 1)
        ]
        for write, _ in writers.values():
            write(windows[:batch, :PROMPT], 3)  # This compiles.
        times = best_times(runs, given.repeats)
        for name, prompt, whole in zip(writers, times[::2], times[1::2], strict=True):
            cells[name].append(f"{STEPS / (whole - prompt):.1f}")
    print(f"| | steps a second at batches {given.batches} | perplexity | choices unlike fp32's |\n|---|---|---|---|")
    exact = None
    for name, (_, logits) in writers.items():
        chosen, perplexity = quality(logits, windows)
        exact = chosen if exact is None else exact
        other = (chosen != exact).float().mean()
        print(f"| {name} | {', '.join(cells[name])} | {perplexity:.2f} | {other:.1%} |", flush=True)


if __name__ == "__main__":
    main()
