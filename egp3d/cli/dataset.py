"""The `dataset` commands."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from egp3d.cli.options import JsonOption, ModeOption, parse_numbers
from egp3d.cli.output import print_notes, print_table, show_progress
from egp3d.errors import InputError

app = Typer(help="Capture, check and export EGP3D-style samples.", no_args_is_help=True, rich_markup_mode=None)
DirectoryArgument = Annotated[Path, Argument(metavar="DIR", help="The dataset.")]
SourceOption = Annotated[
    str, Option("--source", metavar="NAME", help="A camera, 'demo', or a recording of a still object.")
]
CategoryOption = Annotated[str | None, Option("--category", metavar="NAME")]
SampleIdsArgument = Annotated[list[str], Argument(metavar="ID...", help="As `list --samples` shows them.")]


@app.command("capture")
def capture_views(
    directory: DirectoryArgument,
    source: SourceOption,
    name: Annotated[str, Option("--object", metavar="NAME")],
    views: Annotated[
        int, Option("--views", min=1, max=10_000, metavar="N", help="At a terminal, Enter takes each.")
    ] = 1,
    category: CategoryOption = None,
    burst: Annotated[int, Option("--burst", metavar="N", help="Frames in the reference's average.")] = 16,
    at: Annotated[
        str | None, Option("--at", metavar="X,Y", help="A depth pixel on the object. [default: found]")
    ] = None,
    mode: ModeOption = None,
) -> None:
    """Add views of one object."""
    from egp3d.datasets.dataset import Dataset, describe_entry, get_next_view_number, normalize_name
    from egp3d.drivers.source import SourceKind, open_camera, parse_source
    from egp3d.processing.burst_average import CaptureRejectedError
    from egp3d.processing.segmentation import ObjectSegmenter
    from egp3d.workflows.sample_capture import capture_sample, set_demo_object

    is_device = parse_source(source) is SourceKind.DEVICE
    name = normalize_name(name)
    segmenter = ObjectSegmenter()
    is_interactive = is_device and sys.stdin.isatty()
    if at:
        x, y = parse_numbers("--at", at, "160,120")
        segmenter.pick(x, y)
    dataset = Dataset(directory, create=True)
    with open_camera(source, mode, isolated=True) as camera:
        print_notes(camera.notes)
        while views:
            view = get_next_view_number(name, dataset.entries())
            set_demo_object(camera, name, view)
            if is_interactive:
                input(f"Place {name} for view {view}, and press Enter. ")
            if is_device:
                list(camera.sample_frames(1))  # discards the frames that were queued meanwhile
            try:
                entry = dataset.add(capture_sample(camera, segmenter, burst), name, category)
            except CaptureRejectedError as reason:
                if not is_interactive:
                    raise
                print(reason, file=sys.stderr)
                continue
            print(
                f"View {entry.view} of {entry.object}: {entry.metadata['points']:,} sparse points.",
                describe_entry(entry),
                flush=True,
            )
            views -= 1


@app.command("list")
def list_dataset(
    directory: DirectoryArgument,
    samples: Annotated[bool, Option("--samples", help="A row for each sample, not each object.")] = False,
    trash: Annotated[bool, Option("--trash", help="The samples in the trash.")] = False,
    as_json: JsonOption = False,
) -> None:
    """List the objects or the samples."""
    from egp3d.datasets.dataset import Dataset

    dataset = Dataset(directory)
    entries = dataset.entries(trash)
    rows: list[dict[str, object]] = []
    if samples or trash:
        rows = [
            {
                "id": entry.id,
                "object": entry.object,
                "view": entry.view,
                "split": entry.split,
                "flags": ", ".join(entry.flags),
            }
            for entry in entries
        ]
    else:
        flagged = Counter(entry.object for entry in entries if entry.flags)
        for (category, name, split), count in sorted(
            Counter((entry.category, entry.object, entry.split) for entry in entries).items()
        ):
            rows.append(
                {"category": category, "object": name, "views": count, "split": split, "flagged": flagged[name]}
            )
    print_notes(list(dataset.damaged.values()))
    print_table(f"Samples: {len(entries):,}. Objects: {len({entry.object for entry in entries}):,}.", rows, as_json)


@app.command("verify")
def verify_dataset(directory: DirectoryArgument) -> None:
    """Check every file against its checksum."""
    from egp3d.datasets.dataset import Dataset

    dataset = Dataset(directory)
    with show_progress("Verifying", None) as update:
        problems = dataset.verify(update)
    print(*problems or [f"All {len(dataset.entries()):,} samples are whole."], sep="\n")
    raise Exit(bool(problems))


@app.command("export")
def export_dataset(
    directory: DirectoryArgument,
    output: Annotated[Path, Option("--output", "-o", metavar="OUT", help="A new directory.")],
    layout: Annotated[str, Option("--format", metavar="pugan|depth-sr")] = "pugan",
    scale: Annotated[
        int, Option("--scale", min=2, max=16, metavar="N", help="For depth-sr: the step from low to high.")
    ] = 2,
) -> None:
    """Write PU-GAN's layout, or image triples for depth super-resolution."""
    from egp3d.datasets import exports
    from egp3d.datasets.dataset import Dataset

    with show_progress("Exporting", None) as update:
        entries = exports.export(Dataset(directory), layout.lower(), output, scale=scale, progress=update)
    splits = Counter(entry.split for entry in entries)
    if not splits["test"]:
        print_notes(["There is no test split yet. The second object starts it."])
    print(f"Wrote {splits['train']:,} training and {splits['test']:,} test samples to {output}")


@app.command("rename")
def rename_object(directory: DirectoryArgument, name: str, new_name: str, category: CategoryOption = None) -> None:
    """Rename all views of an object, or change its category."""
    from egp3d.datasets.dataset import Dataset

    Dataset(directory).rename(name, new_name, category)


@app.command("delete")
def delete_samples(directory: DirectoryArgument, ids: SampleIdsArgument) -> None:
    """Move samples to the trash."""
    _move_samples(directory, ids, trashed=False)


@app.command("restore")
def restore_samples(directory: DirectoryArgument, ids: SampleIdsArgument) -> None:
    """Bring samples back from the trash."""
    _move_samples(directory, ids, trashed=True)


@app.command("flatness")
def measure_flatness(source: SourceOption, mode: ModeOption = None) -> None:
    """Measure how bowed a flat surface reads. Fill the view with a bare wall."""
    from egp3d.drivers.source import open_camera
    from egp3d.workflows.quality_measurement import check_flatness

    with open_camera(source, mode, isolated=True) as camera:
        print(check_flatness(camera))


def _move_samples(directory: Path, ids: list[str], trashed: bool) -> None:
    from egp3d.datasets.dataset import Dataset

    dataset = Dataset(directory)
    entries = {entry.id: entry for entry in dataset.entries(trashed)}
    if missing := [name for name in ids if name not in entries]:
        raise InputError(
            f"There is no sample {missing[0]}. See `egp3d dataset list {'--trash' if trashed else '--samples'}`."
        )
    move = dataset.restore_all if trashed else dataset.delete_all
    move(entries[name] for name in dict.fromkeys(ids))
