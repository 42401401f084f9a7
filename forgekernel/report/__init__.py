"""Render results for people: in the terminal, and as HTML, Markdown, CSV and JUnit files."""
