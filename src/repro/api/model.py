"""Ultralytics' `Model` interface over this package's networks, checkpoints and trainer."""

import logging
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from ultralytics.engine.model import Model as UltralyticsModel
from ultralytics.trackers import register_tracker
from ultralytics.utils.checks import check_imshow
from ultralytics.utils.metrics import DetMetrics

from repro.api.automatic_settings import AutomaticSettings, extract_automatic_settings, select_batch_size
from repro.api.data_selection import describe_selection, select_data
from repro.api.export import ExportMetadata, export_network, is_export_path, read_export_metadata
from repro.api.fine_tuning import adapt_recipe
from repro.api.image_loaders import FileLoader, get_natural_sort_key, open_source
from repro.api.initial_weights import (
    has_initial_statistics,
    inherit_scale,
    load_matching_layers,
    read_weights,
    resolve_weights_path,
)
from repro.api.metrics import compute_metrics, get_protocol_caps, save_analysis, validate_analysis_settings
from repro.api.outputs import OutputDirectory, collect_results, open_output_directory
from repro.api.predictor import PredictionJob, Predictor
from repro.api.settings import (
    VAL_RECIPE_FIELDS,
    DatasetSettings,
    ExportSettings,
    PredictSettings,
    TrackSettings,
    TrainSettings,
    ValSettings,
    apply_overrides,
    get_default_recipe,
    parse_builder_options,
    parse_device,
    parse_devices,
    parse_inference_device,
    parse_settings,
    remove_unset_thresholds,
    resolve_class_indices,
)
from repro.api.tracking import DEFAULT_TRACKER
from repro.api.training_task import FinishedRun, TrainingTask, claim_run_directory
from repro.config.recipe import Recipe
from repro.data import MissingDataError, Split, open_split
from repro.data.limits import DETECTIONS_PER_IMAGE
from repro.data.training.image_loading import disable_pixel_cache
from repro.engine.inference import detect
from repro.engine.optimizer import select_optimizer
from repro.engine.recipe_checks import require_supported
from repro.errors import ReproError
from repro.models.checkpoint import is_pickle, load_network, save_network
from repro.models.detector import Detector
from repro.models.pretrained import list_pretrained_weights
from repro.models.registry import MODELS, build, get_model_spec
from repro.utils.files import WEIGHTS_FILENAME

MAX_DETECTIONS = 3000  # per image or tile; Ultralytics' 300 would truncate a crowd
DEFAULT_CONFIDENCE = {"predict": 0.25, "track": 0.1}  # Ultralytics' values
INHERITED_RECIPE_FIELDS = {"imgsz", "iou"}  # taken from the checkpoint that training starts from
SAVED_METADATA = ("task", "label_selection", "data", "terms", "incomplete_layers")  # kept when a model is saved
ADAPTER_SETTINGS = {
    *("stream", "tile", "tile_overlap", "runtime", "persist", "half", "count_tracks"),
    *("save_frames", "project", "name", "save_dir"),
}

log = logging.getLogger(__name__)


