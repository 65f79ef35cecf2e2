"""The one stage that turns any source's rows into utterances, and accounts for every row.

`listing` reads the tables, which `rows`, `columns` and `segment_columns` interpret. `splits`
assigns the rows to train, dev and test. `decoding` stores their audio, `duplicates` resolves
repeated audio, and `identifiers` makes ids unique and speakers consistent.
"""
