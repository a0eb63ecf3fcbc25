"""Rebuild assets/categories, from which the app answers while it indexes the rest of ICD-10-CM.

Run it after a change to `clinical`, the default space, or the rows or release of ICD-10-CM.
"""

from pages.common.staged_index import first_stage_file, write_first_stage
from stealth_model.encoder import Space

if __name__ == "__main__":
    folder = first_stage_file(Space.default()).parent
    folder.mkdir(exist_ok=True)
    for old in folder.glob("*.npz"):
        old.unlink()
    for model in "clinical", "full":
        write_first_stage(Space.of_model(model) or Space.default())
