"""Run notebooks from top to bottom: ``python notebooks/execute.py [--save] [NOTEBOOK ...]``."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path)
    parser.add_argument("--save", action="store_true", help="write the outputs back")
    options = parser.parse_args()
    # The kernel is found as `python`, which must be this interpreter.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    os.environ.pop("MPLBACKEND", None)  # or the kernel would show no figures
    for path in options.notebooks or sorted(Path(__file__).parent.glob("*.ipynb")):
        started = time.monotonic()
        notebook = nbformat.read(path, as_version=4)
        client = NotebookClient(notebook, timeout=1200, kernel_name="python3", record_timing=False)
        with tempfile.TemporaryDirectory() as folder:  # for the reports that the notebooks write
            client.execute(cwd=folder)
        if options.save:
            for cell in notebook.cells:
                if cell.cell_type == "code":
                    # Warnings about one machine's BLAS or compiler are no part of the story.
                    cell.outputs = [out for out in cell.outputs if out.get("name") != "stderr"]
            notebook.metadata.pop("widgets", None)
            nbformat.write(notebook, path)
        print(f"{path.name} ran in {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    main()
