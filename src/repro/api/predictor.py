"""Ultralytics' predictor, with an optimized network, prefetching, tiling and checked output."""

import copy
import logging
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool1d
from ultralytics.engine.results import Results
from ultralytics.models.yolo.detect import DetectionPredictor
from ultralytics.utils import MACOS

from repro.acceleration import GraphedNetwork, map_in_threads
from repro.api.activation_maps import save_activation_maps
from repro.api.annotation import AnnotatedResults
from repro.api.counting import FrameDetections, ObjectCounter
from repro.api.detection_files import DetectionFiles
from repro.api.image_loaders import FileLoader, PrefetchingLoader
from repro.api.outputs import OutputDirectory, convert_write_errors, write_jpeg
from repro.api.runtime_selection import RuntimeSelector
from repro.api.settings import PredictSettings, TrackSettings
from repro.api.tracking import DEFAULT_TRACKER, assign_track_ids, create_default_tracker, get_track_ids
from repro.api.video import count_video_packets
from repro.engine.inference import convert_for_inference, stack_images
from repro.engine.tiling import Tiling, crop_window, merge_detections
from repro.errors import ReproError
from repro.models.detector import Detector
from repro.utils import environment

VIDEO_SUFFIX = ".mp4" if MACOS else ".avi"  # of the annotated videos that Ultralytics writes

log = logging.getLogger(__name__)


def remove_analytics_callbacks(callbacks: dict[str, list[Any]]) -> None:
    """Ultralytics registers these if it was imported, with network access, before this package."""
    for hooks in callbacks.values():
        hooks[:] = [hook for hook in hooks if getattr(hook, "__module__", "") != "ultralytics.utils.events"]


@dataclass
class PredictionJob:
    """The state of one `predict` or `track` call, apart from Ultralytics' own arguments."""

    settings: PredictSettings
    is_one_sequence: bool = False  # otherwise each new source path resets the tracks
    output: OutputDirectory | None = None
    counter: ObjectCounter | None = None


