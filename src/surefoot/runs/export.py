"""`export`: an agent as one ONNX file, from the environment's own observations to its own actions."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from surefoot.errors import ConfigError, UntrustedError, command_line, printable, require
from surefoot.paths import user_path
from surefoot.runs.files import claim_output, write_output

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

    If onnxruntime is installed, the file is written only once it has acted as the agent does. It replaces an earlier
    export, and no other file. Name your `encoder` again if the run has one, or `trust` the run.
    """
    path = user_path(path)
    mark = claim_output(path, "export", (".onnx",))
    require("onnx", "onnx")
    from surefoot.platforms import keep_to_cpu
    from surefoot.runs.onnx.agreement import check_agreement
    from surefoot.runs.onnx.graph import Graph, Unsupported
    from surefoot.runs.onnx.interface import Interface
    from surefoot.runs.onnx.policy import add_policy

    agent = _agent(run, path, checkpoint, encoder, trust)
    graph, interface = Graph(), Interface.of(agent)
    try:
        with keep_to_cpu():
            outputs = add_policy(graph, agent, interface)
        content = graph.model(outputs, interface.metadata(agent), f"{interface}\n{mark}")
    except Unsupported as error:
        raise ConfigError(
            f"The policy uses {error}, which Surefoot cannot write as ONNX. Train with an encoder and spaces that do"
            " without it, or act with surefoot.load."
        ) from error
    exported = Exported(path, interface, check_agreement(content, agent, interface))
    write_output(path, content)
    if not quiet:
        print(printable(str(exported)))
    return exported


def _agent(run: Any, path: Path, checkpoint: str, encoder: Any, trusted: bool) -> "Agent":
    from surefoot.policy.agent import agent_of

    named = {} if encoder is None else {"encoder": encoder}
    try:  # runtimes have no bfloat16 products on a CPU
        return agent_of(run, checkpoint, named | {"precision": "float32"}, trusted, "export")
    except UntrustedError as error:  # the commands that it offers lack the file
        folder = Path(run)
        message = str(error).replace(command_line("export", folder), command_line("export", folder, path))
        message = message.replace(call := f"export({str(folder)!r}", f"{call}, {str(path)!r}")
        raise UntrustedError(message, error.reason) from None
