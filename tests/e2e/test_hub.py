"""Downloads. All but the last test use a mock hub, with a made-up token."""

import functools
import json
import os
import shutil
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import SMOLLM
from harness import EXACT, PROGRAM, ROOT, bits, generate, launch, refused, run, the_error
from leftovers import wait_until
from mock_hub import NAME, Answer, MockHub, etag
from tiny_models import shard_name, write_model

WEIGHTS, INDEX, TOKEN = "model.safetensors", "model.safetensors.index.json", "hf_made_up"
WORK = [*EXACT, "--prompt-ids=1,2,3", "--max-new-tokens", 3]
AT_ONCE = {"Retry-After": 0}


def environment(hub, home):
    """Every variable that could lead to the real hub, cache or token is overridden."""
    unset = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]
    unset += ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_HUB_DISABLE_PROGRESS_BARS"]
    places = {"HF_HOME": str(home), "HF_TOKEN_PATH": str(home / "token")}
    waits = {"HF_HUB_ETAG_TIMEOUT": "60", "HF_HUB_DOWNLOAD_TIMEOUT": "60"}
    servers = {"HF_ENDPOINT": hub.front.url, "no_proxy": "*", "HF_HUB_DISABLE_TELEMETRY": "1"}
    return dict.fromkeys(unset, "") | places | waits | servers


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = write_model(tmp_path_factory.mktemp("published"), vocab_size=1024, hidden_size=66)
    shutil.copy(ROOT / "assets/tokenizer.model", folder)
    (folder / "generation_config.json").write_text('{"eos_token_id": [2, 7]}')
    (folder / "pytorch_model.bin").write_text("never needed")
    return folder


@pytest.fixture
def hub(model):
    mock = MockHub()
    mock.publish(model)
    yield mock
    mock.close()


@pytest.fixture
def env(hub, tmp_path):
    return environment(hub, tmp_path / "my höme")


@pytest.fixture
def cached(tmp_path):
    return tmp_path / "my höme/hub/models--some-org--tiny"


@pytest.fixture
def blob(model, cached):
    return cached / "blobs" / etag(WEIGHTS, (model / WEIGHTS).read_bytes())


def outcome(name, *flags, **options):
    result = generate("--model", name, *WORK, *flags, **options)
    return bits(result), result["metadata"]["weights_digest"], result["metadata"]["eos_token_ids"]


expected = functools.cache(outcome)


def fails(env, *words, status=3, name=NAME, **options):
    done = run("generate", "--model", name, *WORK, env=env, status=status, **options)
    return the_error(done, *words)


def spoil_weights(hub, *faults):
    """Gives each download of the weights the next of these changes."""
    waiting = list(faults)

    def spoil(request, answer):
        if request[:2] == ("storage", "GET") and waiting:
            vars(answer).update(waiting.pop(0))

    hub.spoil = spoil


def test_eight_ranks_download_once_and_then_use_the_cache(hub, env, model, cached, blob):
    assert outcome(NAME, env=env, ranks=8) == expected(model)
    assert hub.downloads(WEIGHTS) == [None]
    assert [r[:3] for r in hub.requests].count(("hub", "HEAD", WEIGHTS)) == 1
    commit = hub.references["main"]
    assert (cached / "refs/main").read_text() == commit
    assert os.readlink(cached / "snapshots" / commit / WEIGHTS) == f"../../blobs/{blob.name}"
    assert (cached / ".no_exist" / commit / "tokenizer.json").exists()
    assert not any(request.file == "pytorch_model.bin" for request in hub.requests)
    hub.requests.clear()
    assert outcome(NAME, env=env) == expected(model)
    assert hub.requests == []