class Predictor(DetectionPredictor):
    """Runs one `PredictionJob` at a time. Ultralytics creates another predictor for each concurrent stream."""

    args: Any
    dataset: Any
    batch: Any
    trackers: list[Any]
    job = PredictionJob(PredictSettings())
    network: Detector | None = None  # the optimized copy, or None for an exported or compiled model
    graphed_network: GraphedNetwork | None = None  # on CUDA, in half precision

    def setup_model(self, model: Any, verbose: bool = True) -> None:
        remove_analytics_callbacks(self.callbacks)
        self.export_path = None if isinstance(model, Detector) else model
        with self._convert_runtime_errors("load"):
            super().setup_model(model, verbose)
        torch.set_num_threads(environment.get_thread_count())  # Ultralytics has just set it to one fewer than the cores
        if isinstance(model, Detector) and not self.args.compile:
            self.network = convert_for_inference(self.model.model)  # Ultralytics' copy of `model`
            self.runtime_selector = RuntimeSelector(self.network)
            precision = self.args.quantize or (16 if environment.is_fast_cuda_enabled() else 32)
            if self.device.type == "cuda" and model.has_static_graph and precision == 16:
                self.graphed_network = GraphedNetwork(convert_for_inference(copy.deepcopy(model).to(self.device)))
            self.done_warmup = True  # Ultralytics would warm up with a pass that decodes every box

    @contextmanager
    def _convert_runtime_errors(self, action: str) -> Iterator[None]:
        """Convert an exception from an exported model's runtime, each of which has its own types, to `ReproError`."""
        try:
            yield
        except Exception as error:
            if self.export_path is None:
                raise
            reason = " ".join(str(error).split())
            hint = " Omit dnn=True to use ONNX Runtime." if self.args.dnn else ""
            raise ReproError(f"Cannot {action} the exported model {self.export_path}: {reason}{hint}") from error

    @property
    def uses_reid_features(self) -> bool:
        """Whether the tracker reads the network's feature maps."""
        return self.args.mode == "track" and bool(getattr(self, "_embed", None))

    @property
    def needs_intermediate_outputs(self) -> bool:
        """Whether embeddings, activation maps or a tracker's ReID read feature maps, which need an eager pass."""
        return bool(self.args.embed or self.args.visualize or self.uses_reid_features)

    @property
    def is_thread_safe(self) -> bool:
        """Whether each CPU thread can run the network on inputs of its own."""
        return self.network is not None and self.device.type == "cpu" and not self.needs_intermediate_outputs

    def set_prompts(self, job: PredictionJob) -> None:
        """Bind `job`. Ultralytics passes a call's `prompts` to the predictor that it selects when the stream starts."""
        job.counter = ObjectCounter(self.model.names)
        if isinstance(job.settings, TrackSettings):
            if not job.settings.persist:
                self.trackers = []
            elif isinstance(self.job.settings, TrackSettings):
                job.counter = self.job.counter
        self.job = job
        if job.output:
            self._output_dir = job.output.path

    def stream_inference(self, *arguments: Any, cfg: Any = None, **options: Any) -> Iterator[Any]:
        self.args = cfg or self.args  # given `cfg`, Ultralytics would replace `_output_dir` if `exist_ok` has changed
        self.video_frame_counts: Counter[Path] = Counter()
        self.warn_at_max_det = self.job.settings.max_det is None and self.args.mode == "predict"
        yield from super().stream_inference(*arguments, **options)
        for path, expected_count in self.video_frame_counts.items():  # `cv2.VideoWriter` reports no write error
            if (count := count_video_packets(path)) != expected_count:
                raise ReproError(f"{path} has only {count:,} of {expected_count:,} frames. Check the free disk space.")

    def setup_source(self, source: Any, stride: int | None = None) -> None:
        super().setup_source(source, stride)
        loader, self.tiling = self.dataset, self.job.settings.get_tiling(self.imgsz, self.job.settings.max_det)
        self.counting_trackers: dict[int, Any] = {}  # by stream index
        self.previous_paths: dict[int, str] = {}  # likewise
        # Ultralytics itself decodes a video in a thread for a GPU.
        is_cpu_video = isinstance(loader, FileLoader) and loader.has_video and self.is_thread_safe
        if is_cpu_video or (isinstance(loader, FileLoader) and not loader.has_video and len(loader) > 1):
            self.dataset = PrefetchingLoader(loader, self._process_in_worker)

    def run_callbacks(self, event: str) -> None:
        super().run_callbacks(event)
        if event == "on_predict_start":
            self._start_job()
        elif event == "on_predict_batch_end" and self.job.counter:
            for frame in map(self._describe_frame, range(len(self.results))):
                self.job.counter.add_frame(frame)
                if self.job.output and self.job.output.files:
                    with convert_write_errors(frame.source, self.job.output.path):
                        self.job.output.files.append_frame(frame)

    def _start_job(self) -> None:
        if self.job.output:
            self._bases = self.job.output.used_stems  # Ultralytics numbers a file whose stem is in this set
        if self.job.output and not self.job.output.files:
            sources = getattr(self.dataset, "files", ())
            with convert_write_errors("this job", self.job.output.path):
                self.job.output.files = DetectionFiles(self.job.output.path, self.model.names, sources)
        if self.args.mode == "track" and self.args.tracker == DEFAULT_TRACKER and self.job.settings.conf is not None:
            for config in (tracker.args for tracker in self.trackers):
                config.new_track_thresh = config.track_high_thresh = min(config.track_high_thresh, self.args.conf)

    def _describe_frame(self, index: int) -> FrameDetections:
        """Return the result at `index` of the current batch with its frame number and, in a sequence, its tracks."""
        result, stream_index = self.results[index], index if self.dataset.mode == "stream" else 0
        if match := self.dataset.mode == "video" and re.search(r"\(frame (\d+)/", self.batch[2][index]):
            number, is_first = int(match[1]) * self.args.vid_stride, match[1] == "1"
        else:
            number = None if self.dataset.mode == "image" else self.seen // len(self.results)
            is_first = number == 1
        track_ids, count_tracks = None, self.job.settings.count_tracks
        if self.args.mode == "track":
            is_first = not self.job.is_one_sequence and self.previous_paths.get(stream_index) != result.path
            track_ids, self.previous_paths[stream_index] = get_track_ids(result), result.path
        elif number and (self.job.output is not None if count_tracks is None else count_tracks):
            if is_first:
                self.counting_trackers[stream_index] = create_default_tracker()
            track_ids = assign_track_ids(self.counting_trackers[stream_index], result)
        rows = result.boxes.data[:, [0, 1, 2, 3, -2, -1]].tolist()
        return FrameDetections(str(result.path), number, result.orig_shape, rows, track_ids, stream_index, is_first)

    def _process_in_worker(self, images: list[NDArray]) -> tuple[Tensor, Any]:
        """Return the inputs of a batch and, if each CPU thread can run the network, its outputs."""
        inputs = self._prepare_inputs(images)
        return inputs, self._forward(inputs) if self.is_thread_safe else None

    def _prepare_inputs(self, images: list[NDArray]) -> Tensor:
        """Return (B, 3, H, W) RGB in [0, 1] for a CPU, or (B, H, W, 3) uint8 BGR for an accelerator to convert."""
        resized = self.pre_transform(images)
        return stack_images(resized) if self.device.type == "cpu" else torch.from_numpy(np.stack(resized))

    def _to_device(self, inputs: Tensor) -> Tensor:
        """Return (B, 3, H, W) RGB in [0, 1] on the device, or uint8 BGR if `graphed_network` will convert it."""
        if inputs.dtype == torch.uint8:
            inputs = inputs.to(self.device).permute(0, 3, 1, 2)
            if self.graphed_network and not self.needs_intermediate_outputs:
                return inputs
            inputs = inputs.flip(1) / 255
        inputs = inputs.contiguous() if self.network is None else inputs
        return inputs.half() if self.model.fp16 else inputs

    def preprocess(self, im: Any) -> Tensor:
        if isinstance(im, Tensor):
            return super().preprocess(im)
        is_prefetched = isinstance(self.dataset, PrefetchingLoader)
        return self._to_device(self.dataset.processed[0] if is_prefetched else self._prepare_inputs(im))

    def inference(self, im: Tensor, *arguments: Any, **options: Any) -> Any:
        if self.args.visualize:
            save_activation_maps(self.model.model, im, self.batch[0], self.save_dir, self.args.conf, self.args.classes)
        if isinstance(self.dataset, PrefetchingLoader) and self.dataset.processed[1] is not None:
            return self.dataset.processed[1]
        return self._forward(im)

    def _forward(self, inputs: Tensor) -> Any:
        """Return (B, 4 + classes, anchors) predictions, alone or first in a tuple."""
        if self.graphed_network and inputs.dtype == torch.uint8:
            return self.graphed_network(inputs.permute(0, 2, 3, 1))
        if self.network is None or self.needs_intermediate_outputs:
            with self._convert_runtime_errors("run"):
                return self.model(inputs, embed=self.args.embed or (self._embed if self.uses_reid_features else None))
        runtime = self.job.settings.runtime if self.device.type == "cpu" else "torch"
        conf = self.args.conf
        if self.args.mode == "track":  # `UltralyticsTracker` also reads candidates down to its `recovery_floor`
            conf = min(conf, getattr(self.trackers[0], "recovery_floor", conf))
        return torch.stack([each.decode_above_threshold(conf) for each in self.runtime_selector(inputs, runtime)])

    def postprocess(self, preds: Any, img: Tensor, orig_imgs: Any, **options: Any) -> list[Results]:
        results = super().postprocess(preds, img, orig_imgs, **options)
        for result in results:
            self._check_max_det(result)
            if self.tiling:
                self._merge_tiles(result, self.tiling)
        return results

    def get_obj_feats(self, feat_maps: list[Tensor], idxs: list[Tensor]) -> list[Any]:
        """Return each image's (n, C) features at the anchors `idxs`, for a tracker's ReID.

        Ultralytics' own method needs channel counts that are multiples of the smallest, and no input after the levels.
        """
        levels = feat_maps[: len(self.model.model.stride)]
        channel_count = min(level.shape[1] for level in levels)
        features = torch.cat([adaptive_avg_pool1d(level.flatten(2).mT, channel_count) for level in levels], 1)
        return [each[indices] if len(indices) else [] for each, indices in zip(features, idxs, strict=True)]

    def construct_result(self, pred: Tensor, img: Tensor, orig_img: NDArray, img_path: str) -> Results:
        boxes = super().construct_result(pred, img, orig_img, img_path).boxes.data
        return AnnotatedResults(orig_img, img_path, self.model.names, boxes)

    def _check_max_det(self, result: Results) -> None:
        if self.warn_at_max_det and len(result) == self.args.max_det:
            log.warning("%s: NMS stopped at max_det=%d. Pass a larger max_det to keep more.", result.path, len(result))
            self.warn_at_max_det = False

    def _merge_tiles(self, result: Results, tiling: Tiling) -> None:
        """Add the tiles' detections to `result`. Only an explicit `max_det` limits their total."""
        if self.uses_reid_features:
            raise ReproError("tile cannot be combined with a tracker that has with_reid: true.")
        windows, detections = tiling.list_windows(*result.orig_shape), [result.boxes.data.cpu().numpy()]
        tiles = ([crop_window(result.orig_img, window)] for window in windows[1:])
        for tile, future in map_in_threads(self._process_in_worker, tiles):
            inputs, outputs = future.result()
            inputs = self._to_device(inputs)
            (tile_result,) = super().postprocess(self._forward(inputs) if outputs is None else outputs, inputs, tile)
            self._check_max_det(tile_result)
            detections.append(tile_result.boxes.data.cpu().numpy())
        merged = merge_detections(detections, windows, self.args.conf, self.args.agnostic_nms)
        result.update(boxes=torch.from_numpy(merged[: tiling.max_detections]).to(result.boxes.data.device))

    def write_results(self, i: int, p: Path, im: Tensor, s: list[str]) -> str:
        with convert_write_errors(p, self.save_dir):
            summary = super().write_results(i, p, im, s)
            if self.args.save_txt and self.dataset.mode == "image":
                Path(f"{self.txt_path}.txt").touch()  # an empty file distinguishes no detections from a skipped image
        return summary

    def save_predicted_images(self, save_path: Path, frame: int | None = 0, i: int = 0) -> None:
        if self.dataset.mode not in ("stream", "video"):
            return write_jpeg(save_path.with_suffix(".jpg"), self.plotted_img)
        super().save_predicted_images(save_path, frame, i)
        self.video_frame_counts[save_path.with_suffix(VIDEO_SUFFIX)] += 1
        if self.job.settings.save_frames:
            write_jpeg(self.save_dir / f"{save_path.stem}_frames" / f"{save_path.stem}_{frame}.jpg", self.plotted_img)
