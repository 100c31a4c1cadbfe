"""Make the assignments' handouts, or grade a directory of submissions to a CSV file. nbgrader does both."""

import argparse
import csv
import logging
import os
import re
import shutil
import sysconfig
import tempfile
import warnings
from pathlib import Path

import nbformat
from nbconvert.preprocessors import TagRemovePreprocessor
from nbgrader.api import Gradebook
from nbgrader.converters import Autograde, GenerateAssignment, NbGraderException
from nbgrader.coursedir import CourseDirectory
from traitlets.config import Config

HANDOUT_DIRECTORY = Path(__file__).resolve().parent.parent / "notebooks" / "assignments"
SOURCE_DIRECTORY = HANDOUT_DIRECTORY / "source"
# nbgrader runs `alembic` by name, which fails in a virtual environment that is not activated.
os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])


def create_course(source: Path, root: Path, with_gradebook: bool = True) -> CourseDirectory:
    """Create an nbgrader course in `root`, with the notebook `source` as its assignment, and generate the handout."""
    (root / "source" / source.stem).mkdir(parents=True)
    shutil.copy(source, root / "source" / source.stem)
    course = CourseDirectory(root=str(root.resolve()), assignment_id=source.stem)
    config = Config(SaveCells={"enabled": with_gradebook})
    GenerateAssignment(coursedir=course, no_database=not with_gradebook, config=config).start()
    return course


def write_handouts(sources: list[Path], output_directory: Path) -> None:
    """Write each notebook without its solutions and hidden tests."""
    if any(source.resolve().parent == output_directory.resolve() for source in sources):
        raise SystemExit(f"output_directory={output_directory} would overwrite the source notebooks")
    output_directory.mkdir(parents=True, exist_ok=True)
    for source in sources:
        with tempfile.TemporaryDirectory() as root:
            create_course(source, Path(root), with_gradebook=False)  # creating one takes seconds
            shutil.copy(Path(root, "release", source.stem, source.name), output_directory)


def read_grades(gradebook: Gradebook, root: Path, assignment: str, student_id: str) -> dict[str, object]:
    """Return the status and the scores of one submission. One that could not be graded has no scores, not zeros."""
    graded_path = root / "autograded" / student_id / assignment / f"{assignment}.ipynb"
    if not graded_path.exists():
        return {"status": "failed"}
    grades = gradebook.find_submission_notebook(assignment, assignment, student_id).grades
    scores = {grade.name: grade.auto_score for grade in grades if grade.cell_type == "code"}
    if all(score is None for score in scores.values()):
        return {"status": "wrong notebook"}
    cells = nbformat.read(graded_path, as_version=4).cells
    has_timeout = any(output.get("ename") == "CellTimeoutError" for cell in cells for output in cell.get("outputs", ()))
    status = "missing cells" if None in scores.values() else "timeout" if has_timeout else "graded"
    return {"status": status, "score": sum(score or 0.0 for score in scores.values()), **scores}


def grade_submissions(source: Path, submission_directory: Path, output_directory: Path, timeout: int) -> None:
    """Run every notebook under `submission_directory` with the hidden tests, and write grades.csv."""
    paths = sorted(submission_directory.rglob("*.ipynb"))
    names = [path.relative_to(submission_directory) for path in paths]
    names = [name for name in names if not any(part.startswith(".") for part in name.parts)]  # .ipynb_checkpoints
    if not names:
        raise SystemExit(f"submission_directory={submission_directory} contains no .ipynb file")
    if output_directory.exists():
        raise SystemExit(f"output_directory={output_directory} exists; pass a new one, so that no grade is overwritten")
    course, assignment = create_course(source, output_directory), source.stem
    # nbgrader puts a student ID into glob patterns and regular expressions.
    student_ids = [f"{n:03}-" + re.sub(r"\W+", "-", str(name.with_suffix(""))) for n, name in enumerate(names, 1)]
    for name, student_id in zip(names, student_ids):
        directory = output_directory / "submitted" / student_id / assignment
        directory.mkdir(parents=True)
        shutil.copy(submission_directory / name, directory / source.name)

    config = Config(Execute={"timeout": timeout, "shutdown_kernel": "immediate", "iopub_timeout": 10})
    autograde = Autograde(coursedir=course, config=config)
    remove_cells = TagRemovePreprocessor(remove_cell_tags={"install", "picture"}, enabled=True)
    autograde.sanitize_preprocessors.insert(0, remove_cells)
    try:
        autograde.start()
    except NbGraderException:  # raised after the last submission, if any failed
        print("Some submissions could not be graded; their status is 'failed'.")

    csv_path = output_directory / "grades.csv"
    with Gradebook(course.db_url) as gradebook, csv_path.open("w", newline="", encoding="utf-8") as file:
        cells = [
            cell for cell in gradebook.find_notebook(assignment, assignment).grade_cells if cell.cell_type == "code"
        ]
        writer = csv.DictWriter(file, ["file", "status", "score", "max_score", *(cell.name for cell in cells)])
        writer.writeheader()
        max_score = sum(cell.max_score for cell in cells)
        for name, student_id in zip(names, student_ids):
            grades = read_grades(gradebook, output_directory, assignment, student_id)
            writer.writerow({"file": name.as_posix(), "max_score": max_score, **grades})
    print(f"Wrote {len(names)} rows to {csv_path}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    handouts = commands.add_parser("handouts", help=write_handouts.__doc__)
    handouts.add_argument("sources", type=Path, nargs="*", default=sorted(SOURCE_DIRECTORY.glob("*.ipynb")))
    handouts.add_argument("--output-directory", type=Path, default=HANDOUT_DIRECTORY)
    grade = commands.add_parser("grade", help=grade_submissions.__doc__)
    grade.add_argument("source", type=Path, help="the notebook with the solutions and hidden tests")
    grade.add_argument("submission_directory", type=Path)
    grade.add_argument("output_directory", type=Path)
    grade.add_argument("--timeout", type=int, default=60, help="seconds for each cell (default: 60)")
    arguments = parser.parse_args()
    for source in arguments.sources if arguments.command == "handouts" else [arguments.source]:
        if not source.is_file() or "BEGIN SOLUTION" not in source.read_text(encoding="utf-8"):
            parser.error(f"source={source} must be a notebook with solutions, such as those in {SOURCE_DIRECTORY}")
    logging.basicConfig(format="%(message)s", level=logging.ERROR)  # nbgrader warns of each hidden test it restores
    warnings.filterwarnings("ignore", "Object of type .* not in session")  # SQLAlchemy, of nbgrader's own queries
    if arguments.command == "handouts":
        write_handouts(arguments.sources, arguments.output_directory)
    elif arguments.timeout < 1:
        parser.error(f"--timeout must be at least 1, got {arguments.timeout}")
    else:
        grade_submissions(
            arguments.source, arguments.submission_directory, arguments.output_directory, arguments.timeout
        )


if __name__ == "__main__":
    main()
