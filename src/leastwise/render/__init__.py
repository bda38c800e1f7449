"""Tables and documents, as text, Markdown, LaTeX, HTML or CSV."""
