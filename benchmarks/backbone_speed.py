"""Time the engine's steps beside `generate` of `transformers`, on one backbone that writes text greedily.

python benchmarks/backbone_speed.py [--backbone ID] [--batches 1 16] [--peers fp32 bf16 int8 compiled]

Both read a prompt of 16 tokens and write 48, with the text head. The prompt's time is taken off both.
"""

import argparse
from functools import partial

import torch
from timing import best_times
from transformers import AutoModelForCausalLM, CompileConfig

from vocable.decoding.engine import Engine
from vocable.lm.tuning import WEIGHT_PRECISIONS, tune_backbone
from vocable.pretrained.backbone import Backbone

PROMPT, STEPS = 16, 48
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
        return torch.tensor(rows)

    engine = Engine(step, 64, torch.device("cpu"))
    return write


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
        return model.generate(prompts, attention_mask=torch.ones_like(prompts), max_new_tokens=count, **options)

    return write


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--backbone", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--repeats", type=int, default=2)
    given = parser.parse_args()
    writers = {f"Vocable, {each}": ours(given.backbone, each) for each in WEIGHT_PRECISIONS}
    writers |= {f"`generate`, {PEERS[each]}": theirs(given.backbone, each) for each in given.peers}
    print("| batch | writer | steps a second | first tokens equal to Vocable's in fp32 |\n|---|---|---|---|")
    for batch in given.batches:
        prompts = torch.randint(100, 5000, (batch, PROMPT), generator=torch.Generator().manual_seed(0))
        written = [write(prompts, 3)[:, PROMPT:] for write in writers.values()]  # This also compiles.
        runs = [partial(write, prompts, count) for write in writers.values() for count in (1, STEPS + 1)]
        times = best_times(runs, given.repeats)
        for name, own, prompt, whole in zip(writers, written, times[::2], times[1::2], strict=True):
            equal = (own == written[0]).float().mean()
            print(f"| {batch} | {name} | {STEPS / (whole - prompt):.1f} | {equal:.0%} |", flush=True)


if __name__ == "__main__":
    main()
