"""A dataset on disk. A sample appears whole or not at all, and any number of processes may write at once."""

import hashlib
import json
import logging
import os
import shutil
import time
import unicodedata
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from egp3d.datasets.sample import Sample
from egp3d.errors import InputError, WriteError
from egp3d.io.json_file import read_json
from egp3d.utils.filesystem import add_path_to_errors, write_atomically
from egp3d.utils.progress import ProgressCallback, ignore_progress

logger = logging.getLogger(__name__)

FORMAT = 1
_TEST_FRACTION = 0.2
_MAX_NAME_LENGTH = 200
_LOCK_TIMEOUT_S = 60
_REQUIRED_TYPES = {"object": str, "category": str, "view": int, "split": str, "sha256": dict, "reference": dict}


class DatasetEntry(NamedTuple):
    """A sample's labels and metadata, available without opening its images."""

    directory: Path
    object: str
    category: str
    view: int
    split: str
    metadata: Mapping[str, Any]  # all of its sample.json

    @property
    def id(self) -> str:
        return self.directory.name

    @property
    def flags(self) -> list[str]:
        return list(map(str, self.metadata.get("flags", [])))

    def load(self) -> Sample:
        """Read the sample's images and clouds."""
        return Sample.read(self.directory, self.metadata)

    def verify_files(self) -> list[str]:
        """Return a message for each file that is missing, or differs from its checksum."""
        problems = []
        for name, expected_checksum in self.metadata["sha256"].items():
            path = self.directory / Path(name).name
            if path.is_file():
                if _compute_checksum(path) != expected_checksum:
                    problems.append(f"{path} has changed since it was captured.")
            elif self.directory.exists():  # and not just moved by another process
                problems.append(f"{path} is missing.")
        return problems


def is_dataset(path: str | PathLike[str]) -> bool:
    return Path(path, "dataset.json").is_file()


def normalize_name(text: str, subject: str = "object") -> str:
    """Normalize the Unicode form and whitespace of a name. Names are never part of a path, so any text is valid."""
    name = " ".join(unicodedata.normalize("NFC", text).split())
    if not 0 < len(name) <= _MAX_NAME_LENGTH or any(
        unicodedata.category(character) in ("Cc", "Cs") for character in name
    ):
        raise InputError(f"The {subject} needs a name of 1 to {_MAX_NAME_LENGTH} printable characters. Type one.")
    return name


