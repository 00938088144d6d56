"""One run, from its settings to its finished folder."""

from contextlib import closing
from dataclasses import fields, replace
from typing import Any

import torch

from cgfast.errors import CgfastError
from cgfast.evaluation.calibration import fit_temperature, with_temperature
from cgfast.evaluation.detector import Detector
from cgfast.evaluation.evaluate import score_images
from cgfast.files import save_arrays
from cgfast.loading.loader import Loader
from cgfast.manipulations.task import PretextTask
from cgfast.models.inference import Frozen
from cgfast.models.network import RESNETS, Network, Weights, check_size
from cgfast.models.precision import choose_dtype
from cgfast.models.whitening import whiten_stem
from cgfast.runs.config import Config
from cgfast.runs.folder import RunFolder
from cgfast.runs.metrics import MetricsLog, draw_curves
from cgfast.runs.model_file import Card, save_model
from cgfast.train import probe
from cgfast.train.compiling import check_compile
from cgfast.train.loop import Loop
from cgfast.train.methods.contrastive import BarlowTwins, MoCo, SimCLR
from cgfast.train.methods.puzzles import ANGLES, PERMUTATIONS, Jigsaw, RotNet
from cgfast.train.objectives import HeadFirst, Linear, Objective, Pretext, Supervised
from cgfast.train.ranks import Ranks
from cgfast.train.recipes import choose_recipe, name_of
from cgfast.train.selection import Part, select
from cgfast.train.start import Start
from cgfast.train.step import Stepper

WHITENING_CROPS, WHITENING_SIDE = 64, 64


