"""What the doctor says about a run."""

import textwrap
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong with a run, or if it is not `serious`, merely worth knowing.

    `settings` is the advice as keywords of `train`, to lay over the run's own. It is empty if no setting can help.
    """

    name: str
    problem: str
    evidence: str
    advice: str
    settings: dict[str, Any] = field(default_factory=dict, hash=False)
    serious: bool = True

    @property
    def flags(self) -> list[str]:
        """`settings` as arguments of `surefoot train`."""
        pairs = ((f"--{name.replace('_', '-')}", str(value).lower()) for name, value in self.settings.items())
        return [word for pair in pairs for word in pair]

    def __str__(self) -> str:
        lines = [f"{'Problem' if self.serious else 'Note'}: {self.problem}"]
        for text in (self.evidence, self.advice):
            lines += textwrap.wrap(text, 100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
        return "\n".join([*lines, f"  Try: {' '.join(self.flags)}"] if self.settings else lines)
