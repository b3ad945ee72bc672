"""What the doctor says about a run."""

import re
import textwrap
from dataclasses import dataclass, field
from typing import Any

_UNBROKEN = re.compile(r"`[^`]*`|--[\w-]+ \S")  # a command within a sentence, or a flag and its value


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

    @property
    def parted_advice(self) -> tuple[str, str]:
        """The advice's words, and the command that it ends in, which is empty if there is none."""
        words, found, arguments = self.advice.partition(": surefoot ")
        return (f"{words}:", f"surefoot {arguments}") if found else (words, "")

    def __str__(self) -> str:
        (words, command), flags = self.parted_advice, " ".join(self.flags)
        lines = [*_wrapped(self.evidence), *_wrapped(words), command, f"Try: {flags}" if flags else ""]
        return "\n  ".join([f"{'Problem' if self.serious else 'Note'}: {self.problem}", *filter(None, lines)])


def _wrapped(text: str) -> list[str]:
    """Lines that never break within something that is to be pasted."""
    joined = _UNBROKEN.sub(lambda match: match[0].replace(" ", "\0"), text)
    lines = textwrap.wrap(joined, 98, break_long_words=False, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines]
