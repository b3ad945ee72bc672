import re
import subprocess
import sys
from pathlib import Path

import surefoot

STOCK = Path(__file__).parents[1] / "examples" / "stock.py"


def test_the_shop_passes_the_check():
    report = surefoot.check(f"{STOCK}:Shop", steps=500, quiet=True)
    assert (report.errors, report.warnings, report.facts["action masks"]) == ([], [], "from info")


def test_the_shop_agent_beats_the_reorder_rule():
    result = subprocess.run([sys.executable, STOCK, "--steps", "50000"], capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stderr
    rule, agent = map(int, re.findall(r"Profit of .*: (-?\d+)", result.stdout))
    assert agent > rule > 0
