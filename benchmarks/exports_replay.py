"""Gives recorded steps to an exported file, where there is no JAX: `python exports_replay.py FILE STEPS`.

Prints, as JSON, how its actions differ from the recorded ones. exports.py runs this.
"""

import importlib.util
import json
import sys

import numpy as np
import onnxruntime


def replay(path, steps):
    """A column for each action output."""
    session = onnxruntime.InferenceSession(path)
    inputs = json.loads(session.get_modelmeta().custom_metadata_map["inputs"])
    names, rows = [output.name for output in session.get_outputs()], []
    blank = {port["name"]: np.zeros((1, *port["shape"]), port["dtype"]) for port in inputs if port["role"] == "state"}
    for step, first in enumerate(steps["first"]):
        state = blank if first else {name: rows[-1][f"next_{name}"] for name in blank}
        feed = {port["name"]: steps[port["name"]][step : step + 1] for port in inputs if port["role"] != "state"}
        rows.append(dict(zip(names, session.run(None, feed | state), strict=True)))
    return {name: np.concatenate([row[name] for row in rows]) for name in names if name.startswith("action")}


if __name__ == "__main__":
    if importlib.util.find_spec("jax"):
        sys.exit(f"{sys.executable} has JAX. Give an interpreter that does not.")
    steps = dict(np.load(sys.argv[2]))
    actions = replay(sys.argv[1], steps)
    gaps = [np.abs(column - steps[name]).max() for name, column in actions.items() if column.dtype.kind == "f"]
    unequal = [(column != steps[name]).sum() for name, column in actions.items() if column.dtype.kind != "f"]
    whole = np.concatenate([column.reshape(len(column), -1) for column in actions.values()], axis=1)
    result = {
        "distinct": len(np.unique(whole, axis=0)),
        "unequal": int(sum(unequal)) if unequal else None,
        "gap": float(np.max(gaps)) if gaps else None,
    }
    print(json.dumps(result))
