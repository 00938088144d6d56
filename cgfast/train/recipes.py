"""The recipes, and the learning rate and crop size that they give each step."""

from dataclasses import dataclass, fields, replace

from cgfast.errors import CgfastError
from cgfast.runs.config import Config

REFERENCE_BATCH = 256
WARM_UP = 0.15
GROWTH = (0.4, 0.7)  # the shares of the schedule at which crops grow


@dataclass(frozen=True)
class Recipe:
    """Fields that Config has too can be overridden by their flags."""

    epochs: int
    optimizer: str
    learning_rate: float
    weight_decay: float
    schedule: str = "steps"
    batch_size: int = REFERENCE_BATCH
    size: int = 224
    start_size: int | None = None
    crop: str = "resized"
    crops: int = 1
    balanced: bool = False
    drops: tuple[float, ...] = (30 / 105, 60 / 105, 90 / 105, 100 / 105)
    """The shares of a "steps" schedule at which the rate is divided by 10."""
    scoring: str = "center"
    whiten_stem: bool = False

    def rate_factor(self, step: int, steps: int) -> float:
        done = (step + 0.5) / steps
        if self.schedule == "cycle":
            return min(done / WARM_UP, (1 - done) / (1 - WARM_UP))
        return 0.1 ** sum(done > drop for drop in self.drops)

    def size_at(self, step: int, steps: int) -> int:
        phase = sum(step + 1 >= share * steps for share in GROWTH)
        if not self.start_size or phase == len(GROWTH):
            return self.size
        return self.start_size + (self.size - self.start_size) * phase // len(GROWTH) // 8 * 8


def paper(stage: str, _: int) -> Recipe:
    return {
        "pretext": Recipe(105, "sgd", 0.1, weight_decay=1e-4),
        "linear": Recipe(28, "nesterov", 0.01, weight_decay=5e-4, drops=(8 / 28, 16 / 28, 24 / 28)),
        "finetune": Recipe(105, "nesterov", 0.1, weight_decay=0),
    }[stage]


def fast(stage: str, images: int) -> Recipe:
    # Small sets gain from more and smaller steps; large ones need batches that fill a GPU.
    batch_size = 32 if images < 8_000 else 128 if images < 64_000 else 256
    if stage == "pretext":
        return Recipe(8, "muon", 2e-3, 0.05, "cycle", batch_size, whiten_stem=True)
    return Recipe(8, "adamw", 1e-3, 0.05, "cycle", batch_size, balanced=True)


def name_of(config: Config) -> str:
    return config.recipe or ("paper" if config.stage == "pretext" else "fast")


def choose_recipe(config: Config, images: int, ranks: int) -> Recipe:
    """The named recipe for this many training images, with the user's flags on top."""
    base = {"paper": paper, "fast": fast}[name_of(config)](config.stage, images)
    given = {each.name: value for each in fields(Recipe) if (value := getattr(config, each.name, None)) is not None}
    recipe = replace(base, **given)
    if config.batch_size is None:
        recipe = replace(recipe, batch_size=max(1, min(base.batch_size // recipe.crops, images)) * recipe.crops)
    if config.learning_rate is None:
        if (recipe.optimizer in ("sgd", "nesterov")) != (base.optimizer in ("sgd", "nesterov")):
            raise CgfastError(f"the recipe's rate is for {base.optimizer}; give --learning-rate for {recipe.optimizer}")
        if name_of(config) == "paper":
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
    if (recipe.start_size or 0) > recipe.size:
        raise CgfastError(f"--start-size {recipe.start_size} is larger than --size {recipe.size}")