class Run:
    """Making one checks the settings against the data; nothing is written until `execute`."""

    def __init__(
        self, config: Config, folder: RunFolder, ranks: Ranks, start: Start, train: Part, validation: Part | None
    ) -> None:
        self.folder, self.ranks, self.start = folder, ranks, start
        self.train, self.validation = select(train, validation, config, start.seen, ranks.say)
        self.recipe = choose_recipe(config, len(self.train), ranks.count)
        self.method = config.method if config.stage == "pretext" else "supervised"
        self.task = PretextTask(config.task) if self.method == "manipulations" else None
        self.classes = self._classes(config)
        filled = {
            each.name: getattr(self.recipe, each.name) for each in fields(Config) if hasattr(self.recipe, each.name)
        }
        self.config = replace(config, **filled, recipe=name_of(config), init=start.init, model=start.architecture)
        self._filled = {key: value for key, value in self.config.settings().items() if getattr(config, key) is None}
        self.probes = (config.stage, self.config.recipe) == ("linear", "fast")
        self.dtype = choose_dtype(config.precision, ranks.device)
        steps_an_epoch = len(self.train) // (self.recipe.batch_size // self.recipe.crops)
        self.steps = 1 if self.probes else self.recipe.epochs * steps_an_epoch
        self.stop = config.last_step(self.steps)
        if not self.probes:
            check_compile(config, ranks.device)
        check_size(start.architecture, self.recipe.start_size or self.recipe.size)
        if self.validation and config.uses_labels:
            self.validation.labels_as(self.classes)

    def _classes(self, config: Config) -> list[str]:
        if config.uses_labels:
            return self.train.labelled_classes()
        if self.task and len(self.task.classes) < 2:
            raise CgfastError("a pretext task needs two classes or more")
        return self.task.classes if self.task else ANGLES if self.method == "rotnet" else []

    def execute(self) -> dict[str, Any]:
        """Train, or carry on. Returns the latest metrics."""
        network = self.network()
        objective = self.objective(network)
        if self.ranks.from_leader(self._claim):
            self.ranks.say(f"{self.folder.path} has already finished; add --overwrite to train it again")
            return {}
        held = f", {len(self.validation):,} to validate" if self.validation else ""
        self.ranks.say(
            f"{self.config.stage}, recipe {self.config.recipe}: {network.architecture} from {self.start.init} on "
            f"{self.ranks.count} x {self.ranks.device.type}; {len(self.train):,} images to train{held}"
        )
        if self.probes:
            if {"epochs", "learning_rate"} - self._filled.keys():
                self.ranks.say(
                    "the fast probe is fitted in one go; --epochs and --learning-rate are for --recipe paper"
                )
            return self.ranks.from_leader(lambda: self._probe(network))
        loader = self.loader()
        if self.recipe.initialisation == "whitened" and self.start.weights is None and network.architecture in RESNETS:
            self._whiten(objective)
        validation = self.validation_loader(self.validation) if self.validation else None
        loop = Loop(self.stepper(objective), loader, validation, self.folder, self.config)
        loop.run()
        final = self.ranks.from_leader(lambda: self._finish(objective.result(), loop.step))
        return final or loop.last_row

    def saved_step(self) -> int:
        """Where `execute` would carry on. It refuses the same folders."""
        if not self.folder.carries_on(self.config, self._inputs()):
            return 0
        return self.steps if self.folder.is_finished() else (self.folder.load_checkpoint() or {}).get("step", 0)

    def holds_other_images(self) -> bool:
        """Whether the folder has a run that was trained on other images than this one would be."""
        saved = self.folder.saved_inputs()
        return "--data" in saved and saved["--data"] != self.train.identity()

    def network(self) -> Network:
        torch.manual_seed(self.config.seed)
        return self.start.network(max(1, len(self.classes)), self.recipe)

    def stepper(self, objective: Objective) -> Stepper:
        return Stepper(objective, self.recipe, self.config, self.ranks, self.steps)

    def objective(self, network: Network) -> Objective:
        if self.task:
            return Pretext(network, self.task)
        if self.method == "supervised":
            labels = (
                part.data.labels_as(self.classes, part.indices) for part in (self.train, self.validation or self.train)
            )
            kind = Linear if self.config.stage == "linear" else HeadFirst if self.recipe.head_first else Supervised
            return kind(network, self.classes, *labels)
        if self.method == "rotnet":
            return RotNet(network)
        width = {"width": self.config.head_width} if self.config.head_width else {}
        if self.method == "moco":
            return MoCo(network, len(self.train), **width)
        if self.method == "jigsaw":
            return Jigsaw(network, self.config.orders or PERMUTATIONS, **width)
        return {"simclr": SimCLR, "barlow": BarlowTwins}[self.method](network, **width)

    def _inputs(self) -> dict[str, Any]:
        return {
            "--data": self.train.identity(),
            "--val-data": self.validation.identity() if self.validation else None,
            "--init": self.start.identity(),
        }

    def _claim(self) -> bool:
        norm_batch = self.recipe.batch_size / self.config.accumulate / (1 if self.config.sync_bn else self.ranks.count)
        facts = {"ranks": self.ranks.count, "batch_norm_batch": norm_batch, "torch": str(torch.__version__)}
        self.folder.claim(self.config, self._inputs(), facts | {"filled": self._filled})
        return self.folder.is_finished()

    def loader(self) -> Loader:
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
            crops=recipe.crops * recipe.views,
            degrade=recipe.degrade,
            backend=config.loader,
        )

    def validation_loader(self, part: Part) -> Loader:
        recipe = self.recipe
        batch_size = recipe.batch_size // self.config.accumulate
        crop = "center" if recipe.crop == "resized" and self.config.uses_labels else recipe.crop
        return Loader.for_testing(
            part.data, batch_size, recipe.size, crop, self.ranks.device, part.indices, crops=recipe.views
        )

    def _whiten(self, objective: Objective) -> None:
        size, crop, seed = self.recipe.size, self.recipe.crop, self.config.seed
        same_on_all_ranks: dict[str, Any] = {"subset": self.train.indices, "world_size": 1}
        (batch,) = Loader(
            self.train.data, WHITENING_CROPS, size, crop, "cpu", seed, cache=False, **same_on_all_ranks
        ).steps(0, 1)
        images, _ = objective.samples(batch, torch.float32)
        whiten_stem(objective.get_submodule("network.backbone.conv1"), images[..., :WHITENING_SIDE, :WHITENING_SIDE])

    def _probe(self, network: Network) -> dict[str, Any]:
        frozen = Frozen(network.architecture, network.weights(), self.ranks.device, self.dtype)
        features = probe.extract(frozen, self.train, self.recipe, self.start.features)
        labels = self.train.labels_as(self.classes)
        row = {"step": 1} | probe.fit_head(network, features, labels, self.train.group_numbers(), self.config.seed)
        with closing(MetricsLog(self.folder, 0)) as log:
            log.write(row)
        return row | self._finish(network, 1)

    def _finish(self, network: Network, step: int) -> dict[str, Any]:
        """Save the model. Returns its accuracy on the validation images as `evaluate` would score them."""
        card, weights = self.card(step), network.weights()
        seen = self.train.seen() | self.start.seen
        seen.validation_digests = self.validation.seen().digests if self.validation else seen.validation_digests
        seen.save(self.folder)
        if not self.probes:
            draw_curves(self.folder)
        save_model(self.folder.model, weights, card)  # before scoring, which can fail
        row = self._calibrate(weights, card, self.validation) if self.validation and self.config.uses_labels else {}
        if step == self.steps:
            self.folder.checkpoint.unlink(missing_ok=True)
        paused = "" if step == self.steps else f", paused at step {step:,} of {self.steps:,}"
        self.ranks.say(f"wrote {self.folder.model}{paused}")
        return row

    def _calibrate(self, weights: Weights, card: Card, validation: Part) -> dict[str, Any]:
        """Save the model again, with a temperature."""
        detector = Detector.of_weights(weights, card, self.folder, self.ranks.device)
        probabilities = score_images(detector, validation.data, validation.indices)
        labels = validation.labels_as(self.classes)
        temperature = fit_temperature(probabilities, labels)
        save_arrays(self.folder.validation, probabilities=with_temperature(probabilities, temperature), labels=labels)
        save_model(self.folder.model, weights, replace(card, temperature=temperature))
        return {"val_accuracy": float((probabilities.argmax(1) == labels).mean())}

    def card(self, step: int) -> Card:
        config, recipe = self.config, self.recipe
        return Card(
            stage=config.stage,
            method=self.method,
            architecture=self.start.architecture,
            classes=self.classes,
            size=recipe.size,
            crop=recipe.crop,
            scoring="tiled" if self.task else recipe.scoring,
            task=config.task if self.task else None,
            step=step,
            steps=self.steps,
            sampling=config.sampling(),
            **self.train.card_facts(),
        )
