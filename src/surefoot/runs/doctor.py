"""`doctor`: what is wrong with a run, from its folder alone."""

import os

from surefoot.runs import symptoms
from surefoot.runs.findings import Finding as Finding
from surefoot.runs.vitals import Vitals

LEAST_ITERATIONS = 10  # before learning is judged

# Causes come before what they lead to: steps that are too large also end exploration and bring the return down.
_OF_LEARNING = (
    symptoms.no_reward,
    symptoms.steps_too_large,
    symptoms.steps_too_small,
    symptoms.saturated_actions,
    symptoms.exploration_collapsed,
    symptoms.critic_explains_nothing,
)


def doctor(run: str | os.PathLike[str]) -> list[Finding]:
    """What is wrong with a run, most serious first, each with its evidence and the settings to try.

    The run may be going on, killed or finished. No environment is made, and none of the run's code is imported.
    """
    return examine(Vitals.read(run))


def examine(vitals: Vitals) -> list[Finding]:
    """The findings of `doctor`. A run that reached its goal learned well enough, whatever its metrics look like."""
    judged = len(vitals.rows) >= LEAST_ITERATIONS
    rules = [*(_OF_LEARNING if judged and not vitals.succeeded else ()), *[symptoms.collapse_after_peak] * judged]
    findings = [finding for rule in rules if (finding := rule(vitals))]
    if findings and findings[0].name == "no_reward":
        del findings[1:]  # with nothing to learn from, the other metrics are noise
    if not findings and (unfinished := symptoms.needs_more_steps(vitals)):
        findings.append(unfinished)
    if slow := symptoms.environment_bound(vitals):
        findings.append(slow)
    return sorted(findings, key=lambda finding: not finding.serious)
