from pathlib import Path

from clmtracing import api
from clmtracing.api.copies import open_copies
from clmtracing.evaluation.bench import Bench, Copy
from clmtracing.evaluation.detection import Owner
from clmtracing.progress import silent
from clmtracing.tracing.verdict import Roster
from clmtracing.workspace.watermarks import get_watermark

NAMES = [f"recipient {number}" for number in range(1000)]
DRIFT_TEXTS = 6


class Subject:
    """A watermark with 1,000 recipients, of whom only those who leak are issued a copy."""

    def __init__(self, workspace, name, data):
        self.workspace, self.name, self.data = api.Workspace(workspace), name, Path(data)
        watermark = get_watermark(self.workspace, name)
        self.design, space = watermark.design, watermark.space
        self.owner = Owner(self.design, space, Roster.derive(space, self.design.key, NAMES))
        self.leaker = self.copy(NAMES[0])
        self.model = open_copies(self.workspace, name, NAMES[0])[0].base_model()
        self.bench = Bench(self.model, DRIFT_TEXTS, self.workspace.subfolder("cache"), silent)
        self.alpaca = str(self.data / "code_alpaca_2k.json")

    def copy(self, recipient):
        api.issue(self.workspace, self.name, [recipient], skip_existing=True)
        copies, found = open_copies(self.workspace, self.name, recipient)
        return Copy(recipient, found.code(self.owner.space), copies.patch(found))

    def attacked(self, kind, strength, **tuning):
        attack = api.Attack(kind=kind, strength=strength, tuning=api.Tuning(**tuning))
        found = self.bench.attack(self.owner, [self.leaker], attack, seed=0)
        return attack.label, f"WSR {found.detection.wsr:.0%}, {found.detection.verdict}, KL {found.damage.kl:.3g}"
