import re
import socket

import httpx
import psutil
import pytest
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from clmtracing import api
from clmtracing.checkpoints.folders import find_checkpoint
from clmtracing.checkpoints.loading import load_model
from clmtracing.checkpoints.patches import Patch
from clmtracing.jobs import queue
from clmtracing.serving import serve
from clmtracing.watermark.design import draw_design
from clmtracing.watermark.keys import Key
from clmtracing.workspace.watermarks import get_watermark, update_draft
from tests import tiny
from tests.browser import PAGES, TITLES, chromium, click, fill, go, running_app, settle, wait_until
from tests.corpora import programs, write_corpus
from tests.servers import openai, running


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1400, "height": 1000}) as context:
        yield context.new_page()


def seed_draft(workspace, name):
    """The app draws a random key, and under a few keys a random model cannot say all of its words."""
    draft = get_watermark(workspace, name)
    drawn = draft.design
    update_draft(workspace, draft, draw_design(drawn.base, drawn.settings, drawn.samples, Key(b"tests")), None, {})


def test_from_create_to_a_verdict_with_a_refresh_during_training(page, workspace, tiny_base, tmp_path):
    with running_app(workspace.folder) as app:
        page.goto(app.link("create"))
        fill(page, "Model", tiny_base)
        fill(page, "Name", "walk")
        page.get_by_text("More settings").click()
        page.get_by_text("Wrappers", exact=True).click()
        for name, value in (tiny.OPTIONS["carrier"] | {"steps": 300, "learning_rate": 0.03}).items():
            if name != "wrappers":
                fill(page, name.replace("_", " ").capitalize(), value)
        click(page, "Create")
        expect(page.get_by_text("Show secrets")).to_be_visible()
        instruction = api.show(workspace, "walk", secrets=True).rule.instruction
        assert instruction not in page.content()
        page.get_by_text("Show secrets").click()
        expect(page.locator("td", has_text=instruction).first).to_be_attached()
        seed_draft(workspace, "walk")

        go(page, "Select")
        click(page, "Score the weights")
        expect(page.get_by_text("Overlap with other strategies")).to_be_visible()
        page.get_by_role("slider").nth(1).press("ArrowRight")
        wait_until(lambda: api.show(workspace, "walk").settings.beta == 3)

        go(page, "Embed")
        page.get_by_role("button", name="Start training").dblclick()
        expect(page.get_by_text(re.compile(r"Training: \d+ of"))).to_be_visible()
        page.reload()
        expect(page.get_by_text(re.compile(r"Training: \d+ of"))).to_be_visible()
        expect(page.get_by_text("The watermark is ready")).to_be_visible(timeout=180_000)
        assert len(queue.list_jobs(workspace, "train")) == 1
        assert api.show(workspace, "walk").settings.beta == 3

        go(page, "Issue")
        page.locator("input[type=file]").set_input_files(
            {"name": "a.csv", "mimeType": "text/csv", "buffer": b"id;name\n1;Bolt\n2;Cog"}
        )
        fill(page, "Recipients, one a line", "Acme, Inc.")
        page.get_by_role("button", name="Issue", exact=True).click()
        expect(page.get_by_text("Issued 3 new codes")).to_be_visible()
        fill(page, "Search", "bol")
        fill(page, "Folder to write", tmp_path / "copy")
        click(page, "Export the copy")
        expect(page.get_by_text("The copy was written and checked")).to_be_visible()
        click(page, "Prepare the patch")
        with page.expect_download(timeout=60_000) as download:
            click(page, "Download the patch")
        assert len(Patch.from_bytes(download.value.path().read_bytes())) == len(
            api.patch_for(workspace, "walk", "Bolt")
        )
        assert httpx.get(download.value.url).status_code == 403

        go(page, "Inspect")
        click(page, "Inspect the copy")
        expect(page.get_by_text("Where the changes sit")).to_be_visible()
        go(page, "Probe")
        fill(page, "Inputs in each family", 5)
        click(page, "Run the probes")
        expect(page.get_by_text("False activations")).to_be_visible()

        go(page, "Evaluate")
        page.get_by_text("Harm to a copy").click()
        click(page, "Measure the harm")
        expect(page.get_by_text("Top-1 agreement")).to_be_visible()

        go(page, "Trace")
        with serve(load_model(find_checkpoint(str(tmp_path / "copy")))) as url:
            fill(page, "Suspect", url)
            page.get_by_role("button", name="Trace", exact=True).click()
            expect(page.get_by_text("Traced to Bolt")).to_be_visible()
        expect(page.locator("mark")).to_have_text(api.show(workspace, "walk", "Bolt", secrets=True).code.split())
        assert not any("libtorch" in area.path for area in psutil.Process(app.process.pid).memory_maps())


def test_every_page_opens_by_deep_link_on_a_cold_server_and_says_what_to_do(browser, workspace):
    for name in PAGES:
        with running_app(workspace.folder) as app, browser.new_page() as page:
            page.goto(app.link(name))
            expect(page.locator("h1")).to_have_text(TITLES[name] if name else "CLMTracing")
            settle(page)
            action = re.compile(
                {"evaluate": "^Run the study$", "cater": "^Fit the rules$"}.get(name, "^Create( a watermark)?$")
            )
            expect(page.get_by_test_id("stMain").get_by_text(action).last).to_be_visible()
            assert app.token not in page.url


