"""A whole model, planned and recorded on a card's driver under the validation layer."""

import logging.handlers
from unittest import mock

import vkconv.onnx
from perf import networks
from vkconv.core import settings
from vkrt import transfers


def record() -> tuple[int, list[str]]:
    """The dispatches that were submitted, and the layer's findings."""
    if not settings.validate():
        raise SystemExit("the validation layer is off")
    findings = logging.handlers.BufferingHandler(1 << 30)
    logging.getLogger("vkconv.validation").addHandler(findings)
    model, x = networks.mobilenet_v2(), networks.seeded_input((1, 3, 224, 224))
    for precision in ("full", "half"):
        session = vkconv.onnx.InferenceSession(model, precision=precision)
        for _ in range(2):  # The second run is a replay.
            session.run(None, {"x": x})
    with mock.patch.object(transfers, "LARGE", 1):  # So that all transfers take their own queues.
        list(session.map(None, [{"x": x}] * 5))
    return vkconv.device().stats().dispatches, [each.getMessage() for each in findings.buffer]
