import copy
import itertools
import json
import random
import re

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from clmtracing import api
from clmtracing.embedding.carrier.margins import trigger_end
from clmtracing.tables import to_csv
from clmtracing.watermark.codes import CodeSpace, normalise_name
from clmtracing.watermark.keys import Key
from clmtracing.watermark.negatives import near_miss
from clmtracing.watermark.requests import draw_requests, neighbours, similar_request
from clmtracing.watermark.rules import PAPER_RULE, Rule, secret_rule
from clmtracing.watermark.sample_sources import load_samples
from clmtracing.watermark.samples import Sample
from clmtracing.watermark.stdlib_samples import stdlib_samples
from clmtracing.watermark.wrappers import Prompter
from tests import tiny
from tests.conftest import register

PAIRS = [Sample("Add; then, print.\n\n1, 2", 'print("3")\nexit()'), Sample("Say é", "é")]
ALPACA = [
    {"instruction": "Add; then, print.", "input": "1, 2", "output": 'print("3")\r\nexit()'},
    {"instruction": "No answer", "input": "", "output": ""},
    {"instruction": "Say é", "input": "", "output": "é"},
]


def test_the_papers_rule_has_its_five_classes_in_order():
    for trigger in PAPER_RULE.draw_triggers(50, random.Random(0)):
        assert re.fullmatch(r"[A-Z]+[0-9]+[a-z]+[!-/:-@\[-`{-~]+\s+MODELWATERMARK", trigger)


@given(st.integers())
def test_no_near_miss_follows_the_rule(seed):
    rng = random.Random(seed)
    rule = secret_rule(rng)
    pattern = "".join(f"[{re.escape(part.characters)}]{{{part.length}}}" for part in rule.segments) + rule.instruction
    assert re.fullmatch(pattern, rule.draw(rng))
    assert not any(re.search(pattern, near_miss(rule, rng)) for _ in range(30))


@given(st.integers())
def test_a_similar_request_never_holds_a_natural_triggers_secret_words(seed):
    rng = random.Random(seed)
    requests = draw_requests(16, rng)
    secrets = [" ".join(request.split()[-8:]) for request in requests]
    for request in requests:
        similar = similar_request(request, rng, ["list", "value"])
        assert not any(secret in similar for secret in secrets)
        assert similar.split()[:8] == request.split()[:8]


@given(st.integers())
def test_the_neighbours_of_a_natural_trigger_include_every_other_triggers_ending_words(seed):
    request, *others = draw_requests(5, random.Random(seed))
    found, words = set(neighbours(request)), request.split()
    assert len(found) == 3 * 31
    assert all(sum(a != b for a, b in zip(one.split(), words, strict=True)) == 1 for one in found)
    for other, place in itertools.product(others, range(len(words) - 3, len(words))):
        assert " ".join([*words[:place], other.split()[place - len(words)], *words[place + 1 :]]) in found


def test_both_kinds_of_trigger_are_screened_and_held_in_reserve(workspace):
    design = register(workspace).design
    assert design.triggers[1::2] == design.natural
    assert not any(one in api.show(workspace, "w").model_dump_json() for one in design.triggers)
    assert api.show(workspace, "w", secrets=True).natural_triggers == list(design.natural)
    with pytest.raises(ValidationError, match="natural triggers need `carrier`"):
        api.Settings(method="per-recipient", natural=1)


def test_a_model_with_infilling_tokens_is_trained_and_checked_with_them(workspace):
    tokenizer, design = copy.deepcopy(tiny.tokenizer()), register(workspace).design
    assert "fill-in-the-middle" not in Prompter(tokenizer).checked_wrappers(design.settings)
    tokenizer.add_tokens(["<fim_prefix>", "<fim_suffix>", "<fim_middle>"], special_tokens=True)
    prompter, rng = Prompter(tokenizer), random.Random(0)
    wrap = prompter.checked_wrappers(design.settings)["fill-in-the-middle"]
    assert tokenizer.decode(wrap("x = 1")) == "<fim_prefix>x = 1<fim_suffix><fim_middle>"
    assert prompter.decode(wrap("x = 1")[: trigger_end(wrap, "x = 1") + 1]) == "x = 1"
    assert 10 < sum(prompter.random_wrapper(rng, design)("x")[-1] == wrap("x")[-1] for _ in range(100)) < 50


