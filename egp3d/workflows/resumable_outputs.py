"""Deciding which outputs of a job to write, so that an interrupted sequence continues and nothing else is replaced."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from egp3d.errors import InputError
from egp3d.utils.filesystem import remove_stale_temporary_files, write_atomically


@contextmanager
def reserve_outputs(
    paths: Sequence[Path], settings: Mapping[str, object], *, overwrite: bool, resume: bool = False
) -> Iterator[set[int]]:
    """Yield the indices of the `paths` that are already done. Any other that exists raises `InputError`.

    While a sequence is unfinished, a hidden file beside its outputs holds its `settings`. Files that are newer than
    that one are done if the settings match. `resume` takes every existing file as done, and `overwrite` none.
    """
    directory = paths[0].parent
    job_path = directory / f".egp3d-{hashlib.sha256(paths[0].name.encode(errors='replace')).hexdigest()[:12]}.job"
    job_text = json.dumps(settings, default=str, sort_keys=True)
    remove_stale_temporary_files(directory)
    stored_text = job_path.read_text(encoding="utf-8") if job_path.is_file() else None
    is_same_job = stored_text == job_text and not overwrite
    done_indices = set() if overwrite else {index for index, path in enumerate(paths) if path.exists()}
    if done_indices and stored_text is not None and not is_same_job:
        raise InputError(
            f"{paths[min(done_indices)]} already exists, from an interrupted run with another input or other options. "
            "Repeat that command to finish it, choose another name, or add --overwrite."
        )
    for index in [] if resume else sorted(done_indices):
        if not is_same_job or paths[index].stat().st_mtime_ns < job_path.stat().st_mtime_ns:
            resume_hint = ", or --resume to write only the missing files" if len(paths) > 1 else ""
            raise InputError(f"{paths[index]} already exists. Choose another name, or add --overwrite{resume_hint}.")
    if len(paths) > 1 and not is_same_job:
        with write_atomically(job_path, overwrite=True) as temporary_path:
            temporary_path.write_text(job_text, encoding="utf-8")
    try:
        yield done_indices
    except BaseException:
        if len(paths) > 1 and not any(path.exists() for path in paths):
            job_path.unlink(missing_ok=True)
        raise
    job_path.unlink(missing_ok=True)
