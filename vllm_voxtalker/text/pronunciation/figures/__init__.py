"""Finding numbers, dates, money and units, and putting them into words: a module a language."""
