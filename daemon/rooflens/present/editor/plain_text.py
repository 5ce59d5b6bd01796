"""Markdown as plain text, for an editor that would show its marks and escapes."""

from __future__ import annotations

import textwrap

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from rooflens.present.text import columns

_PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def from_markdown(markdown: str) -> str:
    return _render(SyntaxTreeNode(_PARSER.parse(markdown)))


def _render(node: SyntaxTreeNode) -> str:
    if node.type == "table":
        rows = [[_render(cell) for cell in row.children] for part in node.children for row in part.children]
        return columns(rows, left=len(rows[0]))
    parts = list(map(_render, node.children))
    match node.type:
        case "root" | "blockquote":
            return "\n\n".join(filter(None, parts))
        case "bullet_list" | "ordered_list":
            return "\n".join(parts)
        case "list_item":
            return "- " + textwrap.indent("\n".join(parts), "  ").lstrip()
        case "softbreak" | "hardbreak":
            return "\n"
        case "hr":
            return "---"
        case "html_inline" | "html_block":
            return ""
    return "".join(parts) if parts else node.content.rstrip("\n")
