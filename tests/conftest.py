from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def speech():
    """The folder of real recordings that lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "speech"
    if not folder.is_dir():
        pytest.skip("needs the recordings in ../shared/speech")
    return folder


@pytest.fixture(scope="session")
def mimi():
    from vocable.tokenizers import load_tokenizer

    return load_tokenizer("mimi", device="cpu")
