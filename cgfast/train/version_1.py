"""Runs of format 1, whose config.json has settings and fingerprints but no identity."""

from pkgutil import resolve_name

from cgfast.manipulations.description import as_task, describe
from cgfast.models.network import RESNETS
from cgfast.runs.backbone import SCRATCH
from cgfast.runs.record import Identity, Record
from cgfast.train.methods import PRETEXT_METHODS

FIXED_SETTINGS = {
    "stage": "pretext",
    "recipe": None,
    "method": "manipulations",
    "model": None,
    "task": "paper",
    "size": None,
    "batch_size": None,
    "epochs": None,
    "seed": 0,
    "fraction": 1.0,
    "ignore_groups": False,
    "folds": None,
    "hold_out": None,
    "optimizer": None,
    "learning_rate": None,
    "weight_decay": None,
    "schedule": None,
    "crop": None,
    "scoring": None,
    "head_width": None,
    "orders": None,
    "start_size": None,
    "crops": None,
    "balanced": None,
    "degrade": None,
    "freeze_early": None,
    "sync_bn": False,
    "block_shuffle": False,
}
"""Those that a run of that format had to keep, in its order and with its defaults."""


def identity_of_version_1(record: Record, now: Identity) -> Identity:
    """What the stored run really did. Whatever it does not record is taken to be as `now`."""
    saved = {name: record.settings.get(name) for name in FIXED_SETTINGS if name in now}
    is_pretext = saved["stage"] == "pretext"
    if not record.resolved.filled:  # the top of a cross-validation has only what the user gave; its folds have the rest
        kept = "stage", "folds", "hold_out"
        return now | {name: saved[name] for name in kept} | record.resolved.identity

    # It stored these settings, and ignored them.
    if is_pretext and saved["method"] in PRETEXT_METHODS:
        defaults = vars(resolve_name(PRETEXT_METHODS[str(saved["method"])])())
        saved |= {name: default for name, default in defaults.items() if saved.get(name) is None}
    else:
        saved["method"] = "supervised"
    if saved["method"] == "manipulations":
        saved |= {"task": describe(as_task(saved["task"])), "scoring": "tiled"}
    else:
        saved["task"] = None
    if is_pretext and saved["method"] not in ("manipulations", "supervised"):
        del saved["scoring"]
    if (saved["stage"], saved["recipe"]) == ("linear", "fast"):
        saved["balanced"] = True
    if saved["recipe"] == "rezende-two-stage":
        saved["optimizer"] = "adam"
    if saved["model"] not in RESNETS or record.resolved.identity.get("init") == SCRATCH:
        saved["freeze_early"] = False
    return now | saved | record.resolved.identity
