from pathlib import Path

import pytest
from harness import ROOT

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared/data"
    if not folder.is_dir():
        pytest.skip("the public test files are not beside the checkout")
    return folder


@pytest.fixture(scope="session")
def smollm():
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(SMOLLM, allow_patterns=["*.json", "model.safetensors"]))
    except OSError as error:
        pytest.skip(f"cannot download {SMOLLM}: {error}")
