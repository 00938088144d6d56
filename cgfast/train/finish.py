"""The end of a run, or a pause: saving its model, and calibrating it."""

from dataclasses import replace

from cgfast.data.subsets import Subset
from cgfast.evaluation.calibration import fit_temperature, save_validation, with_temperature
from cgfast.evaluation.detector import Detector
from cgfast.evaluation.history import save_history
from cgfast.evaluation.scoring import score_images
from cgfast.log import log
from cgfast.models.network import Network
from cgfast.runs.card import Card
from cgfast.runs.model_file import save_model
from cgfast.train.claim import Claim
from cgfast.train.plan import Plan


def finish(plan: Plan, claim: Claim, network: Network, step: int) -> None:
    """On rank 0."""
    folder, weights = claim.folder, network.weights()
    history = save_history(folder, plan.history())
    card = replace(plan.card(step), history=history, identity=claim.record.resolved.identity)
    save_model(folder.model, weights, card)  # before scoring, which can fail
    if plan.calibration:
        detector = Detector.of_weights(weights, card, folder, plan.ranks.device)
        save_model(folder.model, weights, _calibrated_card(detector, plan.calibration))
    if card.is_paused:
        log.info(f"wrote {folder.model}, paused at step {step:,} of {plan.steps:,}")
    else:
        folder.checkpoint.unlink(missing_ok=True)
        log.info(f"wrote {folder.model}")


def _calibrated_card(detector: Detector, images: Subset) -> Card:
    """Also saves what thresholds are set on."""
    probabilities, labels = score_images(detector, images), images.labels_as(detector.classes)
    temperature = fit_temperature(probabilities, labels)
    checksum = save_validation(detector.folder, with_temperature(probabilities, temperature), labels)
    return replace(detector.card, temperature=temperature, validation_checksum=checksum)
