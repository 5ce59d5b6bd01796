"""Results as lens text, Markdown, tables and CSV. Users' text is escaped here."""
