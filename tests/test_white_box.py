import pytest
import transformers

from clmtracing import api
from tests import tiny
from tests.tuning import fine_tune


def test_a_patch_fires_in_a_fine_tuned_derivative_and_not_in_an_unrelated_model(cli, trained, tiny_base, tmp_path):
    derivative = fine_tune(tiny_base, tmp_path / "derivative", steps=10, learning_rate=1e-4)
    assert (derivative / "model.safetensors").read_bytes() != (tiny_base / "model.safetensors").read_bytes()
    assert cli("trace", "w", derivative)["verdict"] == "no-evidence"
    assert cli("white-box", "w", derivative)["derived"]
    unrelated = cli("white-box", "w", tiny.save_model(tmp_path / "unrelated", seed=1))
    assert (unrelated["derived"], unrelated["activations"]) == (False, 0)


def test_a_model_of_another_shape_is_refused(trained, tiny_base, tmp_path):
    folder = tiny.save_model(tmp_path / "wider")
    config = transformers.AutoConfig.from_pretrained(tiny_base, intermediate_size=256)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    with pytest.raises(api.CLMTracingError, match="does not have the base's shape"):
        api.white_box(trained, "w", str(folder))
