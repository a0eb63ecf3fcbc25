"""ICD-10-CM: its code list, its corpora, and the rules from findings to codes. None uses torch."""
