"""One run, from its settings to its finished folder."""

from contextlib import closing
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cgfast.data.audit import all_digests
from cgfast.data.catalog import checksum
from cgfast.errors import CgfastError
from cgfast.evaluation.calibration import fit_temperature, with_temperature
from cgfast.evaluation.detector import Detector
from cgfast.evaluation.evaluate import score_images
from cgfast.loading.loader import Loader
from cgfast.manipulations.task import PretextTask
from cgfast.models.inference import Frozen
from cgfast.models.network import RESNETS, TIMM, Network, Weights
from cgfast.models.precision import choose_dtype
from cgfast.models.whitening import whiten_stem
from cgfast.runs.config import Config
from cgfast.runs.folder import RunFolder, load_arrays, save_arrays
from cgfast.runs.metrics import MetricsLog, draw_curves
from cgfast.runs.model_file import SCRATCH, Card, model_path, read_card, save_model, starting_point
from cgfast.train import probe
from cgfast.train.loop import Loop
from cgfast.train.objectives import Linear, Objective, Pretext, Supervised
from cgfast.train.ranks import Ranks
from cgfast.train.recipes import choose_recipe, name_of
from cgfast.train.selection import Part, select
from cgfast.train.step import Stepper

WHITENING_CROPS, WHITENING_SIZE = 64, 64


@dataclass
class Start:
    """What --init resolved to. The folds of a cross-validation share one."""

    init: str
    architecture: str
    weights: Weights | None
    features: probe.Features = field(default_factory=dict)

    @classmethod
    def of(cls, config: Config) -> "Start":
        init = config.init
        if init is None and config.stage != "pretext" and name_of(config) == "fast":
            model = config.model or "resnet50"
            init = model if model.startswith(TIMM) else f"{TIMM}{model}"
        return cls(init or SCRATCH, *starting_point(init or SCRATCH, None if init == config.model else config.model))

    def identity(self) -> str:
        if self.weights is None:
            return SCRATCH
        sums = [checksum(value.float().contiguous().numpy()) for _, value in sorted(self.weights.items())]
        return f"weights {checksum(np.array(sums, np.uint64)):016x}"

    def seen(self) -> dict[str, np.ndarray] | None:
        """What the starting weights were trained on with labels, if a run of ours made them."""
        if self.init == SCRATCH or self.init.startswith(TIMM):
            return None
        path = model_path(Path(self.init))
        card, seen = read_card(path), RunFolder(path.parent).seen
        return load_arrays(seen) if card and card.stage != "pretext" and seen.is_file() else None


