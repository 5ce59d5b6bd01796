"""Writes the .vsix's licence and third-party notices, from what scripts/bundle.py and esbuild have put into it."""

import json
import re
import shutil
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.metadata import Distribution, distributions
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
EXTENSION = CHECKOUT / "vscode-extension"
LICENCE_FILE = re.compile(r"(licen[cs]e|copying|copyright|notice|third-?party-?notices)\b(?!.*\.(py|js)$)", re.I)
WIDTH = 100

HEADING = """\
Rooflens is under the MIT licence, which is in LICENSE.txt. This extension also holds the libraries below, each under
its own terms: Python packages in bundled/libraries, unmodified, and npm packages compiled into dist/extension.js.
"""
ASYNCSSH = (
    "AsyncSSH is offered under the Eclipse Public License 2.0, with the GNU General Public License 2.0 or later as a "
    "Secondary License. It is distributed here under the Eclipse Public License 2.0. Its unmodified source is in "
    "bundled/libraries/asyncssh, and at the address above."
)
LINKED = "Its compiled code was built from these parts, as its wheel lists them. The wheel has no texts of theirs:"


@dataclass
class Library:
    name: str
    version: str
    licence: str | None
    source: str | None
    texts: dict[str, str]  # by file name
    remarks: list[str] = field(default_factory=list)


def main(extension: Path) -> None:
    libraries = [*python_libraries(extension / "bundled/libraries"), *npm_libraries(extension)]
    if missing := [each.name for each in libraries if not any(map(str.strip, each.texts.values()))]:
        sys.exit(f"No licence text comes with {', '.join(missing)}. Bundle a version that has one, or another library.")
    index = "".join(f"  {each.name} {each.version}\n" for each in libraries)
    notices = "\n".join([HEADING, index, *map(notice, libraries)])
    (extension / "THIRD-PARTY-NOTICES.txt").write_text(notices, encoding="utf-8")
    shutil.copy(CHECKOUT / "LICENSE", extension)


def python_libraries(folder: Path) -> Iterator[Library]:
    for wheel in sorted(distributions(path=[str(folder)]), key=lambda each: each.name.lower()):
        metadata = wheel.metadata
        # Anywhere in the wheel, since a package may hold a copy of another.
        texts = {str(file): file.read_text("utf-8") for file in wheel.files or () if LICENCE_FILE.match(file.name)}
        urls = dict(each.lower().split(", ", 1) for each in metadata.get_all("Project-URL", []))
        source = next((urls[key] for key in ("source", "source code", "repository", "github") if key in urls), None)
        library = Library(wheel.name, wheel.version, metadata.get("License-Expression"), source, texts)
        if wheel.name == "asyncssh":
            library.remarks.append(textwrap.fill(ASYNCSSH, WIDTH))
        if parts := sorted(set(linked_parts(wheel))):
            library.remarks.append("\n  ".join([textwrap.fill(LINKED, WIDTH), *parts]))
        yield library


def linked_parts(wheel: Distribution) -> Iterator[str]:
    """From its CycloneDX bills of materials."""
    for file in wheel.files or ():
        if file.parent.name == "sboms":
            for part in json.loads(file.read_text("utf-8")).get("components", []):
                terms = ", ".join(filter(None, (each.get("expression") for each in part.get("licenses", []))))
                yield f"{part['name']} {part['version']}" + (f" ({terms})" if terms else "")


def npm_libraries(extension: Path) -> Iterator[Library]:
    outputs = json.loads((extension / "dist/meta.json").read_text())["outputs"].values()
    inputs = (name for output in outputs for name, used in output["inputs"].items() if used["bytesInOutput"])
    folders = set()
    for name in inputs:
        if package := re.match(r".*node_modules/(@[^/]+/)?[^/]+", name):
            # A minified file was bundled already, so esbuild does not see the packages inside it.
            folder = extension / package[0]
            folders.update(with_dependencies(folder) if name.endswith(".min.js") else [folder])
    for folder in sorted(folders):
        manifest = json.loads((folder / "package.json").read_text("utf-8"))
        texts = {
            file.name: file.read_text("utf-8") for file in sorted(folder.iterdir()) if LICENCE_FILE.match(file.name)
        }
        repository = manifest.get("repository")
        source = repository.get("url") if isinstance(repository, dict) else repository
        yield Library(manifest["name"], manifest["version"], manifest.get("license"), source, texts)


def with_dependencies(package: Path) -> list[Path]:
    found = [package]
    for folder in found:
        for name in json.loads((folder / "package.json").read_text("utf-8")).get("dependencies", {}):
            places = (each / "node_modules" / name for each in (folder, *folder.parents))
            if (installed := next(filter(Path.is_dir, places))) not in found:
                found.append(installed)
    return found


def notice(library: Library) -> str:
    facts = {"Licence": library.licence, "Source": library.source}
    heading = [f"{library.name} {library.version}", *(f"{key}: {value}" for key, value in facts.items() if value)]
    texts = [f"--- {name}\n\n{text.strip()}" for name, text in library.texts.items()]
    return "\n\n".join(["\n".join(["=" * WIDTH, *heading]), *library.remarks, *texts]) + "\n"


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else EXTENSION)
