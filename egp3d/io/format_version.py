"""The version check that every stored format shares."""

from egp3d.errors import InputError


def check_format_version(version: object, latest_version: int, subject: str = "The file") -> int:
    """Return a stored `version` as an integer, or raise `InputError` unless it is from 1 to `latest_version`.

    `version` may be a number or its text. `subject` starts the error message.
    """
    for supported_version in range(1, latest_version + 1):
        if str(version).strip() in (str(supported_version), str(float(supported_version))):
            return supported_version
    raise InputError(f"{subject} has format {version!r}, and this version reads {latest_version}. Upgrade egp3d.")
