"""`export`: an agent as one ONNX file, from the environment's own observations to its own actions."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from surefoot.config.settings import Config
from surefoot.errors import ConfigError, UntrustedError, command_line, printable, require
from surefoot.runs.files import write_atomically, writing

if TYPE_CHECKING:
    from surefoot.policy.agent import Agent
    from surefoot.runs.onnx.interface import Interface


@dataclass(frozen=True)
class Exported:
    """A file that `export` wrote."""

    path: Path
    interface: "Interface"
    checked: int  # observations on which onnxruntime acted as the agent does; 0 if it is not installed

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        if self.checked:
            check = f"onnxruntime agrees with the agent on {self.checked} sampled observations."
        else:
            check = "It was not checked against the agent. For that, pip install onnxruntime and export again."
        return f"Wrote {self.path}. {check}\n{self.interface}"


def export(
    run: "str | os.PathLike[str] | Agent",
    path: str | os.PathLike[str],
    *,
    checkpoint: Literal["best", "latest"] = "best",
    encoder: Any = None,
    trust: bool = False,
    quiet: bool = False,
) -> Exported:
    """Write the greedy policy of a run or an agent to `path`, and print its inputs, outputs and instructions.

    If onnxruntime is installed, the file is written only once it has acted as the agent does. Name your `encoder`
    again if the run has one, or `trust` the run.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() != ".onnx":
        raise ConfigError(f"{path} is not the name of an ONNX file. Give one that ends in .onnx, such as policy.onnx.")
    require("onnx", "onnx")
    from surefoot.policy.agent import Agent
    from surefoot.runs.onnx.agreement import check_agreement
    from surefoot.runs.onnx.graph import Graph, Unsupported
    from surefoot.runs.onnx.interface import Interface
    from surefoot.runs.onnx.policy import add_policy

    given = run if isinstance(run, Agent) else getattr(run, "trained", None) if checkpoint == "best" else None
    if given is None:
        given = _load(Path(run), path, checkpoint, encoder, trust)  # type: ignore[arg-type]
    # A new agent leaves the episodes of the user's alone. Runtimes have no bfloat16 products on a CPU.
    agent = Agent(Config(**given.config.given() | {"precision": "float32"}), given.facts, given.policy)

    graph, interface = Graph(), Interface.of(agent)
    try:
        content = graph.model(add_policy(graph, agent, interface), interface.metadata(agent), str(interface))
    except Unsupported as error:
        raise ConfigError(
            f"The policy uses {error}, which Surefoot cannot write as ONNX. Train with an encoder and spaces that do"
            " without it, or act with surefoot.load."
        ) from error
    exported = Exported(path, interface, check_agreement(content, agent, interface))
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)
    if not quiet:
        print(printable(str(exported)))
    return exported


def _load(folder: Path, path: Path, checkpoint: str, encoder: Any, trusted: bool) -> "Agent":
    from surefoot.policy.agent import load_agent

    try:
        return load_agent(folder, checkpoint, {} if encoder is None else {"encoder": encoder}, trusted, "export")
    except UntrustedError as error:  # the commands that it offers lack the file
        message = str(error).replace(command_line("export", folder), command_line("export", folder, path))
        message = message.replace(call := f"export({str(folder)!r}", f"{call}, {str(path)!r}")
        raise UntrustedError(message, error.reason) from None
