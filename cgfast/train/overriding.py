"""Putting a user's settings on top of a recipe or a method. Each is applied or refused, never ignored."""

from dataclasses import fields, replace
from typing import Any

from cgfast.errors import CgfastError, NotApplicableError
from cgfast.train.recipes import ADAPTIVE, REFERENCE_BATCH, Basis, Recipe
from cgfast.train.settings import RecipeOverrides


def override[T](base: T, overrides: Any, what: str) -> T:
    """A dataclass with those fields of `overrides` that are given. To switch off what it lacks is no mistake."""
    target: Any = base
    own = {field.name for field in fields(target)}
    given = {name: value for name, value in vars(overrides).items() if value is not None}
    for name, value in given.items():
        if name not in own and value is not False:
            raise NotApplicableError(name, what)
    return replace(target, **{name: value for name, value in given.items() if name in own})


def override_recipe(base: Recipe, overrides: RecipeOverrides, basis: Basis) -> Recipe:
    """The batch and the rate, unless they are given, follow what they depend on."""
    recipe = override(base, overrides, "this recipe")
    if recipe.head_first and recipe.optimizer != base.optimizer:
        raise NotApplicableError("optimizer", "a recipe of two stages, each with an optimiser of its own")
    if overrides.batch_size is None:
        images_a_step = max(1, min(recipe.images_a_step, basis.images))
        recipe = replace(recipe, batch_size=images_a_step * recipe.crops)
    if overrides.learning_rate is None:
        if (recipe.optimizer in ADAPTIVE) != (base.optimizer in ADAPTIVE):
            raise CgfastError(f"the recipe's rate is for {base.optimizer}; give `learning_rate` for {recipe.optimizer}")
        if recipe.scales_rate:
            recipe = replace(recipe, learning_rate=base.learning_rate * recipe.batch_size / REFERENCE_BATCH)
    return recipe