def test_a_study_runs_from_the_page_and_its_tables_download(page, workspace, tiny_base):
    methods, attacks = {"my_own": tiny.OPTIONS["sft"] | {"method": "sft", "steps": 2}}, api.ladder("noise", [0.1])
    plan = api.Plan(models={str(tiny_base): {}}, methods=methods, attacks=attacks, probes=1, drift_texts=1)
    with running_app(workspace.folder) as app:
        page.goto(app.link("evaluate"))
        upload = {"name": "plan.json", "mimeType": "application/json", "buffer": plan.model_dump_json().encode()}
        page.locator("input[type=file]").set_input_files(upload)
        expect(page.get_by_text("plan.json")).to_be_visible()
        fill(page, "Study name", "mine")
        click(page, "Run the study")
        expect(page.get_by_text("3 of 3 cells measured")).to_be_visible()
        expect(page.get_by_text("What survives each attack")).to_be_visible()
        settle(page)
        with page.expect_download() as download:
            click(page, "Download as LaTeX")
        assert "my\\_own" in download.value.path().read_text()
        assert not any("libtorch" in area.path for area in psutil.Process(app.process.pid).memory_maps())


def test_cater_from_a_corpus_to_a_finding(page, workspace, tmp_path):
    corpus = write_corpus(tmp_path / "corpus.jsonl")
    with running_app(workspace.folder) as app:
        page.goto(app.link("cater"))
        fill(page, "Corpus", corpus)
        fill(page, "Name", "c")
        click(page, "Fit the rules")
        page.get_by_role("tab", name="Before and after").click(timeout=120_000)
        fill(page, "A reply", f"<img src=x>\n\n```python\n{programs()[0]}```")
        click(page, "Mark it")
        expect(page.locator(".rewritten").last).to_contain_text("<img src=x>")
        expect(page.locator(".rewritten mark").first).to_be_attached()
        page.get_by_role("tab", name="What an attacker sees").click()
        expect(page.get_by_text("An unconditional watermark")).to_be_visible()
        page.get_by_role("tab", name="Test a suspect").click()
        fill(page, "Suspect", api.cater_apply(workspace, "c", corpus, tmp_path / "marked.jsonl")["out"])
        page.get_by_role("button", name="Test", exact=True).click()
        expect(page.get_by_text("Imitation: the replies follow these rules.")).to_be_visible()
        expect(page.get_by_text("The exact test")).to_be_visible()


def test_a_suspects_words_stay_text_and_its_key_is_never_kept(page, scripted):
    with running(lambda request: (200, "image")) as beacon, running_app(scripted.workspace.folder) as app:
        markup = f"![x]({beacon.url}/md) <img src={beacon.url}/html> **bold**"
        api.issue(scripted.workspace, "w", [f"={markup}"])
        with running(openai(scripted.copy_of(f"={markup}", lambda code: f"{markup} {code} sk-very-secret"))) as suspect:
            page.goto(app.link("trace"))
            fill(page, "Suspect", f"{suspect.url}/v1?key=url-secret")
            fill(page, "API key", "sk-very-secret")
            page.get_by_role("button", name="Trace", exact=True).click()
            expect(page.get_by_text(f"Traced to ={markup}")).to_be_visible()
        expect(page.locator(".transcript")).to_contain_text(markup)
        assert scripted.triggers[0] not in page.locator(".transcript").inner_text()
        with page.expect_download() as download:
            click(page, "Download as CSV")
        assert f"'={markup}" in download.value.path().read_text()
        for title in ("Issue", "Jobs", "Home"):
            go(page, title)
    assert suspect.seen[-1].headers["Authorization"] == "Bearer sk-very-secret"
    assert not beacon.seen
    kept = b"".join(path.read_bytes() for path in scripted.workspace.folder.rglob("*") if path.is_file())
    assert b"sk-very-secret" not in kept
    assert b"url-secret" not in kept


def test_only_the_health_route_is_open_without_the_token(workspace):
    with running_app(workspace.folder) as app:
        paths = [
            "",
            "trace",
            "index.html",
            "media/x",
            "_stcore/host-config",
            "_stcore/metrics",
            "?token=wrong",
            "?token=é",
        ]
        assert {httpx.get(f"{app.url}/{path}").status_code for path in paths} == {403}
        assert httpx.get(app.link(), headers={"Host": "rebound.example"}).status_code == 403
        entered = httpx.get(app.link("trace"))
        assert httpx.get(entered.headers["location"], cookies=entered.cookies).status_code == 200

        stream, cookie = f"ws{app.url[4:]}/_stcore/stream", {"Cookie": entered.headers["set-cookie"].split(";")[0]}
        with connect(stream, origin=app.url, additional_headers=cookie) as accepted:
            assert accepted.response.status_code == 101
        for options in ({"origin": app.url}, {"origin": "http://127.0.0.1:1", "additional_headers": cookie}):
            with pytest.raises(InvalidStatus, match="403"), connect(stream, **options):
                pass
        listening = [
            one.laddr.ip for one in psutil.Process(app.process.pid).net_connections() if one.status == "LISTEN"
        ]
        assert listening == ["127.0.0.1"]


def test_a_port_in_use_is_one_clear_line(workspace, capsys):
    from clmtracing.cli import main

    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["app", "--port", str(taken.getsockname()[1]), "--workspace", str(workspace.folder)]) == 1
    assert "is in use" in capsys.readouterr().err
