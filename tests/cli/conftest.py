import pytest

from tests.cli.support import double, save_model


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(double)


@pytest.fixture
def run(cli):
    """`vkconv run model.onnx ...`. The model doubles a picture, unless the test saves another."""
    return lambda *arguments, code=0: cli("run", "model.onnx", *arguments, code=code)
