"""`NonMaxSuppression`."""

from vkconv.core.dtypes import Array
from vkconv.functional import detection
from vkconv.onnx.registry import operator


@operator("NonMaxSuppression", on_host=True)
def non_max_suppression(
    boxes: Array,
    scores: Array,
    max_output_boxes_per_class: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Array:
    most = 0 if max_output_boxes_per_class is None else max_output_boxes_per_class.item()
    overlap = 0 if iou_threshold is None else iou_threshold.item()
    least = None if score_threshold is None else score_threshold.item()
    return detection.non_max_suppression(
        boxes, scores, most, overlap, least, bool(center_point_box)
    )
