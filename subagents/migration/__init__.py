"""Turns what releases 0.1 and 0.2 saved about children's work into a ledger.

They kept it in four places: a `record.json` for each child, marks in the owner's transcript,
`store/merges/` and `branches/`. Nothing outside this package knows those formats.

A session is migrated once, when it is first opened or listed. Its ledger is saved in one step, and
all that comes before can be repeated, so a kill at any moment loses nothing.
"""