class Model(UltralyticsModel):
    """A detector with Ultralytics' `train`, `val`, `predict`, `track`, `export` and `save`. See `repro.load`."""

    predictor: Any

    def __init__(self, source: str | Path, /, **options: Any) -> None:
        super().__init__(str(source), task="detect")
        self.output_directory: OutputDirectory | None = None
        self.job: PredictionJob | None = None  # of the last `predict` or `track`
        if options and (self.ckpt or self.ckpt_path):
            raise ReproError(f"{source} has its own options. Pass options only with a model's name.")
        if options:
            options = parse_builder_options(str(source), options)
            try:
                self._set_network(build(str(source), **options), {})
            except (ArithmeticError, RuntimeError, AssertionError, ValueError, KeyError) as error:
                raise ReproError(f"Cannot build {source} with {options}: {error}") from error

    def _load(self, weights: str, task: str | None = None) -> None:
        path = resolve_weights_path(weights)
        self.export_metadata: ExportMetadata | None = None
        if weights in list_pretrained_weights():
            return self._set_network(*load_network(path), name=weights)
        if weights in MODELS or not (path.suffix or path.exists() or len(path.parts) > 1):
            return self._set_network(build(weights), {})
        if not path.exists():
            raise ReproError(f"There is no file {path}.")
        if is_export_path(path):
            self.export_metadata = read_export_metadata(path)
            super()._load(str(path.absolute()), "detect")
            self.overrides |= {"imgsz": self.export_metadata.imgsz, "max_det": MAX_DETECTIONS}
            self.overrides["iou"] = self.export_metadata.nms_settings.get("iou", Recipe().iou)
        elif path.is_dir():
            raise ReproError(
                f"{path} holds no {WEIGHTS_FILENAME}. If its training was interrupted, repeat the command."
            )
        elif is_pickle(path):
            raise ReproError(f"{path} is a pickle. To start from its layers, train a model with it as `pretrained`.")
        else:
            self._set_network(*load_network(path), path)

    def _new(self, cfg: str, *arguments: Any, **options: Any) -> None:
        self.export_metadata = None
        self._set_network(build(cfg), {})

    def _set_network(
        self, network: Detector, metadata: dict[str, Any], path: Path | None = None, name: str = ""
    ) -> None:
        self.model, self.ckpt, self.predictor, self.output_directory = network.eval(), metadata, None, None
        self.job = None
        self.ckpt_path = str(path) if path else None
        self.model_name = self.ckpt_path or name or network.description["model"]
        self.export_stem = path.absolute().with_suffix("") if path else Path(Path(self.model_name).stem)
        default_recipe = get_default_recipe(network.description["model"], None)[0]
        self.recipe = Recipe(**metadata["recipe"]) if "recipe" in metadata else default_recipe
        network.args = {"imgsz": self.recipe.imgsz, "data": None}
        self.overrides = {"task": "detect", "imgsz": self.recipe.imgsz, "iou": self.recipe.iou}
        self.overrides["max_det"] = MAX_DETECTIONS

    @property
    def task_map(self) -> dict[str, Any]:
        return {"detect": {"predictor": Predictor}}

    @property
    def is_trained(self) -> bool:
        if self.export_metadata:
            return self.export_metadata.trained
        return not (self.ckpt.get("incomplete_layers") or has_initial_statistics(self.model))

    @property
    def counts(self) -> dict[str, int]:
        """The objects of each class in the last `predict` or `track`: unique tracks, or else detections."""
        return self.job.counter.counts if self.job and self.job.counter else {}

    def get_network(self, operation: str) -> Detector:
        """Return the PyTorch network, or raise for an exported model, which does not support `operation`."""
        if not isinstance(self.model, Detector):
            raise ReproError(f"An exported model supports predict and track, but not {operation}. Load its checkpoint.")
        return self.model

    def _require_yolo(self, operation: str) -> None:
        if isinstance(self.model, Detector) and get_model_spec(self.model.description["model"]).family == "torchvision":
            raise ReproError(f"{self.model.description['model']} supports train and val, but not {operation}.")

    def _require_trained(self, operation: str) -> None:
        if not self.is_trained:
            raise ReproError(
                f"{operation} needs trained weights, but {self.model_name} is wholly or partly untrained. "
                f"Train it, or load a checkpoint or one of: {', '.join(list_pretrained_weights())}."
            )

    def _get_data_path(self, settings: DatasetSettings) -> Path:
        if not (data := settings.data or self.ckpt.get("data")):
            raise ReproError("Name the dataset: data in Python, or --data or REPRO_DATA on the command line.")
        return Path(data).expanduser().absolute()

    def train(self, /, data: str | Path | None = None, **arguments: Any) -> DetMetrics | None:
        """Train, switch to the new weights and validate them. Repeating an interrupted call resumes it.

        Args:
            data: A dataset. The default is the one that the checkpoint was trained on.
            **arguments: The fields of `TrainSettings` and of `Recipe`.

        Returns:
            The metrics on the val split, whose `save_dir` is the run directory, or None if the dataset has no val
            split. `trainer.save_dir` is set in both cases.
        """
        arguments, automatic = extract_automatic_settings(remove_unset_thresholds(arguments))
        settings = parse_settings(TrainSettings, {"data": data} | arguments, Recipe.model_fields)
        devices = parse_devices(settings.device)
        training = self._build_training_task(settings, arguments, automatic, devices)
        with ExitStack() as stack:
            project = settings.project if settings.save else stack.enter_context(tempfile.TemporaryDirectory())
            name = (settings.save and settings.name) or f"{Path(training.model).stem}-{training.identity[:8]}"
            path = Path(project, name).expanduser()
            claim = claim_run_directory(path, training.identity, exist_ok=settings.exist_ok, resume=settings.resume)
            directory = stack.enter_context(claim)
            training.run(directory, devices, settings.resume)
            checkpoint = directory / WEIGHTS_FILENAME
            self._set_network(*load_network(checkpoint), checkpoint if settings.save else None)
            self.trainer = FinishedRun(directory.absolute(), checkpoint.absolute()) if settings.save else None
            if training.val is None:
                return None
            val_arguments: dict[str, Any] = {"max_det": training.recipe.max_det} if "max_det" in arguments else {}
            val_arguments |= {"plots": True, "save_dir": directory} if training.plots else {}
            metrics = self.val(device=devices[0], fraction=settings.fraction, **val_arguments)
            metrics.save_dir = self.trainer and self.trainer.save_dir
            return metrics

    def _build_training_task(
        self,
        settings: TrainSettings,
        arguments: dict[str, Any],
        automatic: AutomaticSettings,
        devices: list[torch.device],
    ) -> TrainingTask:
        """Read the data and the initial weights, and complete the recipe. It writes nothing."""
        model, options = (self.get_network("train").description[key] for key in ("model", "options"))
        recipe, profile_options = get_default_recipe(model, settings.profile)
        recipe = apply_overrides(recipe, arguments, Recipe.model_fields)
        if not self.ckpt:
            if isinstance(settings.pretrained, str):
                options = inherit_scale(model, options, settings.pretrained)
            options = profile_options | options

        data = self._get_data_path(settings)
        train, val = select_data(open_split(data, "train"), settings), _open_optional_val(data, settings)
        if val is None and "select" not in arguments:
            recipe = recipe.model_copy(update={"select": "last"})
        require_supported(self.model, recipe, val, settings.compile)
        weights: dict[str, Any] | None = None
        metadata: dict[str, Any] = {}
        if isinstance(settings.pretrained, str):
            weights, metadata = read_weights(settings.pretrained, build(model, len(train.classes), **options))
        elif settings.pretrained and self.ckpt:
            weights, metadata = self.model.state_dict(), self.ckpt
        if weights and settings.profile is None:
            inherited = INHERITED_RECIPE_FIELDS - arguments.keys() if metadata.get("model") == model else set()
            recipe = apply_overrides(recipe, metadata.get("recipe", {}), inherited)
        if automatic.memory_fraction and devices[0].type == "cuda":  # on a CPU the default applies, as in Ultralytics
            network = build(model, len(train.classes), **options)
            batch = select_batch_size(network, recipe, devices, automatic.memory_fraction, len(train.samples))
            recipe, arguments = recipe.model_copy(update={"batch": batch}), arguments | {"batch": batch}
        if weights and settings.profile is None:
            recipe = adapt_recipe(recipe, arguments, len(train.samples), len(devices), devices[0].type)
        if automatic.selects_optimizer:
            recipe = select_optimizer(recipe, len(train.samples), len(train.classes))
        saved_settings = settings.model_dump(mode="json", exclude={"device"}) | {"data": str(data)}
        saved_settings |= {"device": ",".join(map(str, devices))} | dict(recipe)
        return TrainingTask(
            model=model,
            options=options,
            recipe=recipe,
            train=train if settings.cache else disable_pixel_cache(train),
            val=val,
            seed=settings.seed,
            initial_weights=weights,
            initial_classes=metadata.get("names", ()),
            metadata=describe_selection(settings) | {"data": str(data)},
            callbacks=self.callbacks if len(devices) == 1 else {},
            compile=settings.compile,
            show_progress=settings.verbose,
            arguments={"model": self.model_name, "options": options} | saved_settings if settings.save else None,
            plots=settings.plots and settings.save,
            save_period=settings.save_period if settings.save else -1,
        )

    def val(self, /, data: str | Path | None = None, **arguments: Any) -> DetMetrics:
        """Score a split under every protocol that applies. The result's `analysis` has AP by size and errors by type.

        Args:
            data: A dataset. The default is the one that the checkpoint was trained on.
            **arguments: The fields of `ValSettings`, and `imgsz`, `conf`, `iou`, `max_det` and `batch`. Without
                `max_det`, a protocol that defines a cap gets that many detections.
        """
        arguments = remove_unset_thresholds(arguments)
        settings = parse_settings(ValSettings, {"data": data} | arguments, VAL_RECIPE_FIELDS)
        network, device = self.get_network("val"), parse_device(settings.device)
        recipe = apply_overrides(self.recipe, arguments, VAL_RECIPE_FIELDS)
        self._require_trained("val")
        split = select_data(open_split(self._get_data_path(settings), settings.split), settings, self.ckpt)
        if "names" in self.ckpt and list(split.classes) != list(self.names.values()):
            raise ReproError(f"The model's classes are {list(self.names.values())}; the data's, {list(split.classes)}.")
        if len(split.classes) != network.nc:
            raise ReproError(f"The model has {network.nc} classes and the data have {len(split.classes)}.")
        validate_analysis_settings(settings, split)
        caps = [recipe.max_det, *([] if "max_det" in arguments else get_protocol_caps(split).values())]
        max_det = DETECTIONS_PER_IMAGE if settings.tile and "max_det" not in arguments else recipe.max_det
        tiling = settings.get_tiling([recipe.imgsz] * 2, max_det)
        detections = detect(network.to(device), split, recipe.model_copy(update={"max_det": max(caps)}), tiling)
        self.metrics = compute_metrics(split, detections, max_det, settings.protocol)
        save_analysis(self.metrics, settings, self.model_name)
        return self.metrics

    def predict(self, /, source: Any = None, stream: bool = False, **arguments: Any) -> Any:
        """Detect objects.

        Args:
            source: Anything that Ultralytics accepts: an image, an array, a directory, a video or a stream.
            stream: Return a generator, which runs in bounded memory, instead of a list.
            **arguments: The fields of `PredictSettings`.

        Returns:
            One Ultralytics `Results` per image or frame.
        """
        settings = parse_settings(PredictSettings, {"stream": stream} | arguments)
        loader = open_source(source, settings.batch, settings.vid_stride)
        return self._run_predictor("predict", loader, PredictionJob(settings))

    def track(self, /, source: Any = None, stream: bool = False, persist: bool = False, **arguments: Any) -> Any:
        """As `predict`, with track ids in `boxes.id`. A directory of images is one sequence, in natural order.

        Args:
            source: A video, a stream, a directory of frames or one frame.
            stream: Return a generator, which runs in bounded memory, instead of a list.
            persist: Continue the tracks of the previous call.
            **arguments: The fields of `TrackSettings`.
        """
        settings = parse_settings(TrackSettings, {"stream": stream, "persist": persist} | arguments)
        loader = open_source(source, settings.batch, settings.vid_stride)
        is_sequence = isinstance(loader, FileLoader) and not loader.has_video
        if is_sequence and isinstance(source, str | Path):
            loader.sort_images(get_natural_sort_key)
        job = PredictionJob(settings, is_one_sequence=settings.persist or is_sequence or isinstance(loader, list))
        register_tracker(self, persist=job.is_one_sequence)
        return self._run_predictor("track", loader, job)

    def _run_predictor(self, mode: str, source: Any, job: PredictionJob) -> Any:
        settings = job.settings
        self._require_yolo(mode)
        self._require_trained(mode)
        if self.export_metadata:
            self.export_metadata.require_compatible(settings)
        arguments = self._build_predictor_arguments(mode, settings)
        results = super().predict(source, True, prompts=job, **arguments)  # a generator, which has not started yet
        self.job = job
        if arguments["save"] or settings.save_txt or settings.save_crop or settings.visualize:
            summary = {name: (self.overrides | arguments)[name] for name in ("mode", "imgsz", "conf", "iou", "max_det")}
            summary |= settings.model_dump(include={"tile", "tile_overlap"})
            self.output_directory = job.output = open_output_directory(settings, summary, self.output_directory)
        return results if settings.stream else collect_results(results)

    def _build_predictor_arguments(self, mode: str, settings: PredictSettings) -> dict[str, Any]:
        """Translate `settings` to the keyword arguments of Ultralytics' `predict`."""
        arguments = {"mode": mode, "conf": DEFAULT_CONFIDENCE[mode], "tracker": DEFAULT_TRACKER}
        arguments |= settings.model_dump(exclude=ADAPTER_SETTINGS, exclude_none=True)
        arguments["save"] = settings.save or settings.save_frames
        arguments["quantize"] = settings.precision
        if settings.device is not None:
            is_openvino = self.export_metadata is not None and Path(self.model).is_dir()
            arguments["device"] = parse_inference_device(settings.device, is_openvino)
        if settings.embed and not set(settings.embed) <= set(range(layer_count := len(self.model.model) - 1)):
            raise ReproError(f"embed={settings.embed}: the layer indices are 0 to {layer_count - 1}.")
        if settings.embed and settings.tile:
            raise ReproError("embed returns one vector per image, so it cannot be combined with tile.")
        if settings.show and not check_imshow():
            raise ReproError("show=True needs a display, and a build of OpenCV that is not headless.")
        if settings.classes is not None:
            names = self.export_metadata.names if self.export_metadata else self.names
            arguments["classes"] = resolve_class_indices(settings.classes, names)
        return arguments

    def export(self, /, format: str = "onnx", **arguments: Any) -> str:
        """Write an ONNX file or an OpenVINO directory beside the checkpoint, and return its path.

        Args:
            format: "onnx" or "openvino".
            **arguments: The fields of `ExportSettings`.
        """
        settings = parse_settings(ExportSettings, {"format": format} | arguments)
        self._require_yolo("export")
        network = self.get_network("export")
        return str(export_network(network, self.export_stem, settings, self.overrides, self.callbacks, self.is_trained))

    def load(self, weights: str | Path) -> Model:
        """Load the matching layers of other weights. If all match, their class names and recipe are loaded too.

        An untrained model with no `scale` option takes that of a checkpoint of the same model.
        """
        network = self.get_network("load")
        model, options = network.description["model"], network.description["options"]
        if not self.ckpt and (scaled_options := inherit_scale(model, options, weights)) != options:
            network = build(model, network.nc, **scaled_options)
        tensors, metadata = read_weights(weights, network)
        incomplete_layers = load_matching_layers(network, tensors)
        if network is not self.model:
            self._set_network(network, {})
        if incomplete_layers or "names" not in metadata:
            was_trained = self.ckpt and not self.ckpt.get("incomplete_layers")
            self.ckpt = self.ckpt | {"incomplete_layers": [] if was_trained else incomplete_layers}
            self.predictor = None
        else:
            network.names = dict(enumerate(metadata["names"]))
            self._set_network(network, metadata)
        return self

    def save(self, filename: str | Path = WEIGHTS_FILENAME) -> None:
        """Write a checkpoint that `repro.load` opens. It is in the safetensors format, even if named `.pt`."""
        network, path = self.get_network("save"), Path(filename).expanduser()
        if network.is_fused():
            raise ReproError("A model cannot be saved after Conv-BN fusion. Call save() before fuse().")
        if is_export_path(path) or path.suffix.lower() in (".yaml", ".yml"):
            raise ReproError(f"{path} is not a checkpoint's name. Use .safetensors or .pt, or call export().")
        metadata = {"task": "all"} | {key: self.ckpt[key] for key in SAVED_METADATA if key in self.ckpt}
        save_network(
            network, path / WEIGHTS_FILENAME if path.is_dir() else path, recipe=self.recipe.model_dump(), **metadata
        )


def _open_optional_val(data: Path, settings: TrainSettings) -> Split | None:
    try:
        return select_data(open_split(data, "val"), settings)
    except MissingDataError:
        return None
