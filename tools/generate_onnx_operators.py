"""Write the list of operators at the end of docs/onnx.md."""

import textwrap
from pathlib import Path

import onnx

from netrt.onnx.reading.evaluation import RULES

PAGE = Path(__file__).resolve().parent.parent / "docs" / "onnx.md"
MARK = "<!-- From here on, tools/generate_onnx_operators.py writes this page. -->\n"


def listing() -> str:
    schemas = {x.name: x for x in onnx.defs.get_all_schemas() if not x.domain}
    defined = {
        name for name, x in schemas.items() if x.has_function or x.has_context_dependent_function
    }
    groups = {
        "By rules of netrt's": {"Constant", *(name for name in RULES if "." not in name)},
        "By ONNX's own function bodies": defined - RULES.keys(),
        "Of other domains": {name for name in RULES if "." in name},
        "Lacking": schemas.keys() - defined - RULES.keys() - {"Constant"},
    }
    paragraphs = (f"**{title}:** {', '.join(sorted(names))}." for title, names in groups.items())
    return "".join(f"\n{textwrap.fill(text, 120)}\n" for text in paragraphs)


if __name__ == "__main__":
    old = PAGE.read_text(encoding="utf-8")
    PAGE.write_text(old[: old.index(MARK)] + MARK + listing(), encoding="utf-8")
