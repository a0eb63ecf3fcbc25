"""Rebuilds the findings head, its glossary and the codes' calibration: `make findings`."""
