"""A job's report, shown as text, Markdown, HTML or the screen of `subagents review`.

The second opinion of `--review` and the `review` workflow are separate features.
"""
