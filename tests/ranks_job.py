"""Run by a launcher: every rank works through a JSON list of jobs, so that they share one slow start."""

import json
import os
import sys
from pathlib import Path
from unittest.mock import patch

import own_parts
from corpus import MICRO, train_codec, train_holitok, train_micro, train_taslm, train_taste
from toy_gan import train_gan

import vocable
from vocable.layers.codebooks import LearningQuantizer
from vocable.pipelines.lm_recipe import LanguageModelRecipe
from vocable.pipelines.prepare import groups, shard


def prepare(data, tokenizer, out):
    """Returns the ids that this rank tokenized."""
    with patch.object(groups, "_SHARD_ROWS", 2), patch.object(shard, "write_shard", wraps=shard.write_shard) as spy:
        vocable.prepare(data, tokenizer, out, device="cpu")
    return [example.id for call in spy.call_args_list for example in call.args[1]]


def train(**options):
    """Returns whether each batch of this rank had text targets, and speech targets."""
    seen, make = [], LanguageModelRecipe.batch

    def watch(recipe, picks, *rest):
        batch = make(recipe, picks, *rest)
        seen.append([bool(batch.counts["text"]), bool(batch.counts["speech"])])
        return batch

    with patch.object(LanguageModelRecipe, "batch", watch):
        train_micro(**options)
    return seen


def taste(**options):
    """Returns this rank's codebooks after each step that moved them."""
    seen, settle = [], LearningQuantizer.settle

    def watch(quantizer, ranks, keep):
        settle(quantizer, ranks, keep)
        seen.append(quantizer.codebooks.tolist())

    with patch.object(LearningQuantizer, "settle", watch):
        train_taste(**options)
    return seen


def compare(data, out, test, tokenizer, strategy):
    options = {"tokenizers": [tokenizer, f"{tokenizer}:codes"], "overrides": MICRO | {"train.strategy": strategy}}
    return vocable.compare("tiny", data, out, test=test, **options, judge=own_parts.HUM_JUDGE, device="cpu")


JOBS = {
    "train": train,
    "gan": train_gan,
    "codec": train_codec,
    "taste": taste,
    "taslm": train_taslm,
    "holitok": train_holitok,
    "prepare": prepare,
    "compare": compare,
}

if __name__ == "__main__":
    plan, results = Path(sys.argv[1]), {}
    for name, (kind, options) in json.loads(plan.read_text()).items():
        try:
            results[name] = JOBS[kind](**options)
        except vocable.VocableError as error:
            results[name] = str(error)
    plan.with_name(f"results-{os.environ['RANK']}.json").write_text(json.dumps(results))
