"""What this installation has."""

import platform
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

import torch

from vocable import __version__
from vocable.configs import PRESETS
from vocable.devices import has_bf16, pick_device
from vocable.layers.varlen import attention_kernel, has_kernels
from vocable.tokenizers import NAMES

_EXTRAS = {"phones": "phonemizer", "demo": "piper", "media": "av", "parquet": "pyarrow", "eval": "pesq"}
_EXTRAS |= {"taste": "onnxruntime", "deepspeed": "deepspeed", "flash": "flash_attn"}


def installation() -> dict[str, Any]:
    gpus = [f"cuda:{number} ({torch.cuda.get_device_name(number)})" for number in range(torch.cuda.device_count())]
    libraries = {name: version(name) for name in ("torch", "torchaudio", "transformers")}
    return {
        "versions": {"vocable": __version__, "python": platform.python_version(), **libraries},
        "devices": [f"cpu ({torch.get_num_threads()} threads)", *gpus],
        "fast_paths": {
            "cpu_vectors": torch.backends.cpu.get_cpu_capability(),
            "cpu_bf16": has_bf16(torch.device("cpu")),
            "bf16_attention": attention_kernel(has_kernels(pick_device()), torch.bfloat16, 64),
            "cuda_bf16": bool(gpus) and has_bf16(torch.device("cuda")),
        },
        "extras": {extra: find_spec(module) is not None for extra, module in _EXTRAS.items()},
        "presets": list(PRESETS),
        "tokenizers": list(NAMES),
    }
