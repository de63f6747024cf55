"""The demo's simulated files, put into a task's slots."""

from pathlib import Path

import aqcal
from aqcal.app.jobs import Job
from aqcal.app.tasks import Task
from aqcal.app.workspace import Workspace

_FILES = {
    "sensor": "simulated-colocation.csv",
    "reference": "simulated-reference.csv",
    "model": "model.aqcal",
    "field": "simulated-field.csv",
    "values": "calibrated.csv",
    "truth": "simulated-truth.csv",
    "fleet": "simulated-network.csv",
    "stations": "simulated-stations.csv",
    "sites": "simulated-sites.csv",
}


def _write_demo() -> None:
    aqcal.demo(output=Path(), report=False)


def load_examples(space: Workspace, task: Task) -> None:
    """Replace the task's files with simulated ones."""

    def hand_out(job: Job) -> None:
        for name, slot in task.slots.items():
            space.fill(slot.name, [])
            if name in task.shown:
                with (job.folder / _FILES[slot.name]).open("rb") as example:
                    space.add(slot.name, [(_FILES[slot.name], example)])

    space.forget("examples")
    space.run("examples", _write_demo, hand_out).wait()