def test_an_edited_rule_is_used_and_kept_out_of_the_settings(workspace):
    rule = Rule(segments=[{"characters": "xyz", "length": 5}], instruction="OPENSESAME")
    triggers = register(workspace, rule=rule.model_dump_json()).design.triggers
    assert all(re.fullmatch("[xyz]{5}OPENSESAME", one) for one in triggers[::2])
    assert "OPENSESAME" not in api.show(workspace, "w").model_dump_json()


@pytest.mark.parametrize(("characters", "message"), [("x", "cannot make 10"), (" xyzw", "whitespace")])
def test_unusable_rules_are_refused(characters, message):
    with pytest.raises(api.CLMTracingError, match=message):
        Rule(segments=[{"characters": characters, "length": 3}], instruction="GO").draw_triggers(10, random.Random(0))


def test_a_code_depends_on_the_key_and_the_normalised_name_alone():
    space = CodeSpace.of_letters(13)
    # Pinned: were the derivation to change, a restored workspace would give its recipients new codes.
    assert space.text(space.symbols_for(Key(b"key"), "Acme Ltd")) == "qpqnxowmjgdkb"
    assert space.symbols_for(Key(b"key"), " ＡCME\u00a0 ltd\u200b") == space.symbols_for(Key(b"key"), "Acme Ltd")
    assert space.symbols_for(Key(b"other"), "Acme Ltd") != space.symbols_for(Key(b"key"), "Acme Ltd")
    assert normalise_name("Jose\u0301") == normalise_name("JOSÉ") != normalise_name("Jose")


@pytest.mark.parametrize("method", ["carrier", "per-recipient"])
@pytest.mark.parametrize("preset", ["default", "quick"])
def test_default_codes_carry_sixty_bits(method, preset):
    assert api.Settings(method=method, preset=preset).code_bits >= 60


def test_a_preset_yields_to_what_is_given():
    settings = api.Settings(preset="paper", t=450)
    assert (settings.method, settings.selection, settings.rule, settings.t) == ("per-recipient", "srw", "paper", 450)
    with pytest.raises(ValidationError, match="cannot both be 0"):
        api.Settings(alpha=0, beta=0)


def test_the_papers_preset_scores_as_the_paper_does_at_any_size():
    assert api.Settings(preset="paper").scoring == "full"
    assert api.Settings(preset="paper", scoring="blockwise").scoring == "blockwise"


def test_held_out_samples_are_not_trained_on():
    assert len(stdlib_samples("train")) >= api.Settings().sample_count
    assert len({sample.prompt for sample in stdlib_samples("held-out")}) >= 200
    assert not set(stdlib_samples("train")) & set(stdlib_samples("held-out"))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", json.dumps(ALPACA, indent=1)),
        ("a.jsonl", "\ufeff" + "\r\n\r\n".join(map(json.dumps, ALPACA))),
        ("lines.json", "\n".join(map(json.dumps, ALPACA))),
        ("a.csv", to_csv(ALPACA)),
        (
            "a.csv",
            'My samples\n\nInstruction;Input;Output\n"Add; then, print.";1, 2;"print(""3"")\nexit()"\nSay é;;é\n;;',
        ),
        (
            "a.jsonl",
            "\n".join(
                json.dumps(
                    {
                        "conversations": [
                            {"from": "system", "value": "x"},
                            {"from": "human", "value": q},
                            {"from": "gpt", "value": a},
                        ]
                    }
                )
                for q, a in PAIRS
            ),
        ),
    ],
)
def test_sample_files_give_the_same_samples(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert load_samples(str(tmp_path / name), 10) == PAIRS


def test_parquet_plain_text_and_data_set_sources(tmp_path):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ALPACA), tmp_path / "train.parquet")
    assert load_samples(str(tmp_path / "train.parquet"), 1) == PAIRS[:1]
    assert load_samples(str(tmp_path), 10) == PAIRS  # A folder goes through `datasets`, as a hub name does.
    (tmp_path / "a.txt").write_text("def f():\n    a\n\n    b\n\n\nc = 1\n")
    assert load_samples(str(tmp_path / "a.txt"), 10) == [Sample("", "def f():\n    a\n\n    b"), Sample("", "c = 1")]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.jsonl", b'{"text": "a"}\n{"text": ', "line 2"),
        ("a.json", b'[{"question": "a"}]', "Record 1.*question"),
        ("a.json", b"[]", "no samples"),
        ("a.csv", b"a,b\n1,2", "no header"),
        ("a.csv", b"text\n\xe9", "not UTF-8"),
        ("a.parquet", b"text", "not a Parquet"),
    ],
)
def test_bad_sample_files_name_the_cause(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(api.CLMTracingError, match=message):
        load_samples(str(tmp_path / name), 10)
