"""What becomes of children's work: the ledger, the merge queue, and its targets."""