@pytest.mark.unsanitized
def test_transformers_and_lockstep_share_the_cache(hub, env, model, tmp_path):
    ours, theirs = env["HF_HOME"] + "/hub", str(tmp_path / "theirs")
    outcome(NAME, env=env)
    script = f"""
import huggingface_hub, transformers
transformers.AutoModelForCausalLM.from_pretrained({NAME!r}, local_files_only=True)
scan = huggingface_hub.scan_cache_dir()
assert not scan.warnings and [list(repo.refs) for repo in scan.repos] == [["main"]], scan
transformers.AutoModelForCausalLM.from_pretrained({NAME!r}, cache_dir={theirs!r})
"""
    caches = {"HF_HUB_CACHE": ours, "HF_HUB_DISABLE_XET": "1"}
    launch([sys.executable, "-c", script], env=env | caches)
    assert hub.downloads(WEIGHTS) == [None, None]
    # It left out the tokenizer, and only that is added.
    assert generate("--model", NAME, "--prompt=Hi", env=env | {"HF_HUB_CACHE": theirs})
    assert outcome(NAME, env=env | {"HF_HUB_CACHE": theirs}) == expected(model)
    assert hub.downloads(WEIGHTS) == [None, None]


def test_every_command_downloads(hub, env, model, cached, tmp_path):
    def afresh(*args):
        shutil.rmtree(cached, ignore_errors=True)
        hub.requests.clear()
        return run(*args, env=env, cwd=tmp_path).stdout

    (tmp_path / "job.toml").write_text(f'[model]\nhf_assets_path = "{NAME}"')
    for flags in [["--model", NAME], ["--tokenizer", NAME], ["--config", "job.toml"]]:
        assert afresh("tokenize", "--prompt=Hi", *flags) == run("tokenize", "--prompt=Hi").stdout
        assert cached.exists()
        assert hub.downloads(WEIGHTS) == []
    (tmp_path / "result.json").write_text(afresh("generate", "--out", "--model", NAME, *WORK))
    train = ["train", "--training.steps=1", "--training.seq_len=8", "--checkpoint.enable"]
    train += ["--checkpoint.initial_load_path", NAME]
    for args in [["replay", "result.json"], ["score", "--model", NAME, "--prompt=Hi you"], train]:
        afresh(*args)
        assert hub.downloads(WEIGHTS) == [None]
    saved = next(tmp_path.glob("**/step-1/tokenizer.model"))
    assert saved.read_bytes() == (model / "tokenizer.model").read_bytes()
    afresh(*train)  # it resumes, which needs no first model
    assert hub.requests == []


def test_shards_and_revisions(hub, env, model, cached, tmp_path):
    other = write_model(tmp_path / "other", shards=3)
    (other / shard_name(0, 3)).rename(other / "a b#?é.safetensors")
    index = (other / INDEX).read_text().replace(shard_name(0, 3), "a b#?é.safetensors")
    (other / INDEX).write_text(index)
    commit = hub.publish(other, "refs/pr/1")
    assert outcome(NAME, "--revision", "refs/pr/1", env=env) == expected(other)
    assert (cached / "refs/refs/pr/1").read_text() == commit
    assert outcome(NAME, env=env) == expected(model)
    hub.publish(other)
    hub.requests.clear()
    assert outcome(f"{NAME}@{commit}", env=env) == expected(other)
    assert outcome(NAME, env=env) == expected(model)
    assert hub.requests == []
    assert outcome(f"{NAME}@main", env=env) == outcome(NAME, env=env) == expected(other)
    fails(env, "no such revision", name=f"{NAME}@v9", status=2)
    refused(["generate", "--model", model, "--revision", "main"], "hub name", env=env)


def test_a_result_replays_after_main_has_moved(hub, env, model, tiny, cached, tmp_path):
    result = generate("--model", f"{NAME}@main", *WORK, env=env)
    assert result["metadata"]["model_commit"] == (cached / "refs/main").read_text()
    assert "model_commit" not in generate("--model", model, *WORK)["metadata"]
    path = tmp_path / "result.json"
    path.write_text(json.dumps(result))
    hub.publish(tiny)
    shutil.rmtree(cached)
    run("replay", path, env=env)
    the_error(run("replay", path, "--revision=main", env=env, status=1), "digest")
    result["metadata"]["model_commit"] = "main"
    path.write_text(json.dumps(result))
    refused(["replay", path], "model_commit", env=env)


def test_an_update_that_fails_leaves_the_old_commit(hub, env, model, tiny):
    outcome(NAME, env=env)
    hub.publish(tiny)
    spoil_weights(hub, *[{"status": 503, "headers": AT_ONCE}] * 5)
    assert "warning: using the cached" in run("generate", "--model", f"{NAME}@main", env=env).stderr
    assert outcome(NAME, env=env) == expected(model)


