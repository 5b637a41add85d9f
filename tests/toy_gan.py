"""A recipe with all that a codec's needs: two stages, two updates a step, a part that gets frozen, and buffers."""

from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn

import vocable
from vocable.data.sampling import Sampler, Subset, one_pass
from vocable.noise import keyed, seeded
from vocable.ranks import join_ranks
from vocable.training.config import TrainConfig
from vocable.training.loop import Trainer
from vocable.training.recipe import Stage, Update
from vocable.training.run_folder import RunFolder


class Stack(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 5)) for _ in range(2))
        self.out = nn.Linear(5, width)

    def forward(self, x):
        for block in self.blocks:
            x = x + block(x)
        return x @ self.out.weight.T + self.out.bias  # as a weight-normalised or tied layer would


@dataclass
class Batch:
    rows: torch.Tensor
    counts: dict


def rebuild(model, batch):
    return model["codec"]["decoder"](model["codec"]["encoder"](batch.rows))


def reconstruction(model, batch, totals):
    return {"error": (rebuild(model, batch) - batch.rows).square().sum() / totals["rows"]}


def critic(model, batch, totals):
    with torch.no_grad():
        fake = rebuild(model, batch)
    scores = model["critic"](fake).square().sum() + (model["critic"](batch.rows) - 1).square().sum()
    return {"critic": scores / totals["rows"]}


def adversarial(model, batch, totals):
    fooling = (model["critic"](rebuild(model, batch)) - 1).square().sum() / totals["rows"]
    return reconstruction(model, batch, totals) | {"fooling": fooling}


class Gan:
    def __init__(self, store):
        with seeded(torch.device("cpu"), 0):
            codec = nn.ModuleDict({"encoder": Stack(5), "decoder": Stack(5)})
            self.module = nn.ModuleDict({"codec": codec, "critic": Stack(1)})
        self.stages = [
            Stage(3, [Update(reconstruction, "codec")]),
            Stage(3, [Update(critic, "critic"), Update(adversarial, "codec")], frozen=["codec.encoder"]),
        ]
        self.sampler = Sampler([Subset.whole(store)], [], seconds=2, seed=0)
        self.validation = one_pass([Subset.whole(store).sample(1)], 2)

    def batch(self, picks, step, stage):
        parts = [torch.from_numpy(keyed(pick.row).normal(size=(pick.row + 1, 5))).float() for pick in picks]
        rows = torch.cat([torch.zeros(0, 5), *parts])
        return Batch(rows, {"rows": len(rows)})

    def measure(self, model, batch, totals):
        return {"loss": reconstruction(model, batch, totals)["error"]}

    def export(self, folder, stage):
        folder.mkdir(exist_ok=True)
        save_file(
            {name: weight.clone() for name, weight in self.module.state_dict().items()}, folder / "model.safetensors"
        )

    def samples(self, folder, count):
        return []


def train_gan(store, out, steps=6, **settings):
    """With fewer `steps`, it stops early as if it were killed."""
    recipe, ranks, folder = Gan(vocable.Store(store)), join_ranks("cpu"), RunFolder(Path(out))
    options = {"lr": 0.01, "warmup_steps": 0, "decay_share": 0, "average": 0.9, "save_every": 1, "keep": 9}
    recipe.stages[1] = Stage(steps - 3, recipe.stages[1].updates, recipe.stages[1].frozen)
    with folder.claim(ranks):
        return Trainer(recipe, TrainConfig(**options | settings, tensorboard=False), folder, ranks).run()