class Run:
    def __init__(self, config: Config, folder: RunFolder, ranks: Ranks, start: Start, train: Part, validation: Part | None) -> None:
        self.folder, self.ranks, self.start = folder, ranks, start
        self.train, self.validation = select(train, validation, config, ranks.say)
        self.recipe = choose_recipe(config, len(self.train), ranks.count)
        self.task = PretextTask(config.task) if config.stage == "pretext" else None
        self.classes = self.task.classes if self.task else self.train.classes()
        if len(self.classes) < 2:
            raise CgfastError(f"training needs two classes or more, and there is only {self.classes[0]!r}")
        filled = {each.name: getattr(self.recipe, each.name) for each in fields(Config) if hasattr(self.recipe, each.name)}
        self.config = replace(config, **filled, recipe=name_of(config), init=start.init, model=start.architecture)
        self._probes = (config.stage, self.config.recipe) == ("linear", "fast")

    def execute(self) -> dict[str, Any]:
        """Train, or carry on. Returns the latest metrics."""
        torch.manual_seed(self.config.seed)
        network = Network(self.start.architecture, len(self.classes))
        if self.start.weights is not None:
            network.load_backbone(self.start.weights, self.start.init)
        network.check_size(self.recipe.start_size or self.recipe.size)
        objective = self._objective(network)
        if self.ranks.from_leader(self._claim):
            self.ranks.say(f"{self.folder.path} has already finished; add --overwrite to train it again")
            return {}
        held = f", {len(self.validation):,} to validate" if self.validation else ""
        self.ranks.say(
            f"{self.config.stage}, recipe {self.config.recipe}: {network.architecture} from {self.start.init} on "
            f"{self.ranks.count} x {self.ranks.device.type}; {len(self.train):,} images to train{held}"
        )
        if self._probes:
            return self.ranks.from_leader(lambda: self._probe(network))
        loader = self._loader()
        if self.recipe.whiten_stem and self.start.weights is None and network.architecture in RESNETS:
            self._whiten(objective)
        stepper = Stepper(objective, self.recipe, self.config, self.ranks, self.recipe.epochs * len(loader))
        loop = Loop(stepper, loader, self._validation_loader(), self.folder, self.config)
        loop.run()
        self.ranks.from_leader(lambda: self._finish(objective.result(), loop.step, stepper.steps))
        return loop.last_row

    def _objective(self, network: Network) -> Objective:
        if self.task:
            return Pretext(network, self.task)
        parts = self.train, self.validation or self.train
        labels, validation_labels = (part.data.labels_as(self.classes, part.indices) for part in parts)
        return (Linear if self.config.stage == "linear" else Supervised)(network, self.classes, labels, validation_labels)

    def _claim(self) -> bool:
        inputs = {
            "--data": self.train.identity(),
            "--val-data": self.validation.identity() if self.validation else None,
            "--init": self.start.identity(),
        }
        norm_batch = self.recipe.batch_size / self.config.accumulate / (1 if self.config.sync_bn else self.ranks.count)
        facts = {"ranks": self.ranks.count, "batch_norm_batch": norm_batch, "torch": str(torch.__version__)}
        self.folder.claim(self.config, inputs, facts)
        return self.folder.is_finished()

    def _loader(self) -> Loader:
        config, recipe = self.config, self.recipe
        return Loader(
            self.train.data,
            recipe.batch_size // recipe.crops,
            recipe.size,
            recipe.crop,
            self.ranks.device,
            config.seed,
            config.threads,
            cache=config.cache != "off" and config.cache,
            shuffle="blocks" if config.block_shuffle else True,
            drop_last=True,
            subset=self.train.indices,
            balanced=recipe.balanced,
            crops=recipe.crops,
            backend=config.loader,
        )

    def _validation_loader(self) -> Loader | None:
        if not self.validation:
            return None
        part, recipe = self.validation, self.recipe
        batch_size = recipe.batch_size // self.config.accumulate
        return Loader.for_testing(part.data, batch_size, recipe.size, recipe.crop, self.ranks.device, part.indices)

    def _whiten(self, objective: Objective) -> None:
        part, size = self.train, min(WHITENING_SIZE, self.recipe.size)
        loader = Loader(part.data, WHITENING_CROPS, self.recipe.size, self.recipe.crop, "cpu", self.config.seed, cache=False, subset=part.indices, world_size=1)
        (batch,) = loader.steps(0, 1)
        whiten_stem(objective.network.backbone.conv1, objective.samples(batch, torch.float32)[0][..., :size, :size])  # type: ignore[arg-type]

    def _probe(self, network: Network) -> dict[str, Any]:
        frozen = Frozen(network, self.ranks.device, choose_dtype(self.config.precision, self.ranks.device))
        known = self.start.features if self.start.weights else {}
        features = probe.extract(frozen, self.train, self.recipe, known)
        labels = self.train.data.labels_as(self.classes, self.train.indices)[self.train.indices]
        row = {"step": 1} | probe.fit_head(network, features, labels, self.train.group_numbers(), self.config.seed)
        with closing(MetricsLog(self.folder, 0)) as log:
            log.write(row)
        self._finish(network, 1, 1)
        return row

    def _finish(self, network: Network, step: int, steps: int) -> None:
        card = self._card(step, steps)
        earlier = self.start.seen() or {}
        save_arrays(
            self.folder.seen,
            digests=np.union1d(all_digests(self.train.records), earlier.get("digests", np.zeros(0, np.uint64))),
            groups=np.array([*self.train.group_names(), *earlier.get("groups", ())], str),
            validation_digests=all_digests((self.validation or self.train.take(np.arange(0))).records),
        )
        if self.validation and not self.task:
            data, indices = self.validation.data, self.validation.indices
            probabilities = score_images(Detector.of_network(network, card, self.folder, self.ranks.device), data, indices)
            labels = data.labels_as(self.classes, indices)[indices]
            card.temperature = fit_temperature(probabilities, labels)
            save_arrays(self.folder.validation, probabilities=with_temperature(probabilities, card.temperature), labels=labels)
        if not self._probes:
            draw_curves(self.folder)
        save_model(self.folder.model, network.weights(), card)  # last, because it marks the run as finished
        if step == steps:
            self.folder.checkpoint.unlink(missing_ok=True)
        paused = "" if step == steps else f", paused at step {step:,} of {steps:,}"
        self.ranks.say(f"wrote {self.folder.model}{paused}")

    def _card(self, step: int, steps: int) -> Card:
        data, config, recipe = self.train.data, self.config, self.recipe
        sides = np.minimum(data.widths, data.heights)[self.train.indices]
        return Card(
            stage=config.stage,
            architecture=self.start.architecture,
            classes=self.classes,
            size=recipe.size,
            crop=recipe.crop,
            scoring="tiled" if self.task or recipe.crop == "native" else recipe.scoring,
            processing=asdict(data.catalog.processing),
            short_sides=[int(sides.min()), int(sides.max())],
            task=config.task if self.task else None,
            step=step,
            steps=steps,
            sampling={"images": len(self.train), "fraction": config.fraction, "by": "image" if config.ignore_groups else "group"},
        )