@pytest.mark.parametrize("setting", [{"HF_HUB_OFFLINE": "1"}, {"TRANSFORMERS_OFFLINE": "Yes"}])
def test_offline(hub, env, model, setting):
    fails(env | setting, "offline", "my höme", status=2)
    assert hub.requests == []
    outcome(NAME, env=env)
    hub.requests.clear()
    assert outcome(f"{NAME}@main", env=env | setting) == expected(model)
    assert hub.requests == []


def test_a_cut_download_goes_on_where_it_was(hub, env, model):
    spoil_weights(hub, {"cut_at": 1000}, {"status": 429, "headers": AT_ONCE}, {"cut_at": 500})
    assert outcome(NAME, env=env) == expected(model)
    assert hub.downloads(WEIGHTS) == [None, "bytes=1000-", "bytes=1000-", "bytes=1500-"]


def test_a_server_that_ignores_or_mistakes_ranges(hub, env, model):
    spoil_weights(hub, {"cut_at": 1000}, {"headers": {"Content-Range": "bytes 0-9/10"}})
    fails(env, "another range")
    spoil_weights(hub, {"status": 200, "headers": {}, "body": (model / WEIGHTS).read_bytes()})
    assert outcome(NAME, env=env) == expected(model)
    assert hub.downloads(WEIGHTS) == [None, "bytes=1000-", "bytes=1000-"]


def test_a_killed_download_is_resumed_and_not_used(hub, env, model, blob, cached):
    hold, half = threading.Event(), (model / WEIGHTS).stat().st_size // 2
    partial = blob.with_suffix(".incomplete")
    spoil_weights(hub, {"hold": hold})
    with subprocess.Popen([PROGRAM, "generate", "--model", NAME], env=os.environ | env) as job:
        try:
            wait_until(lambda: partial.exists() and partial.stat().st_size == half)
        finally:
            job.kill()
    hold.set()
    assert not blob.exists()
    assert not (cached / "refs/main").exists()
    assert outcome(NAME, env=env) == expected(model)
    assert hub.downloads(WEIGHTS) == [None, f"bytes={half}-"]


def test_wrong_bytes_never_enter_the_cache(hub, env, model, blob):
    data = (model / WEIGHTS).read_bytes()
    spoil_weights(hub, *[{"body": data[:-1] + b"?"}] * 2, {"body": data + b"?"})
    fails(env, WEIGHTS, "checksum")
    assert list(blob.parent.glob(blob.name + "*")) == []
    fails(env, "more than the file's")
    assert not blob.exists()
    blob.with_suffix(".incomplete").write_bytes(b"left by a crash")
    hub.requests.clear()
    assert outcome(NAME, env=env) == expected(model)
    assert hub.downloads(WEIGHTS) == ["bytes=15-", None]
    blob.unlink()  # which leaves a dangling link
    assert outcome(NAME, env=env) == expected(model)


def test_small_files_are_checked_too(hub, env):
    def spoil(_, answer):
        answer.body = answer.body.replace(b"[2, 7]", b"[2, 8]")

    hub.spoil = spoil
    fails(env, "generation_config.json", "checksum")


def race(hub, env, first, log):
    """Starts a job while `first` is halfway through the weights. Returns the results of both."""
    hold = threading.Event()
    spoil_weights(hub, {"hold": hold})
    with ThreadPoolExecutor() as pool, log.open("w") as errors:
        leader = pool.submit(first)
        wait_until(lambda: hub.downloads(WEIGHTS))
        command = [PROGRAM, "generate", "--out", "--device=cpu", "--model", NAME, *map(str, WORK)]
        job = subprocess.Popen(command, env=os.environ | env, stdout=subprocess.PIPE, stderr=errors)
        wait_until(lambda: "waiting for another job" in log.read_text())
        hold.set()
    second = json.loads(job.communicate()[0])
    assert hub.downloads(WEIGHTS) == [None]
    return leader.result(), second


def test_jobs_that_race_download_once(hub, env, model, tmp_path):
    first, second = race(hub, env, lambda: outcome(NAME, env=env), tmp_path / "log")
    assert first[0] == bits(second) == expected(model)[0]


