"""What a job came to: one typed report, and its text, Markdown, HTML and screen."""
