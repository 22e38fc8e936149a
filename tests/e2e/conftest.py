from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import ROOT, info, run  # noqa: E402
from tiny_models import write_model  # noqa: E402

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared/data"
    if not folder.is_dir():
        pytest.skip("the public test files are not beside the checkout")
    return folder


@pytest.fixture(scope="session")
def smollm():
    from huggingface_hub import hf_hub_download

    # By name, since a mirror may serve the files and not their listing.
    names = ["config.json", "generation_config.json", "model.safetensors"]
    names += ["special_tokens_map.json", "tokenizer.json", "tokenizer_config.json"]
    try:
        paths = [Path(hf_hub_download(SMOLLM, name)) for name in names]
    except OSError as error:
        pytest.skip(f"cannot download {SMOLLM}: {error}")
    return paths[0].parent


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a model with 6 heads, 2 KV heads, 259 tokens and no tokenizer."""
    return write_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def need_gpu():
    # A GPU that is there but broken skips nothing.
    report = info(gpus=True).get("GPU", "")
    if report.startswith("none"):
        pytest.skip(f"GPU: {report}")


@pytest.fixture
def need_nccl():
    if "NCCL" not in info(gpus=True)["CUDA"]:
        pytest.skip("this build has no NCCL")


@pytest.fixture(scope="session")
def need_hopper(need_gpu):
    flags = ["--deterministic", "--arithmetic=sm90", "--device=cuda", "--max-new-tokens=1"]
    if "needs a Hopper GPU" in run("generate", *flags, gpus=True, status=None).stderr:
        pytest.skip("the GPU is no H100 or H200")