@pytest.mark.unsanitized
def test_the_lock_is_that_of_huggingface_hub(hub, env, tmp_path):
    script = f"import huggingface_hub; huggingface_hub.hf_hub_download({NAME!r}, {WEIGHTS!r})"
    env["HF_HUB_CACHE"] = str(tmp_path)
    race(hub, env, lambda: launch([sys.executable, "-c", script], env=env), tmp_path / "log")


def test_a_slow_download_shows_progress_and_is_no_stall(hub, env):
    spoil_weights(hub, {"hold": threading.Event()}, {"seconds": 6})
    env |= {"HF_HUB_DOWNLOAD_TIMEOUT": "6"}
    done = run("generate", "--model", NAME, *WORK, "--timeout", 5, env=env, ranks=2)
    for words in ["downloading model.safetensors", "nothing came for 6 s", "%) at "]:
        assert words in done.stderr


def test_a_failure_is_tried_five_times_and_reported_once(hub, env):
    hub.spoil = lambda *_: Answer(503, AT_ONCE)
    fails(env, NAME, "HTTP 503", ranks=3)
    assert len(hub.requests) == 5


@pytest.mark.parametrize("source", ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "file"])
def test_the_token_goes_only_to_the_hub(hub, env, tmp_path, source):
    hub.token = TOKEN
    fails(env, "HTTP 401", "HF_TOKEN", status=2)
    (tmp_path / "my höme").mkdir(exist_ok=True)
    (tmp_path / "my höme/token").write_text(f"{TOKEN}\r\n" if source == "file" else "loses")
    env |= {"HF_TOKEN_PATH": "", source: TOKEN}
    fails(env | {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, "HTTP 401", status=2)
    hub.requests.clear()
    assert TOKEN not in run("generate", "--model", NAME, env=env).stderr
    sent = {(request.server, request.authorization) for request in hub.requests}
    assert sent == {("hub", f"Bearer {TOKEN}"), ("storage", None)}


@pytest.mark.parametrize("place", ["localhost:{hub}", "127.0.0.1:{hub}@127.0.0.1:{storage}"])
def test_a_redirect_that_resembles_the_hub_gets_no_token(hub, env, place):
    place = place.format(hub=hub.front.server_port, storage=hub.storage.server_port)
    answers = [Answer(302, {"Location": f"http://{place}/{hub.references['main']}/config.json"})]
    hub.spoil = lambda *_: answers.pop() if answers else Answer(403)
    fails(env | {"HF_TOKEN": TOKEN}, "HTTP 403", status=2)
    assert [TOKEN in (request.authorization or "") for request in hub.requests] == [True, False]


def test_https(model, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=mock -addext subjectAltName=IP:127.0.0.1"
    launch(["openssl", *request.split(), "-keyout", key, "-out", certificate])
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    hub = MockHub(tls)
    hub.publish(model)
    env = environment(hub, tmp_path)
    fails(env, "certificate")
    assert hub.requests == []
    env["SSL_CERT_FILE"] = str(certificate)
    run("tokenize", "--model", NAME, "--prompt=Hi", env=env)
    fails(env, "not encrypted")  # its storage speaks plain HTTP
    hub.close()


@pytest.mark.parametrize(
    "name", ["a/..", "../a", "a/b/c", "a/b--c", "a/b@", "a/b@../../x", "a/b@/x", "a/b?x", "a/.b"]
)
def test_names_that_could_leave_the_cache(hub, env, name, tmp_path):
    fails(env, "no hub name", name=name, status=2, cwd=tmp_path)
    assert hub.requests == list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("shard", ["../../../../../out", "{folder}/out", "..", "", "a\0/b"])
def test_shards_that_could_leave_the_cache(hub, env, shard, tmp_path):
    folder = write_model(tmp_path / "model", shards=2)
    (folder / INDEX).write_text(json.dumps({"weight_map": {"x": shard.format(folder=tmp_path)}}))
    hub.publish(folder)
    for name in [NAME, folder]:
        fails(env, "outside the folder", name=name, status=2)
    assert hub.requests[-1].file == INDEX


@pytest.mark.parametrize(
    ("status", "headers", "words"),
    [
        (200, {"X-Repo-Commit": "../../../out", "ETag": "a" * 40}, "as a commit"),
        (200, {"X-Repo-Commit": "a" * 40, "ETag": '"../../../out"'}, "cannot name a file"),
        (200, {}, "does not answer as a model hub"),
        (302, {"Location": "/again"}, "redirects"),
        (302, {"Location": "file://{folder}/secret"}, "no http or https"),
        (403, {"X-Error-Code": "GatedRepo"}, "gated"),
    ],
)
def test_answers_that_are_refused(hub, env, tmp_path, status, headers, words):
    headers = {key: value.format(folder=tmp_path) for key, value in headers.items()}
    hub.spoil = lambda *_: Answer(status, headers)
    fails(env, words, status=None)
    assert list(tmp_path.iterdir()) == []


def test_what_cannot_run_or_fit_is_refused_before_the_weights(hub, env, tmp_path):
    def spoil(request, answer):
        if request.file == WEIGHTS:
            answer.headers["X-Linked-Size"] = 10**17

    hub.spoil = spoil
    fails(env, "MB free", "HF_HUB_CACHE")
    hub.spoil = lambda *_: None
    hub.publish(write_model(tmp_path / "model", model_type="mamba"))
    fails(env, "mamba", status=2)
    (write_model(tmp_path / "model") / WEIGHTS).unlink()
    hub.publish(tmp_path / "model")
    fails(env, "no safetensors", status=2)
    assert hub.downloads(WEIGHTS) == []


def test_a_bare_404_is_not_remembered(hub, env, model):
    hub.spoil = lambda request, _: request.file == "generation_config.json" and Answer(404)
    assert outcome(NAME, env=env) != expected(model)
    hub.spoil = lambda *_: None
    assert outcome(NAME, env=env) == expected(model)


def test_a_redirect_that_gives_a_checksum_and_no_size(hub, env, model, blob):
    def spoil(request, answer):
        answer.headers.pop("X-Linked-Size", None)
        if answer.status == 307:
            answer.headers["X-Linked-Etag"] = etag(
                request.file, (model / request.file).read_bytes()
            )

    hub.spoil = spoil
    blob.parent.mkdir(parents=True)
    shutil.copy(model / WEIGHTS, blob.with_suffix(".incomplete"))  # whole, so the answer is 416
    assert outcome(NAME, env=env) == expected(model)
    assert hub.downloads(WEIGHTS) == [f"bytes={blob.stat().st_size}-"]


def test_a_mirror_without_checksums(hub, env, model, blob):
    def spoil(request, answer):
        if request[:3] == ("hub", "HEAD", WEIGHTS):
            answer.headers["X-Linked-Etag"] = '"opaque-1"'

    hub.spoil = spoil
    blob.parent.mkdir(parents=True)
    blob.with_name("opaque-1.incomplete").write_text("nothing can vouch for this")
    assert f"no checksum of {WEIGHTS}" in run("generate", "--model", NAME, env=env).stderr
    assert outcome(NAME, env=env) == expected(model)


def test_without_symbolic_links(env, model, cached):
    assert outcome(NAME, env=env | {"HF_HUB_DISABLE_SYMLINKS": "1"}) == expected(model)
    assert not any(path.is_symlink() for path in cached.glob("**/*"))


def test_bad_settings(hub, env):
    fails(env | {"HF_ENDPOINT": hub.front.url[len("http://") :]}, "HF_ENDPOINT", status=2)
    fails(env | {"HF_HUB_ETAG_TIMEOUT": "soon"}, "HF_HUB_ETAG_TIMEOUT", status=2)
    assert "made" not in fails(env | {"HF_TOKEN": "made\r\nX: up"}, "HF_TOKEN", status=2)
    assert hub.requests == []


@pytest.mark.usefixtures("smollm")  # which skips the test where the hub is out of reach
def test_smollm_is_downloaded_and_answers_on_eight_ranks(tmp_path):
    env = {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    env["HF_HUB_OFFLINE"] = ""
    question = "What is the capital of France?"
    flags = ["--chat=chatml", "--prompt", question, "--temperature", 0, "--max-new-tokens", 12]
    done = run("generate", "--model", SMOLLM, *flags, env=env, ranks=8)
    assert "Paris" in done.stdout
    assert done.stderr.count("downloading model.safetensors") == 1
