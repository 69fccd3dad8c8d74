"""The gallery's questions and answers: ``python -m benchmarks.gallery_accuracy [MODEL ...]``.

``--write`` puts the tables into docs/models.md.
"""

import argparse
import gc
import logging
import re
import warnings
from collections import Counter
from importlib.metadata import version
from pathlib import Path

import pytensor

from benchmarks import gallery_peers
from pymc_decide.errors import DecideError
from tests.gallery import formulas, multilevel, regressions, smooth
from tests.gallery.questions import QUESTIONS, WrongNumberError, questions_for

EXAMPLES = [
    example
    for module in (regressions, multilevel, smooth, formulas, gallery_peers)
    for example in module.EXAMPLES
]
GOAL = 25 / 393
MARKS = {"right": "✓", "no answer": "–", "refused": "✗", "wrong": "WRONG", "raw error": "ERROR"}
PAGE = Path(__file__).parents[1] / "docs" / "models.md"
GENERATED = re.compile(r"(?<=<!-- generated -->\n).*(?=<!-- end -->)", re.DOTALL)


def verdict(example, question):
    """What became of a question, and why."""
    _ = example.trace  # Bambi's sampler does need a compiler
    try:
        # Compiling would take longer than all else.
        with pytensor.config.change_flags(mode="FAST_COMPILE", cxx="", traceback__limit=0):
            QUESTIONS[question](example)
    except DecideError as refusal:
        if question in example.no_answer:
            return "no answer", example.no_answer[question]
        return "refused", re.split(r"(?<=\.) (?=[A-Z])", str(refusal))[0]
    except WrongNumberError as fault:
        return "wrong", str(fault)
    except Exception as fault:
        return "raw error", repr(fault)
    if question in example.no_answer:
        return "wrong", "A question that is listed as having no answer was answered."
    return "right", ""


def report(results):
    """Markdown, from the verdicts by the model's title and the question."""
    counts = Counter(kind for own in results.values() for kind, _ in own.values())
    answerable = counts.total() - counts["no answer"]
    short = counts["refused"] > GOAL * answerable or counts["wrong"] or counts["raw error"]
    lines = [
        f"On PyMC {version('pymc')}, {len(results)} models were asked {answerable} questions that "
        f"have an answer: {counts['right']} were answered rightly and {counts['refused']} refused, "
        f"with {counts['wrong']} wrong numbers and {counts['raw error']} raw errors."
        + " **Short of the goal.**"
        * bool(short),
        "",
        f"| Model | {' | '.join(name[0].upper() + name[1:] for name in QUESTIONS)} |",
        "|---" * (1 + len(QUESTIONS)) + "|",
    ]
    notes = {}
    for title, own in results.items():
        marks = (MARKS[own[name][0]] if name in own else "" for name in QUESTIONS)
        lines.append(f"| {title} | {' | '.join(marks)} |")
        for name, (kind, why) in own.items():
            if kind != "right":
                notes.setdefault((title, MARKS[kind], " ".join(why.split())), []).append(name)
    lines += ["", "| Model | Questions | | Why |", "|---|---|---|---|"]
    for (title, mark, why), names in notes.items():
        lines.append(f"| {title} | {', '.join(names)} | {mark} | {why.replace('|', '&#124;')} |")
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help="names of classes; all if none")
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.models) - {example.__name__ for example in EXAMPLES}:
        parser.error(f"unknown models {sorted(unknown)}")
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    gc.freeze()  # or most of the time goes into collecting PyTensor's graphs
    chosen = (x() for x in EXAMPLES if x.__name__ in options.models or not options.models)
    text = report({x.__doc__: {q: verdict(x, q) for q in questions_for(x)} for x in chosen})
    print(text)
    if options.write:
        PAGE.write_text(GENERATED.sub(lambda _: f"\n{text}\n\n", PAGE.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    main()
