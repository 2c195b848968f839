"""Converts the data that releases 0.1 and 0.2 saved about children's work into a ledger.

Those releases kept it in four places: a `record.json` for each child, marks in the owner's
transcript, `store/merges/` and `branches/`. Nothing outside this package knows those formats.

A session is migrated once, when it is first opened or listed. The ledger is saved in one atomic
step, and every earlier step is safe to repeat. So a kill at any moment loses nothing.
"""
