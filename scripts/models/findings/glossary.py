"""
"""
import re
from pathlib import Path
FOLDER = Path(__file__).with_name("wording")
def abbreviations() -> dict[str, str]:
    return {k.strip('"'):l.split(" = ")[1] for l in (FOLDER/"abbreviations.txt").read_text().splitlines() if " = " in l for k in l.split(" = ")[0].split(", ")}
