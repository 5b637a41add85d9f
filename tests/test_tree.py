"""The shape of the source tree."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).resolve().parents[1] / "vocable"
# From the top down. A part imports only itself and those after it.
ORDER = [
    "__main__",
    "cli",
    "serve",
    "pipelines",
    "training",
    "editing",
    "metrics",
    "lm",
    "tokenizers",
    "diffusion_head",
    "decoding",
    "data",
    "pretrained",
    "layers",
    "text",
    "configs",
    "ranks",
    "tokens",
    "stretch",
    "audio",
    "audio_files",
    "settings",
    "plugins",
    "hub",
    "unscorable",
    "devices",
    "noise",
    "files",
    "launcher",
    "progress",
    "errors",
]


@pytest.mark.parametrize("part", sorted({path.stem for path in PACKAGE.glob("[!_]*")} - {"py"}))
def test_imports_point_down(part):
    above = {f"vocable.{name}" for name in ORDER[: ORDER.index(part)]}
    for path in [*PACKAGE.glob(f"{part}.py"), *(PACKAGE / part).rglob("*.py")]:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{path} has a relative import"
                start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names = {".".join((start + alias.name).split(".")[:2]) for alias in node.names}
                assert not names & above, f"{path}, line {node.lineno}"
