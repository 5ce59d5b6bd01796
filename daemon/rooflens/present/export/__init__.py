"""A bench report as JSON, CSV or Markdown."""