class Dataset:
    """A directory of samples, with a trash."""

    def __init__(self, path: str | PathLike[str], *, create: bool = False) -> None:
        """`create` makes a new dataset if the directory is missing or empty."""
        self.path = Path(path)
        self.damaged: dict[str, str] = {}  # samples whose sample.json cannot be read, and why
        self._cache: dict[str, tuple[object, DatasetEntry]] = {}
        with add_path_to_errors(self.path):
            names = [file.name for file in self.path.iterdir() if file.name[0] != "."] if self.path.exists() else None
            if names and "dataset.json" not in names:
                raise InputError("This directory holds other files and no dataset.json. Give a dataset, or a new one.")
            if names is None and not create:
                raise InputError("There is no dataset here. Make one with `egp3d dataset capture`.")
            if names:
                read_json(self.path / "dataset.json", FORMAT)
        if create and not names:
            with self._acquire_lock():
                pass

    def entries(self, trashed: bool = False) -> list[DatasetEntry]:
        """Return the samples, or those in the trash, in the order of capture. Unchanged ones are cached."""
        directory = self.path / ("trash" if trashed else "samples")
        entries = []
        for name in sorted(os.listdir(directory)) if directory.is_dir() else ():  # noqa: PTH208
            if name[0] != "." and (entry := self._get_cached_entry(f"{directory}{os.sep}{name}")):
                entries.append(entry)
        return entries

    def add(
        self, sample: Sample, name: str, category: str | None = None, *, replacing: DatasetEntry | None = None
    ) -> DatasetEntry:
        """Store the next view of an object; or retake `replacing`, which goes to the trash."""
        name = normalize_name(name)
        category = normalize_name(category, "category") if category else None
        now = datetime.now(UTC)
        directory = self.path / "samples" / f"{now:%Y%m%d-%H%M%S-%f}-{uuid.uuid4().hex[:4]}"
        with self._acquire_lock():
            for partial_sample in directory.parent.glob(".*.part"):  # from a process that was killed
                shutil.rmtree(partial_sample, ignore_errors=True)
            labels = self._assign_labels(name, category, replacing.view if replacing else None)
            with write_atomically(directory) as temporary_path:
                sample.write(temporary_path)
                checksums = {file.name: _compute_checksum(file) for file in sorted(temporary_path.iterdir())}
                metadata = {
                    "format": FORMAT,
                    **labels,
                    "captured": now.isoformat(timespec="seconds"),
                    **sample.metadata,
                }
                _write_json(temporary_path / "sample.json", metadata | {"sha256": checksums})
            if replacing and replacing.directory.exists():
                self._move_entry(replacing, "trash")
        logger.debug("Added %s to %s", directory.name, self.path)
        return self._read_entry(directory)

    def delete(self, entry: DatasetEntry) -> DatasetEntry:
        """Move a sample to the trash."""
        return self.delete_all([entry])[0]

    def restore(self, entry: DatasetEntry) -> DatasetEntry:
        """Move a sample out of the trash, under a new view number if its own has been taken."""
        return self.restore_all([entry])[0]

    def delete_all(self, entries: Iterable[DatasetEntry]) -> list[DatasetEntry]:
        with self._acquire_lock():
            return [self._move_entry(entry, "trash") for entry in entries]

    def restore_all(self, entries: Iterable[DatasetEntry]) -> list[DatasetEntry]:
        with self._acquire_lock():
            active_entries = defaultdict[str, list[DatasetEntry]](list)
            restored = []
            for entry in self.entries():
                active_entries[_get_name_key(entry.object)].append(entry)
            for entry in (self._read_entry(trashed_entry.directory) for trashed_entry in entries):
                views = active_entries[_get_name_key(entry.object)]
                if any(other.view == entry.view for other in views):
                    _write_json(
                        entry.directory / "sample.json",
                        {**entry.metadata, "view": get_next_view_number(entry.object, views)},
                    )
                restored.append(self._move_entry(entry, "samples"))
                views.append(restored[-1])
            return restored

    def rename(self, name: str, new_name: str, category: str | None = None) -> None:
        """Rename all views of an object. It keeps its split, unless it joins an object that already has one."""
        new_name = normalize_name(new_name)
        category = normalize_name(category, "category") if category else None
        with self._acquire_lock():
            all_entries = self.entries() + self.entries(trashed=True)
            if not (renamed_entries := find_object_views(name, all_entries)):
                raise InputError(f"There is no object named {name!r}. See `egp3d dataset list`.")
            existing_entries = (
                [] if _get_name_key(name) == _get_name_key(new_name) else find_object_views(new_name, all_entries)
            )
            template = (existing_entries or renamed_entries)[0]
            offset = max((entry.view for entry in existing_entries), default=0)
            labels = {
                "object": template.object if existing_entries else new_name,
                "category": category or template.category,
            }
            for entry in renamed_entries:
                changes = labels | {"view": entry.view + offset, "split": template.split}
                _write_json(entry.directory / "sample.json", {**entry.metadata, **changes})

    def verify(self, progress: ProgressCallback = ignore_progress) -> list[str]:
        """Return a message for each problem: a file that is missing or changed, or an object in both splits."""
        self._cache.clear()
        self.damaged.clear()
        entries = self.entries() + self.entries(trashed=True)
        splits: dict[str, str] = {}
        problems = list(self.damaged.values())
        for done, entry in enumerate(entries, 1):
            problems += entry.verify_files()
            if splits.setdefault(_get_name_key(entry.object), entry.split) != entry.split:
                problems.append(f"{entry.directory} puts {entry.object!r} in a second split.")
            progress(done, len(entries))
        return problems

    def _assign_labels(self, name: str, category: str | None, view: int | None) -> dict[str, Any]:
        """An object's split is fixed at its first capture. The second object and every fifth after it are "test"."""
        active_entries = self.entries()
        all_entries = active_entries + self.entries(trashed=True)
        if views := find_object_views(name, all_entries):
            name = views[0].object
            category = category or views[0].category
            split = views[0].split
        else:
            splits = list({_get_name_key(entry.object): entry.split for entry in active_entries}.values())
            split = "test" if splits.count("test") < _TEST_FRACTION * len(splits) - 1e-9 else "train"
        view = view or get_next_view_number(name, active_entries)
        return {"object": name, "category": category or "uncategorised", "view": view, "split": split}

    def _get_cached_entry(self, directory: str) -> DatasetEntry | None:
        try:
            status = os.stat(f"{directory}{os.sep}sample.json")  # noqa: PTH116
            if (cached := self._cache.get(directory)) and cached[0] == (status.st_mtime_ns, status.st_ino):
                return cached[1]
            self._cache[directory] = (status.st_mtime_ns, status.st_ino), self._read_entry(Path(directory))
            return self._cache[directory][1]
        except (OSError, InputError) as error:
            if Path(directory).is_dir():  # and not just moved by another process
                self.damaged[directory] = (
                    str(error) if isinstance(error, InputError) else f"{directory} has no sample.json."
                )
            return None

    def _read_entry(self, directory: Path) -> DatasetEntry:
        with add_path_to_errors(file := directory / "sample.json"):
            metadata = read_json(file, FORMAT)
            if invalid_keys := [
                key
                for key, expected_type in _REQUIRED_TYPES.items()
                if not isinstance(metadata.get(key), expected_type)
            ]:
                raise InputError(f'"{invalid_keys[0]}" is missing or wrong. Restore the file from a copy.')
        return DatasetEntry(
            directory, metadata["object"], metadata["category"], metadata["view"], metadata["split"], metadata
        )

    def _move_entry(self, entry: DatasetEntry, destination: str) -> DatasetEntry:
        with add_path_to_errors(entry.directory):
            (self.path / destination).mkdir(exist_ok=True)
            return self._read_entry(entry.directory.rename(self.path / destination / entry.id))

    @contextmanager
    def _acquire_lock(self) -> Iterator[None]:
        """Hold the dataset's file lock. The operating system releases it if the process dies."""
        lock = FileLock(self.path / ".lock")
        start = time.monotonic()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(_LOCK_TIMEOUT_S)
        except Timeout:
            waited = time.monotonic() - start
            raise WriteError(
                f"Another program has held {self.path} for {waited:.0f} s. Close it, and try again."
            ) from None
        except OSError as error:
            raise WriteError(
                f"Cannot write {self.path}: {error.strerror}. Choose a writable directory with room."
            ) from error
        try:
            if not is_dataset(self.path):
                _write_json(self.path / "dataset.json", {"format": FORMAT, "content": "egp3d dataset"})
            yield
        finally:
            lock.release()


