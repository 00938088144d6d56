"""The end of a run, or a pause: saving its model, and calibrating it."""

from dataclasses import replace

from cgfast.evaluation.calibration import Judged, calibrated_card
from cgfast.evaluation.detector import Detector
from cgfast.evaluation.history import save_history
from cgfast.evaluation.scoring import score_images
from cgfast.log import log
from cgfast.models.network import Weights
from cgfast.runs.card import BackboneNote
from cgfast.runs.model_file import save_model
from cgfast.train.claim import Claim
from cgfast.train.plan import Plan


def finish(
    plan: Plan,
    claim: Claim,
    weights: Weights,
    step: int,
    held_out: Judged | None = None,
    shared: BackboneNote | None = None,
) -> None:
    """On rank 0. Without validation images, `held_out` calibrates. A `shared` backbone is not saved again."""
    folder = claim.folder
    history = save_history(folder, plan.history())
    card = replace(plan.card(step), history=history, identity=claim.record.resolved.identity, backbone=shared)
    if held_out and not plan.calibration:
        card = calibrated_card(card, folder, held_out)
    save_model(folder.model, weights, card)  # before scoring, which can fail
    if images := plan.calibration:
        detector = Detector.of_weights(weights, card, folder, plan.ranks.device)
        judged = Judged(score_images(detector, images), images.labels_as(card.classes))
        save_model(folder.model, weights, calibrated_card(card, folder, judged))
    if card.is_paused:
        log.info(f"wrote {folder.model}, paused at step {step:,} of {plan.steps:,}")
    else:
        folder.checkpoint.unlink(missing_ok=True)
        log.info(f"wrote {folder.model}")
