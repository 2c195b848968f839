"""Runs other coding agents, called *runners*, as children.

A runner replaces a child's model and tools. Everything else works as for any child.
"""
