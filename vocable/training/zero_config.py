"""DeepSpeed's configuration: from the trainer's settings, over a user's own JSON file."""

import json
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from vocable.errors import VocableError
from vocable.settings import flatten
from vocable.training.config import TrainConfig

_ZERO = "zero_optimization"

# Keys, or whole sections, that the trainer decides, and where a user sets the same thing.
_OURS = {
    "optimizer": "train.optimizer, train.lr and train.weight_decay",
    "scheduler": "train.warmup_steps and train.decay_share",
    "train_batch_size": "train.batch_seconds",
    "train_micro_batch_size_per_gpu": "train.batch_seconds",
    "gradient_accumulation_steps": "train.accumulation",
    "gradient_clipping": "train.clip",
    "bf16": "train.precision",
    "bfloat16": "train.precision",
    "fp16.enabled": "train.precision",
    "amp.enabled": "train.precision",
    "torch_autocast.enabled": "train.precision",
    "data_types": "train.precision",
    f"{_ZERO}.stage": "train.strategy",
}
# These move the masters to where a checkpoint cannot read them.
_UNSUPPORTED = (f"{_ZERO}.offload_optimizer.ratio", f"{_ZERO}.mics_shard_size", f"{_ZERO}.zenflow")


def zero_config(config: TrainConfig) -> dict[str, Any]:
    stage, bf16 = int(config.strategy.removeprefix("zero")), config.precision == "bf16"
    ours: dict[str, Any] = {
        "train_micro_batch_size_per_gpu": 1,  # DeepSpeed wants a number, and only reports it.
        "gradient_accumulation_steps": config.accumulation,
        "gradient_clipping": config.clip,
        "bf16.enabled": bf16,
        "bf16.check_grad_overflow": bf16,
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,  # torch's fused AdamW runs on a CPU too, with nothing to compile.
        f"{_ZERO}.stage": stage,
    }
    if bf16 and stage > 1:  # At stage 1 this would bring in another optimiser, which cannot skip a bad step.
        ours["data_types.grad_accum_dtype"] = "fp32"
    for what in {"none": [], "optimizer": ["optimizer"], "all": ["optimizer", "param"]}[config.offload]:
        ours[f"{_ZERO}.offload_{what}.device"] = "cpu"
    theirs = _read(Path(config.deepspeed), ours) if config.deepspeed else {}
    nested = OmegaConf.create()
    for key, value in (theirs | ours).items():
        OmegaConf.update(nested, key, value)
    return dict(OmegaConf.to_container(nested))  # type: ignore[arg-type]


def _read(path: Path, ours: dict[str, Any]) -> dict[str, Any]:
    """The file's settings under dotted keys. "auto", which files made for `transformers` hold, means unset."""
    try:
        values = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise VocableError(f"Cannot read DeepSpeed's settings in {path}: {error}. Give a JSON file.") from error
    if not isinstance(values, dict):
        raise VocableError(f"{path} must hold one JSON object of DeepSpeed's settings.")
    theirs = {key: value for key, value in flatten(values).items() if value != "auto"}
    for key, value in theirs.items():
        setting = _OURS.get(key) or _OURS.get(key.partition(".")[0])
        if setting and value != ours.get(key, False):
            raise VocableError(f"{path} sets {key} to {json.dumps(value)}. Leave that out, and use {setting}.")
        if value == "nvme" or key.startswith(_UNSUPPORTED):
            raise VocableError(f"{path} sets {key} to {json.dumps(value)}, which Vocable does not support. Remove it.")
    return theirs
