"""One side of perf.compare: a process that times the vkconv that PYTHONPATH names.

That may be any revision, so this uses the public API alone, and nothing else of perf/. Requests
and replies are pickles, on the standard input and output.
"""

import contextlib
import pickle
import sys
import time
from collections.abc import Callable
from typing import Any

import vkconv


def convolution(x: Any, w: Any, options: dict[str, Any], precision: str) -> Callable[[], Any]:
    weights = vkconv.pack(w)
    return lambda: vkconv.conv2d(x, weights, **options, precision=precision).numpy()


def model(feed: dict[str, Any], source: bytes | str, precision: str) -> Callable[[], Any]:
    from vkconv.onnx import InferenceSession

    session = InferenceSession(source, precision=precision)
    return lambda: session.run(None, feed)[0]


def seconds(call: Callable[[], Any]) -> float:
    call()  # Warm up, since the other side has just had the caches and the cores.
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def send(reply: object) -> None:
    pickle.dump(reply, sys.stdout.buffer)
    sys.stdout.flush()


def serve(precision: str) -> None:
    """Answer a case's kind and arguments with its result, and then "time" with its seconds."""
    makers: dict[str, Callable[..., Any]] = {"convolution": convolution, "model": model}
    send(vkconv.__file__)
    while True:
        kind, *arguments = pickle.load(sys.stdin.buffer)
        if kind != "time":
            call = makers[kind](*arguments, precision=precision)
        send(seconds(call) if kind == "time" else call())


if __name__ == "__main__":
    with contextlib.suppress(EOFError):
        serve(sys.argv[1])
