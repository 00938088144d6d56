"""What the self-contained HTML pages share. Their templates extend page.html.jinja."""

import base64
import io
from pathlib import Path

import jinja2
import numpy as np
from markupsafe import Markup
from PIL import Image

from cgfast.files import write_text
from cgfast.log import log
from cgfast.manipulations.description import chain_text, task_text
from cgfast.runs.card import Card
from cgfast.text import printable

THUMBNAIL_SIDE = 320


def write_page(path: Path, template: str, card: Card, **values: object) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("cgfast.evaluation", "."),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    of_card = {
        "about": card.about,
        "task": task_text(card.task) if card.task else None,
        "augment": chain_text(card.augment) if card.augment else None,
    }
    write_text(path, templates.get_template(template).render(**of_card, **values) + "\n")
    log.info(f"wrote {path}")


def data_url(file: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def thumbnail_url(pixels: np.ndarray) -> str:
    image = Image.fromarray(pixels)
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    image.save(file := io.BytesIO(), "JPEG", quality=75, optimize=True)
    return data_url(file, "jpeg")