def _get_name_key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def find_object_views(name: str, entries: Sequence[DatasetEntry]) -> list[DatasetEntry]:
    """Return the entries of the object `name`, ignoring letter case and spacing."""
    spellings = {other for other in {entry.object for entry in entries} if _get_name_key(other) == _get_name_key(name)}
    return [entry for entry in entries if entry.object in spellings]


def get_next_view_number(name: str, entries: Sequence[DatasetEntry]) -> int:
    return 1 + max((entry.view for entry in find_object_views(name, entries)), default=0)


def _compute_checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _write_json(path: Path, data: Mapping[str, Any]) -> None:
    with write_atomically(path, overwrite=True) as temporary_path:
        temporary_path.write_text(json.dumps(data, indent=1, ensure_ascii=False, allow_nan=False), encoding="utf-8")


def describe_entry(entry: DatasetEntry) -> str:
    """Summarize how a sample's reference was made, and its flags."""
    reference = entry.metadata["reference"]
    if reference.get("source") == "scan":
        method = f"fuses {reference['frames']} other views of a scan. Its scale is {reference['scale']}x"
    else:
        repeatability_mm = 1000 * reference["repeatability_m"]
        method = f"averages {reference['frames']} frames. Its repeatability is {repeatability_mm:.2f} mm"
    sentences = [f"The reference {method}, and {reference['trusted_share']:.0%} of it is trusted."]
    if entry.metadata.get("simulated"):
        sentences.insert(0, "Simulated.")
    if entry.flags:
        sentences.append(f"Flagged as {' and '.join(entry.flags)}.")
    return " ".join(sentences)
