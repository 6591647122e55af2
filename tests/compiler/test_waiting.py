"""What a terminal shows while a first call takes long."""

import io
import sys
import threading
import types

import numpy as np
import pytest

import vkconv
from tests.support.values import normal
from vkconv.core import waiting
from vkrt.pipelines import Pipelines


class Terminal(io.StringIO):
    def __init__(self, is_one):
        super().__init__()
        self.is_one, self.drawn = is_one, threading.Event()

    def isatty(self):
        return self.is_one

    def write(self, text):
        if "building pipelines" in text:
            self.drawn.set()
        return super().write(text)


@pytest.mark.parametrize(
    ("is_one", "patience", "shows"), [(True, 0, True), (True, 600, False), (False, 0, False)]
)
def test_progress(device, monkeypatch, is_one, patience, shows):
    terminal, build = Terminal(is_one), Pipelines._build

    def slowly(*arguments):
        terminal.drawn.wait(60 if shows else 0.25)
        build(*arguments)

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(waiting, "PATIENCE", patience)
    monkeypatch.setattr(Pipelines, "_build", slowly)
    vkconv.compile(lambda x: x + 1)(normal(4))
    assert terminal.drawn.is_set() == bool(terminal.getvalue()) == shows


@pytest.mark.parametrize("is_closed", [False, True])
def test_standard_error_may_be_anything(monkeypatch, is_closed):
    (closed := io.StringIO()).close()
    monkeypatch.setattr(sys, "stderr", closed if is_closed else types.SimpleNamespace(write=len))
    assert vkconv.compile(lambda x: x + 1)(np.ones(1)).tolist() == [2]
