"""Running a model that is published as an ONNX file."""

from pathlib import Path

import torch
from torch import Tensor

from vocable.errors import VocableError, import_extra

_ERRORS_ONLY = 3


class OnnxModel:
    """The file at `path`, which must take `inputs` tensors. Errors call it by its `role`.

    It runs on a GPU where `device` is one and onnxruntime was built for it, and else on as many threads as torch.
    """

    def __init__(self, path: Path, role: str, inputs: int, device: torch.device | None) -> None:
        runtime = import_extra("onnxruntime", "taste", f"The {role}")
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), _ERRORS_ONLY
        # Its idle threads would take the cores from torch.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        providers: list = ["CPUExecutionProvider"]
        if device and device.type == "cuda" and "CUDAExecutionProvider" in runtime.get_available_providers():
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.index or 0}))
        self._misfit = f"{path} is not a {role} of CosyVoice's kind"
        try:
            self._session = runtime.InferenceSession(path, options, providers)
        except Exception as error:  # Its errors share no base of their own.
            raise VocableError(f"Cannot read the {role} in {path}. Download or copy it again.") from error
        self._names = [each.name for each in self._session.get_inputs()]
        if len(self._names) != inputs:
            raise VocableError(f"{self._misfit}: it takes {len(self._names)} inputs, not {inputs}.")

    def __call__(self, *inputs: Tensor) -> Tensor:
        """The first output, flat, on the CPU."""
        given = {name: each.contiguous().numpy() for name, each in zip(self._names, inputs, strict=True)}
        try:
            return torch.from_numpy(self._session.run(None, given)[0]).flatten()
        except Exception as error:
            raise VocableError(f"{self._misfit}, or cannot run: {' '.join(str(error).split())}") from error
