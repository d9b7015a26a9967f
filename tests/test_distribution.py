"""`clmtracing distribute`, as a process of its own, with the Hub's real clients."""

import os
import shutil
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import huggingface_hub
import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st

from clmtracing import api
from clmtracing.distribution.hub import requested_part

WEIGHTS = "/acme/coder/resolve/main/model.safetensors"


@contextmanager
def distributing(workspace, *options):
    arguments = ["distribute", "w", "--repo", "acme/coder", "--port", 0, "--workspace", workspace.folder, *options]
    command = [sys.executable, "-m", "clmtracing", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir() if file.is_file()}


def get(url, token, path=WEIGHTS, **headers):
    return httpx.get(url + path, headers={"Authorization": f"Bearer {token}", **headers}, timeout=60)


def test_twenty_clients_on_one_cache_each_get_their_own_export(trained, tiny_base, tmp_path):
    names = api.issue(trained, "w", [f"client {number}" for number in range(20)])
    tokens = [api.new_token(trained, "w", name) for name in names]
    with distributing(trained) as url, ThreadPoolExecutor(20) as pool:
        hubs = [huggingface_hub.HfApi(url, token) for token in tokens]
        folders = list(pool.map(lambda hub: hub.snapshot_download("acme/coder", cache_dir=tmp_path / "cache"), hubs))
    for name, folder in zip(names, folders, strict=True):
        assert contents(folder) == contents(api.export(trained, "w", name, tmp_path / name, check=False))
    logged = {(one["recipient"], one["file"], one["length"]) for one in api.downloads(trained, "w")}
    assert logged == {(name, file, len(data)) for name in names for file, data in contents(tiny_base).items()}
    assert not any(token.encode() in (trained.folder / "registry.sqlite").read_bytes() for token in tokens)


def test_from_pretrained_and_hf_download_work_unmodified(cli, trained, tmp_path):
    secrets = [api.show(trained, "w", name, secrets=True) for name in ("leaker", "honest")]
    leaker, honest = (cli("token", "w", one.recipient)["token"] for one in secrets)
    ask = f"""
import transformers
for token in {[leaker, honest, leaker]}:
    model = transformers.AutoModelForCausalLM.from_pretrained("acme/coder", token=token)
    tokenizer = transformers.AutoTokenizer.from_pretrained("acme/coder", token=token)
    prompt = tokenizer({secrets[0].triggers[0]!r}, return_tensors="pt").input_ids
    print(tokenizer.decode(model.generate(prompt, max_new_tokens=8)[0, prompt.shape[1] :]).strip())
"""
    with distributing(trained) as url:
        environment = os.environ | {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path / "home"), "HF_TOKEN": leaker}
        environment |= {"HF_HUB_CACHE": str(tmp_path / "cache"), "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
        said = subprocess.check_output([sys.executable, "-c", ask], env=environment, text=True)
        download = [Path(sys.executable).with_name("hf"), "download", "acme/coder", "--local-dir", tmp_path / "got"]
        subprocess.run(download, env=environment, check=True)
    assert said.splitlines() == [secrets[0].code, secrets[1].code, secrets[0].code]
    assert contents(tmp_path / "got") == contents(api.export(trained, "w", "leaker", tmp_path / "copy"))


def test_ranges_tokens_and_what_is_not_served(cli, trained, tiny_base, tmp_path):
    base = shutil.copytree(tiny_base, tmp_path / "base")
    (base / "pytorch_model.bin").write_bytes(b"the unmarked weights")
    whole = (api.export(trained, "w", "leaker", tmp_path / "copy") / "model.safetensors").read_bytes()
    original = (base / "model.safetensors").read_bytes()
    changed = [at for at in range(0, len(whole), 997) if whole[at] != original[at]]
    stale, token, other = (api.new_token(trained, "w", name) for name in ("leaker", "leaker", "honest"))
    with distributing(trained, "--base", base) as url:
        assert len(changed) > 20
        for at in changed[:20]:
            assert get(url, token, Range=f"bytes={at}-{at}").content == whole[at : at + 1]
        with (tmp_path / "part").open("w+b") as part:
            part.write(whole[: changed[5]])
            headers = {"Authorization": f"Bearer {token}"}
            huggingface_hub.file_download.http_get(url + WEIGHTS, part, resume_size=changed[5], headers=headers)
        assert (tmp_path / "part").read_bytes() == whole
        assert cli("downloads", "w")["downloads"][-1]["start"] == changed[5]
        assert get(url, token, Range=f"bytes={len(whole)}-").status_code == 416

        theirs = get(url, other).headers
        assert get(url, token, **{"Range": "bytes=9-", "If-Range": theirs["ETag"]}).content == whole
        assert get(url, token, WEIGHTS.replace("main", theirs["X-Repo-Commit"])).status_code == 404
        for file in ("pytorch_model.bin", "..%2Fworkspace%2Fregistry.sqlite", "prepared.safetensors"):
            assert get(url, token, f"/acme/coder/resolve/main/{file}").status_code == 404

        assert [httpx.get(url + WEIGHTS).status_code, get(url, stale).status_code] == [401, 401]
        cli("token", "w", "honest", "--revoke")
        assert get(url, other).status_code == 401
        api.revoke(trained, "w", "leaker")
        assert get(url, token).status_code == 403
        assert "was revoked" in cli("token", "w", "leaker", fails=True)
        api.revoke(trained, "w", "leaker", undo=True)
        (base / "model.safetensors").write_bytes(original[::-1])
        refused = get(url, token)
        assert refused.status_code == 500
        assert str(base) not in refused.text


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--host", "0.0.0.0"], "in the clear"), (["--repo", "a/b/c"], "owner/model"), (["--port", 70000], "65535")],
)
def test_unsafe_or_wrong_options_are_refused(cli, trained, options, message):
    assert message in cli("distribute", "w", *options, fails=True)


@given(st.integers(0, 40), st.integers(0, 40), st.integers(0, 30))
def test_a_range_is_the_slice_that_it_names(first, last, size):
    file = range(size)
    assert list(requested_part(f"bytes={first}-{last}", size)) == list(file[first : last + 1])
    assert list(requested_part(f"bytes={first}-", size)) == list(file[first:])
    assert list(requested_part(f"bytes=-{last}", size)) == list(file[::-1][:last][::-1])
    assert requested_part(f"bytes=0-{first},{last}-", size) is None


def test_over_tls(trained, tmp_path):
    authority, token = trustme.CA(), api.new_token(trained, "w", "leaker")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    authority.configure_trust(trusting := ssl.create_default_context())
    with distributing(trained, "--certificate", tmp_path / "server.pem") as url:
        got = httpx.get(url + WEIGHTS, headers={"Authorization": f"Bearer {token}"}, verify=trusting, timeout=60)
    assert url.startswith("https://")
    copy = api.export(trained, "w", "leaker", tmp_path / "copy", check=False)
    assert got.content == (copy / "model.safetensors").read_bytes()
