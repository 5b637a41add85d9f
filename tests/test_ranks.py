"""Two real ranks on the CPU, under each ZeRO stage, against one process."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from corpus import (
    DIT,
    assert_same_weights,
    make_backbone,
    micro_arguments,
    read_rows,
    train_codec,
    train_holitok,
    train_taslm,
    train_taste,
    write_manifest,
)
from toy_gan import train_gan

import vocable

pytest.importorskip("deepspeed")

STAGES = ["zero1", "zero2", "zero3"]
SHARDING = STAGES[1:]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "DS_ACCELERATOR": "cpu"}
ENVIRONMENT["PYTHONPATH"] = str(Path(__file__).parents[1])  # for the examples

# Seven uneven clips, of which a step takes one to four: a rank often has nothing, or only ASR while the other has TTS.
COMMON = {
    "layouts": {"interleaved": 1, "tts": 1, "asr": 2},
    "train.steps": 8,
    "train.batch_seconds": 1.2,
    "train.valid_every": 4,
    "train.lr": 1e-3,
    "train.clip": 0.5,
}
CASES = {
    "flow-adamw": {"train.optimizer": "adamw"},
    "codes-muon-average": {
        "head": "codes",
        "codes.depth_layers": 1,
        "codes.train_codebooks": True,
        "train.average": 0.9,
    },
    "dit": DIT | {"speech.patch_ms": 160, "layouts": {"interleaved": 0, "tts": 2, "asr": 2}, "train.lr": 1e-5},
    "gaussian-lora": {"head": "gaussian", "gaussian.postnet_layers": 2, "tune": "lora", "train.optimizer": "adamw"},
}
# How the ranks lay the same work out.
LAYOUT = {
    "codes-muon-average": {"train.accumulation": 2, "train.activation_checkpointing": True},
    "dit": {"train.activation_checkpointing": True},
    "gaussian-lora": {"train.offload": "optimizer"},
}
CODEC = {"train.lr": 1e-6}  # Adam turns the rounding of a gradient near zero into a whole step.
# A step has three crops in four passes, so a rank has one without any.
HOLITOK = CODEC | {"train.batch_seconds": 0.96, "stages": {"autoencoder": 1, "bottleneck": 1}, "train.steps": 3}

every_stage = pytest.mark.parametrize("stage", STAGES)


def assert_same_metrics(run, other, tolerance):
    for row, alone in zip(*(read_rows(folder / "metrics.jsonl") for folder in (run, other)), strict=True):
        names = alone.keys() - {"mfu", "tokens_per_second", "audio_seconds_per_second", "elapsed"}
        assert {name: row[name] for name in names} == pytest.approx(
            {name: alone[name] for name in names}, rel=tolerance, abs=1e-4
        )


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def on_two_ranks(jobs, folder):
    """What each rank reported of each job."""
    (plan := folder / "jobs.json").write_text(json.dumps(jobs))
    command = [*TORCHRUN, f"--master-port={free_port()}", Path(__file__).with_name("ranks_job.py"), plan]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-6000:]
    return [json.loads((folder / f"results-{rank}.json").read_text()) for rank in range(2)]


@pytest.fixture(scope="module")
def root(tmp_path_factory, toy_store, manifest):
    """A folder with the data, a backbone with tied embeddings, and DeepSpeed settings that shard even small weights."""
    root, tokenizer = tmp_path_factory.mktemp("ranks"), toy_store.index.tokenizer
    rows = [row | {"audio": str(manifest.parent / row["audio"])} for row in read_rows(manifest)]
    for name, part in {"train": rows[:7], "valid": rows[7:8]}.items():
        vocable.prepare(write_manifest(root / f"{name}.jsonl", part), tokenizer, root / name, device="cpu")
    write_manifest(root / "broken.jsonl", [*rows[:3], rows[3] | {"audio": str(root / "train.jsonl")}])
    make_backbone(root / "backbone", "qwen3", tie_word_embeddings=True)
    zero = {"stage": "auto", "stage3_param_persistence_threshold": 0, "stage3_max_reuse_distance": 0}
    zero |= {"reduce_bucket_size": 4000, "allgather_bucket_size": 4000, "stage3_prefetch_bucket_size": 4000}
    (root / "zero.json").write_text(json.dumps({"train_batch_size": "auto", "zero_optimization": zero}))
    return root


@pytest.fixture(scope="module")
def job(root, toy_store):
    def job(out, case, stage=None, **changes):
        settings = {"tokenizer": toy_store.index.tokenizer, **COMMON, **CASES[case]}
        settings |= {"backbone": str(root / "backbone")} if "lora" in case else {}
        if stage:
            settings |= {"train.strategy": stage, "train.deepspeed": str(root / "zero.json"), **LAYOUT.get(case, {})}
        settings |= {f"train.{key}": value for key, value in changes.items()}
        return {"data": str(root / "train"), "valid": str(root / "valid"), "out": str(root / out), "settings": settings}

    return job


@pytest.fixture(scope="module")
def results(root, job, toy_store, train_toy, waves, teachers):
    """Train everything, and give what each rank reported."""
    gan, steady = {"store": str(root / "train")}, {"decay_share": 0}
    for case in CASES:
        train_toy(**job(case, case))
    train_gan(**gan, out=root / "gan")
    train_toy(**job("steady", "codes-muon-average", **steady))
    train_toy(**job("moved", "codes-muon-average", steps=1, **steady))

    train_codec(waves, root / "codec", CODEC)
    train_holitok(waves, teachers, root / "holitok", HOLITOK)

    jobs = {}
    for stage in SHARDING:
        layout = {"strategy": stage, "accumulation": 2, "activation_checkpointing": stage == "zero2"}
        options = {"data": str(waves), "teachers": teachers, "out": str(root / f"holitok-{stage}")}
        jobs[f"holitok-{stage}"] = "holitok", options | {"settings": HOLITOK | {"train": layout}}
    for number, stage in enumerate(STAGES):
        jobs |= {f"{case}-{stage}": ("train", job(f"{case}-{stage}", case, stage)) for case in CASES}
        jobs[f"moved-{stage}"] = "train", job("moved", "codes-muon-average", stage, steps=3 + 2 * number, **steady)
        jobs[f"diverged-{stage}"] = "train", job(f"diverged-{stage}", "flow-adamw", stage, lr=1e30, precision="bf16")
        for name, steps in (("whole", 4), ("resumed", 2), ("resumed", 4)):
            options = job(f"bf16-{name}-{stage}", "gaussian-lora", stage, steps=steps, precision="bf16", **steady)
            jobs[f"bf16-{name}-{stage}-{steps}"] = "train", options
        options = gan | {"out": str(root / f"gan-{stage}"), "strategy": stage, "deepspeed": str(root / "zero.json")}
        jobs |= {f"gan-{stage}-{steps}": ("gan", options | {"steps": steps, "accumulation": 2}) for steps in (4, 6)}
        layout = {"train.strategy": stage, "train.deepspeed": str(root / "zero.json"), "train.accumulation": 1 + number}
        jobs[f"codec-{stage}"] = (
            "codec",
            {"data": str(waves), "out": str(root / f"codec-{stage}"), "settings": CODEC | layout},
        )
    jobs["offloaded"] = "train", job("offloaded", "codes-muon-average", "zero3", offload="all", workers=2)
    comparison = {"data": str(root / "train.jsonl"), "test": str(root / "valid.jsonl"), "out": str(root / "compared")}
    jobs["compared"] = "compare", comparison | {"tokenizer": toy_store.index.tokenizer, "strategy": "zero2"}
    jobs["single"] = "train", job("single", "flow-adamw")
    jobs["changed"] = "train", job("flow-adamw-zero1", "flow-adamw", "zero2", lr=0.5)
    for name, data in (("prepared", "train"), ("prepared-again", "train"), ("broken", "broken")):
        paths = {"data": str(root / f"{data}.jsonl"), "out": str(root / f"shared-{data}")}
        jobs[name] = "prepare", paths | {"tokenizer": toy_store.index.tokenizer}

    reports = on_two_ranks(jobs, root)
    train_toy(**job("moved", "codes-muon-average", **steady))
    return reports


@every_stage
@pytest.mark.parametrize("case", CASES)
def test_ranks_equal_one_process(root, results, case, stage):
    assert_same_weights(root / f"{case}-{stage}", root / case, 1e-5)
    assert_same_metrics(root / f"{case}-{stage}", root / case, 1e-5)


def test_those_runs_met_the_cases_that_could_hang(results):
    first, second = (map(tuple, rank["flow-adamw-zero3"]) for rank in results)
    asr, tts, nothing = (True, False), (False, True), (False, False)
    met = {frozenset(pair) for pair in zip(first, second, strict=True)}
    assert {asr, tts} in met
    assert {asr, nothing} in met or {tts, nothing} in met


def test_weights_can_be_offloaded_and_batches_made_by_workers(root, results):
    assert_same_weights(root / "offloaded", root / "codes-muon-average", 1e-5)


def test_a_run_moves_through_every_strategy_and_back_to_one_process(root, results):
    assert [len(results[0][f"moved-{stage}"]) > 0 for stage in STAGES] == [True] * 3
    assert_same_weights(root / "moved", root / "steady", 1e-5)


@every_stage
def test_bf16_resumes_exactly_and_leaves_frozen_weights_in_fp32(root, results, stage):
    assert_same_weights(root / f"bf16-resumed-{stage}", root / f"bf16-whole-{stage}", 0)
    fast, plain = (
        read_rows(root / run / "metrics.jsonl")[0]["loss"] for run in (f"bf16-whole-{stage}", "gaussian-lora")
    )
    assert fast == pytest.approx(plain, rel=0.02)
    assert fast != plain


@every_stage
def test_a_staged_gan_with_averaging_equals_one_process(root, results, stage):
    assert_same_weights(root / f"gan-{stage}", root / "gan", 1e-5)
    assert results[0][f"gan-{stage}-6"]["valid_loss"] == pytest.approx(
        read_rows(root / "gan/metrics.jsonl")[-1]["valid_loss"]
    )


@every_stage
def test_a_codec_and_its_codebooks_equal_one_process(root, results, stage):
    assert_same_weights(root / f"codec-{stage}", root / "codec", 1e-5)
    assert_same_metrics(root / f"codec-{stage}", root / "codec", 1e-3)


@every_stage
def test_divergence_stops_every_rank_before_it_is_saved(root, results, stage):
    assert all("diverged" in rank[f"diverged-{stage}"] for rank in results)
    assert not list((root / f"diverged-{stage}").glob("**/*.safetensors"))


@pytest.mark.parametrize(
    ("name", "message"), [("single", "train.strategy=zero1"), ("changed", "train.lr=0.001"), ("broken", "line 4")]
)
def test_a_mistake_reaches_every_rank(results, name, message):
    assert all(message in rank[name] for rank in results)


def test_ranks_share_the_work_of_prepare_and_skip_what_is_done(root, results):
    whole, shared = vocable.Store(root / "train"), vocable.Store(root / "shared-train")
    assert [len(rank["prepared"]) for rank in results] == [4, 3]
    assert [rank["prepared-again"] for rank in results] == [[], []]
    for one, other in zip(whole, shared, strict=True):
        assert one.id == other.id
        assert torch.equal(one.tokens.codes, other.tokens.codes)


def test_ranks_train_each_system_of_a_comparison_together_and_share_out_its_scores(root, results):
    first, second = (rank["compared"] for rank in results)
    assert first == second == json.loads((root / "compared/comparison.json").read_text())
    assert [(system["head"], system["tts_wer_items"]) for system in first["systems"]] == [("flow", 1), ("codes", 1)]


def test_each_export_speaks_in_a_process_without_deepspeed(root, results):
    script = (
        "import sys, vocable; sys.modules['deepspeed'] = sys.modules['peft'] = None\n"
        "for run in sys.argv[1:]: assert vocable.load(run, 'cpu').speak('red').seconds > 0"
    )
    subprocess.run([sys.executable, "-c", script, *(root / f"{c}-{s}" for c in CASES for s in STAGES)], check=True)


@pytest.fixture(scope="module")
def word_results(root, spoken_store, word_store, chat_model):
    """TASTE and TASLM, which need recordings. A step has one clip or two, so a rank may have none."""
    jobs = {}
    for stage, case in {"zero2": {}, "zero3": {"taste.decoder": "units"}}.items():
        settings = CODEC | case | {"train.batch_seconds": 2.4}
        train_taste(spoken_store, root / f"taste-alone-{stage}", settings)
        options = {"store": str(spoken_store), "out": str(root / f"taste-{stage}")}
        jobs[f"taste-{stage}"] = "taste", options | {"settings": settings | {"train.strategy": stage}}
    for head in ("codes", "gaussian"):
        settings = {"head": head, "train.batch_seconds": 2.4, "train.steps": 6}
        train_taslm(word_store, chat_model, root / f"taslm-{head}", settings)
        for stage in SHARDING:
            layout = {"train.strategy": stage, "train.deepspeed": str(root / "zero.json")}
            layout["train.activation_checkpointing"] = head == "codes"
            options = {"store": str(word_store), "backbone": chat_model, "out": str(root / f"taslm-{head}-{stage}")}
            jobs[f"taslm-{head}-{stage}"] = "taslm", options | {"settings": settings | layout}
    return on_two_ranks(jobs, root)


@pytest.mark.parametrize("stage", SHARDING)
def test_each_stage_of_taste_equals_one_process_with_the_same_codebooks_on_both_ranks(root, word_results, stage):
    first, second = (rank[f"taste-{stage}"] for rank in word_results)
    assert len(first) == 2 and first == second
    assert_same_weights(root / f"taste-{stage}", root / f"taste-alone-{stage}", 1e-4)
    assert_same_metrics(root / f"taste-{stage}", root / f"taste-alone-{stage}", 1e-3)


@pytest.mark.parametrize("stage", SHARDING)
@pytest.mark.parametrize("name", ["taslm-codes", "taslm-gaussian"])
def test_a_taslm_and_its_distillation_equal_one_process(root, word_results, name, stage):
    assert word_results[0][f"{name}-{stage}"]["distillation"] > 0
    assert_same_weights(root / f"{name}-{stage}", root / name, 1e-5)
    assert_same_metrics(root / f"{name}-{stage}", root / name, 1e-5)


@pytest.mark.parametrize("stage", SHARDING)
def test_each_stage_of_holitok_equals_one_process(root, results, stage):
    assert results[0][f"holitok-{stage}"]["supervision"] > 0
    assert_same_weights(root / f"holitok-{stage}", root / "holitok", 1e-5)
    assert_same_metrics(root / f"holitok-{stage}", root / "holitok", 1e-3)


def test_the_deepspeed_launcher_runs_the_command_line(root, job, results):
    options, launcher = job("launched", "flow-adamw", "zero2"), Path(sys.executable).with_name("deepspeed")
    command = [launcher, "--num_accelerators=2", f"--master_port={free_port()}", "--module", "vocable"]
    command += [*micro_arguments(options["data"], options["out"], options["settings"]), "--valid", options["valid"]]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr[-6000:]
    assert done.stdout.count('"utterances": 7') == 1
    assert_same_weights(root / "launched", root / "flow-adamw", 1e-5)
