"""Findings: the single problems that a compiler, linter or test runner reports."""
