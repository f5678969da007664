import json
import os

import pytest

from targets.vulkan.runtime.diagnosis import findings


def manifest(library, version="1.3.0"):
    return json.dumps({"ICD": {"library_path": library, "api_version": version}})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot be read"),
        ("{", "not a driver's manifest"),
        ('{"ICD": {"library_path": 1}}', "not a driver's manifest"),
        (manifest("libm.so.6", "1.0.5"), "only Vulkan 1.0"),
        (manifest("./libgone.so"), "libgone.so: cannot open"),
        (manifest("libm.so.6"), "the driver loads"),
    ],
)
def test_each_fault_of_a_driver_is_named(tmp_path, monkeypatch, content, message):
    if content:
        (tmp_path / "driver.json").write_text(content)
    monkeypatch.setenv("VK_DRIVER_FILES", str(tmp_path / "driver.json"))
    setting, finding, *_ = findings()
    assert setting.startswith("VK_DRIVER_FILES is set")
    assert finding.startswith(f"{tmp_path / 'driver.json'}: ") and message in finding


def test_the_usual_folders_are_searched_and_filters_are_named(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("VK_")]:
        monkeypatch.delenv(name)
    (tmp_path / "vulkan/icd.d").mkdir(parents=True)
    (tmp_path / "vulkan/icd.d/broken.json").touch()
    monkeypatch.setenv("XDG_DATA_DIRS", str(tmp_path))
    monkeypatch.setenv("VK_LOADER_DRIVERS_DISABLE", "*")
    found = "\n".join(findings())
    assert "broken.json: it is not" in found and "VK_LOADER_DRIVERS_DISABLE is '*'" in found
