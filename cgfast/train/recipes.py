"""The recipes, and the learning rate and crop size that they give each step."""

import math
from dataclasses import dataclass, fields, replace

from cgfast.errors import CgfastError
from cgfast.runs.config import Config

REFERENCE_BATCH = 256
GROWTH = (0.4, 0.7)  # the shares of the schedule at which crops grow
HEAD_FIRST_SHARE = 0.5
ADAPTIVE = ("adam", "adamw", "muon")


@dataclass(frozen=True)
class Recipe:
    """Fields that Config has too can be overridden by their flags."""

    epochs: int
    optimizer: str
    learning_rate: float
    weight_decay: float = 0.0
    schedule: str = "steps"
    batch_size: int = REFERENCE_BATCH
    size: int = 224
    start_size: int | None = None
    crop: str = "resized"
    crops: int = 1
    balanced: bool = False
    degrade: bool = False
    freeze_early: bool = False
    scoring: str = "center"
    drops: tuple[float, ...] = (30 / 105, 60 / 105, 90 / 105, 100 / 105)
    """The shares of a "steps" schedule at which the rate is divided by 10."""
    warm_up: float = 0.15
    """The share of the other schedules in which the rate rises."""
    views: int = 1
    """Crops that make one sample."""
    l1_penalty: float = 0.0
    initialisation: str = "default"
    """Of the weights that --init does not give: "default", "goyal", "glorot" or "whitened" (the stem)."""
    head_first: bool = False

    def rate_factor(self, step: int, steps: int) -> float:
        done = (step + 0.5) / steps
        if self.schedule == "steps":
            return 0.1 ** sum(done > drop for drop in self.drops)
        if done < self.warm_up:
            return done / self.warm_up
        left = (1 - done) / (1 - self.warm_up)
        return left if self.schedule == "cycle" else (1 - math.cos(math.pi * left)) / 2

    def pixels(self, steps: int) -> int:
        """That this many steps train on, at the final size."""
        return steps * self.batch_size * self.views * self.size**2

    def size_at(self, step: int, steps: int) -> int:
        phase = sum(step + 1 >= share * steps for share in GROWTH)
        if not self.start_size or phase == len(GROWTH):
            return self.size
        return self.start_size + (self.size - self.start_size) * phase // len(GROWTH) // 8 * 8


_PRETEXT = Recipe(105, "sgd", 0.1, 1e-4, initialisation="goyal")
_TWO_VIEWS = Recipe(105, "lars", 0.3, 1e-6, "cosine", warm_up=10 / 105, views=2)
_REZENDE = Recipe(200, "adam", 1e-3, batch_size=32, crop="whole", drops=(), initialisation="glorot")

# By recipe and by stage, or for pretext by method.
PUBLISHED = {
    ("paper", "manipulations"): _PRETEXT,
    ("paper", "rotnet"): _PRETEXT,
    ("paper", "supervised"): _PRETEXT,
    ("paper", "jigsaw"): replace(_PRETEXT, size=255),
    ("paper", "simclr"): _TWO_VIEWS,
    ("paper", "barlow"): replace(_TWO_VIEWS, learning_rate=0.2),
    ("paper", "moco"): replace(_TWO_VIEWS, optimizer="sgd", learning_rate=0.03, weight_decay=1e-4, warm_up=0),
    ("paper", "linear"): Recipe(28, "nesterov", 0.01, 5e-4, drops=(8 / 28, 16 / 28, 24 / 28)),
    ("paper", "finetune"): Recipe(105, "nesterov", 0.1),
    ("enet", "finetune"): Recipe(
        300,
        "sgd",
        1e-3,
        batch_size=32,
        size=233,
        crop="native",
        balanced=True,
        scoring="ten",
        drops=(1 / 3, 2 / 3),
        l1_penalty=1e-4,
    ),
    ("rezende", "finetune"): _REZENDE,
    ("rezende-two-stage", "finetune"): replace(_REZENDE, epochs=400, head_first=True),
}


def fast(images: int) -> dict[tuple[str, str], Recipe]:
    """Ours; docs/results.md has the experiments behind them."""
    # Small sets gain from more and smaller steps; large ones need batches that fill a GPU.
    batch_size = 32 if images < 8_000 else 128 if images < 64_000 else 256
    base = Recipe(7, "adamw", 1e-3, 0.05, "cycle", batch_size)
    epochs = min(max(6, 2000 // images), 60)
    return {
        ("fast", "manipulations"): replace(base, optimizer="muon", learning_rate=2e-3, initialisation="whitened"),
        ("fast", "finetune"): replace(
            base, epochs=epochs, balanced=True, degrade=True, freeze_early=True, scoring="tiled"
        ),
        ("fast", "linear"): replace(base, epochs=1),  # fitted in one go: see probe.py
    }


def name_of(config: Config) -> str:
    return config.recipe or ("paper" if config.stage == "pretext" else "enet" if config.model == "enet" else "fast")


def choose_recipe(config: Config, images: int, ranks: int) -> Recipe:
    """The named recipe for this many training images, with the user's flags on top."""
    name, purpose = name_of(config), config.method if config.stage == "pretext" else config.stage
    known = PUBLISHED | fast(images)
    if (name, purpose) not in known:
        raise CgfastError(f"{purpose} has no recipe {name}; use {' or '.join(n for n, p in known if p == purpose)}")
    base = known[name, purpose]
    given = {each.name: value for each in fields(Recipe) if (value := getattr(config, each.name, None)) is not None}
    recipe = replace(base, **given)
    if config.batch_size is None:
        recipe = replace(recipe, batch_size=max(1, min(base.batch_size // recipe.crops, images)) * recipe.crops)
    if config.learning_rate is None:
        if (recipe.optimizer in ADAPTIVE) != (base.optimizer in ADAPTIVE):
            raise CgfastError(f"the recipe's rate is for {base.optimizer}; give --learning-rate for {recipe.optimizer}")
        if name == "paper":
            recipe = replace(recipe, learning_rate=base.learning_rate * recipe.batch_size / REFERENCE_BATCH)
    _check(recipe, images, ranks, config.accumulate)
    return recipe


def _check(recipe: Recipe, images: int, ranks: int, passes: int) -> None:
    decoded, rest = divmod(recipe.batch_size, recipe.crops)
    if rest:
        raise CgfastError(f"--batch-size {recipe.batch_size} must be a multiple of --crops {recipe.crops}")
    if decoded > images:
        raise CgfastError(f"--batch-size {recipe.batch_size:,} is larger than the {images:,} training images; lower it")
    if decoded // ranks * recipe.crops < 2 * passes:
        raise CgfastError(
            f"a batch of {recipe.batch_size} over {ranks} rank(s) and {passes} pass(es) leaves BatchNorm fewer than 2 "
            "crops; raise --batch-size, or use fewer ranks or a lower --accumulate"
        )
    if recipe.views > 1 and (passes > 1 or recipe.crops > 1 or recipe.batch_size % ranks):
        raise CgfastError(
            "this method compares the images of a batch with each other, so it takes neither --accumulate nor --crops, "
            f"and --batch-size must be a multiple of the {ranks} rank(s)"
        )
    if (recipe.start_size or 0) > recipe.size:
        raise CgfastError(f"--start-size {recipe.start_size} is larger than --size {recipe.size}")
