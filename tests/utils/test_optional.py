import json
import sys

import pytest

from egp3d import Egp3dError
from egp3d.utils.optional import import_optional


def test_import_optional_returns_an_installed_module():
    assert import_optional("json", "Parsing") is json


def test_import_optional_names_the_feature_and_the_missing_module(monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(Egp3dError, match=r"The PU-GAN export needs h5py, .* Python 3\.14"):
        import_optional("h5py", "The PU-GAN export")
