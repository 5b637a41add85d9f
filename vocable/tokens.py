"""What every tokenizer makes of a clip, and the file that holds it."""

import json
from dataclasses import dataclass
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from vocable.errors import VocableError
from vocable.files import PathLike, atomic, check_format

FORMAT_VERSION = 1

_TENSORS = ("codes", "latents", "word_times", "deviation", "speaker")


@dataclass(frozen=True, eq=False)
class Tokens:
    """One clip as steps, which are frames or words. It has codes, latents or both."""

    codes: Tensor | None  # [steps, levels], int64
    latents: Tensor | None  # [steps, width], float32
    num_samples: int  # The clip's true length, at the tokenizer's sample rate.
    fingerprint: str  # Of the tokenizer that made them.
    words: tuple[str, ...] | None = None
    word_times: Tensor | None = None  # [words, 2], start and end in seconds
    deviation: Tensor | None = None  # [steps, width], of the posterior around `latents`
    speaker: Tensor | None = None  # [speaker width]

    def __post_init__(self) -> None:
        codes, latents = self.codes, self.latents
        if codes is None and latents is None:
            raise VocableError("Tokens need codes, latents or both.")
        for each in codes, latents:
            if not isinstance(each, Tensor | None):
                raise VocableError(f"Tokens hold tensors, not {type(each).__name__}. Use torch.as_tensor.")
        if codes is not None and (codes.ndim != 2 or codes.dtype != torch.int64):
            raise VocableError(f"Codes must be int64 [steps, levels], not {codes.dtype} {list(codes.shape)}.")
        if latents is not None and (latents.ndim != 2 or not latents.is_floating_point()):
            raise VocableError(f"Latents must be floats [steps, width], not {latents.dtype} {list(latents.shape)}.")
        if codes is not None and latents is not None and len(codes) != len(latents):
            raise VocableError(
                f"The codes have {len(codes)} steps and the latents {len(latents)}. Set one of them to None."
            )

    @property
    def values(self) -> Tensor:
        """The codes, or the latents if there are none."""
        values = self.latents if self.codes is None else self.codes
        assert values is not None
        return values

    @property
    def steps(self) -> int:
        return len(self.values)

    def save(self, path: PathLike) -> None:
        # Cloned because safetensors refuses views and tensors that share memory.
        tensors = {
            name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
            for name in _TENSORS
            if (tensor := getattr(self, name)) is not None
        }
        metadata = {
            "format_version": str(FORMAT_VERSION),
            "fingerprint": self.fingerprint,
            "num_samples": str(int(self.num_samples)),
        }
        if self.words is not None:
            metadata["words"] = json.dumps(self.words, ensure_ascii=False)
        with atomic(Path(path)) as scratch:
            scratch.write_bytes(safetensors.torch.save(tensors, metadata))

    @classmethod
    def load(cls, path: PathLike) -> "Tokens":
        path = Path(path)
        remedy = "Make one with `vocable encode`."
        try:
            path.open("rb").close()  # Fails with the system's own reason.
            with safetensors.safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                tensors = {name: file.get_tensor(name).clone() for name in set(_TENSORS).intersection(file.keys())}
        except OSError as error:
            raise VocableError(f"Cannot read the token file {path}: {error.strerror}. Check the path.") from error
        except safetensors.SafetensorError as error:
            raise VocableError(f"{path} is damaged or is not a token file. {remedy}") from error
        if "format_version" in metadata:
            check_format(path, metadata["format_version"], FORMAT_VERSION)
        if not metadata.keys() >= {"format_version", "fingerprint", "num_samples"}:
            raise VocableError(f"{path} is not a token file. {remedy}")
        try:
            return cls(
                codes=tensors.pop("codes", None),
                latents=tensors.pop("latents", None),
                num_samples=int(metadata["num_samples"]),
                fingerprint=metadata["fingerprint"],
                words=tuple(json.loads(metadata["words"])) if "words" in metadata else None,
                **tensors,
            )
        except (VocableError, ValueError) as error:
            raise VocableError(f"The token file {path} is damaged: {error}") from error
