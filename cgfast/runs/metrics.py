"""metrics.jsonl, its copy for TensorBoard, and the curves drawn from it."""

import json
import time
from importlib.util import find_spec
from typing import Any

from cgfast.files import atomic, write_text
from cgfast.runs.folder import RunFolder

Row = dict[str, Any]


def read_metrics(folder: RunFolder) -> list[Row]:
    """The whole lines; a kill can cut the last one short."""
    lines = folder.metrics.read_text().splitlines(keepends=True) if folder.metrics.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


class MetricsLog:
    def __init__(self, folder: RunFolder, step: int) -> None:
        """Carry on after `step`, dropping what a killed run logged beyond its last checkpoint."""
        self._folder, self._events = folder, None
        self._rewrite([row for row in read_metrics(folder) if row["step"] <= step])
        if find_spec("tensorboard"):
            from tensorboard.compat.proto.event_pb2 import Event, SessionLog
            from tensorboard.summary.writer.event_file_writer import EventFileWriter

            self._event, self._events = Event, EventFileWriter(str(folder.tensorboard), flush_secs=30)
            # This makes TensorBoard drop those later steps too.
            self._events.add_event(Event(step=step + 1, session_log=SessionLog(status=SessionLog.START)))

    def write(self, row: Row) -> None:
        with self._folder.metrics.open("a") as file:
            file.write(json.dumps(row) + "\n")
        self._add_event(row)

    def add_to(self, step: int, values: Row) -> None:
        """Complete a row that has been written."""
        self._rewrite([row | values if row["step"] == step else row for row in read_metrics(self._folder)])
        self._add_event({"step": step} | values)

    def _rewrite(self, rows: list[Row]) -> None:
        write_text(self._folder.metrics, "".join(json.dumps(row) + "\n" for row in rows))

    def _add_event(self, row: Row) -> None:
        if self._events:
            event = self._event(wall_time=time.time(), step=row["step"])
            for key, value in row.items():
                for name, number in value.items() if isinstance(value, dict) else [("", value)]:
                    if key != "step" and number is not None:
                        event.summary.value.add(tag=f"{key}/{name}".rstrip("/"), simple_value=number)
            self._events.add_event(event)

    def close(self) -> None:
        if self._events:
            self._events.close()


def draw_curves(folder: RunFolder) -> None:
    rows = read_metrics(folder)
    if not rows or not find_spec("matplotlib"):
        return
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 7))
    figure.subplots_adjust(0.06, 0.08, 0.98, 0.95, 0.15, 0.3)
    panels = {
        "Loss": ("loss", "val_loss"),
        "Accuracy": ("accuracy", "val_accuracy"),
        "Images a second": ("images_per_second",),
    }
    *plain, by_class = figure.subplots(2, 2).flat
    for axes, (title, keys) in zip(plain, panels.items(), strict=True):
        for key in keys:
            if points := [(row["step"], row[key]) for row in rows if key in row]:
                axes.plot(*zip(*points, strict=True), marker=".", label="validation" if "val" in key else "training")
        axes.set(title=title, xlabel="step", ylim=0)
    key = "val_accuracy_by_class" if any("val_accuracy_by_class" in row for row in rows) else "accuracy_by_class"
    scored = [row for row in rows if key in row]
    for name in list(scored[-1][key])[:10] if scored else ():
        by_class.plot(
            [row["step"] for row in scored], [row[key][name] for row in scored], label=name.replace("$", r"\$")
        )
    by_class.set(title="Accuracy by class" + " (validation)" * ("val" in key), xlabel="step", ylim=(0, 1.02))
    for axes in (*plain[:2], by_class):
        if axes.get_legend_handles_labels()[0]:
            axes.legend(fontsize="small", ncols=2)
    with atomic(folder.curves) as partial:
        figure.savefig(partial, format="png")
