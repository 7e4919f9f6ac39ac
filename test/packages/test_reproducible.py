"""pip builds the sources again from git, where all else differs from the build under test."""

import filecmp
import os
import shutil
from pathlib import Path

import pytest

from cairn.archive import Archive, default_cache
from cairn.tree import from_tarball
from harness import BUILD, SOURCE
from installing import boot_new_system, output, package, pip_install

LOCALE = "en_US.UTF-8"  # It sorts files in another order than C does.
PRODUCTS = ("boot/*", "cairn/*", "bin/*", "guest/initrd.img", "guest/cairn.ko", "dist/*.deb")
DOWNLOADS = ("src", "packages/guest", "packages/headers-*-cloud-*", "packages/licences")


def make_locale(folder):
    for path, node in from_tarball(Archive("amd64", default_cache()).contents("locales")).items():
        if path.startswith("/usr/share/i18n/") and node.data:
            (file := folder / path[1:]).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(node.data)
    environment = {**os.environ, "I18NPATH": folder / "usr/share/i18n"}
    output("localedef", "-i", "en_US", "-f", "UTF-8", folder / LOCALE, env=environment)
    return folder


def copy_downloads(folder):
    """Debian may have a newer kernel by now."""
    folder.mkdir()
    cache = default_cache()
    parts = [path.relative_to(cache) for pattern in DOWNLOADS for path in cache.glob(pattern)]
    output("cp", "-R", "--parents", *parts, folder, cwd=cache)
    return folder


def commit_sources(folder):
    """As they are now, but with the time of the last commit, which the .deb records."""
    names = output(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=SOURCE
    )
    for name in names.split("\0"):
        if (SOURCE / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(SOURCE / name, folder / name)
    time = output("git", "log", "-1", "--format=%cI", cwd=SOURCE).strip()
    git = ("git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@localhost")
    output(*git, "init")
    output(*git, "add", ".")
    output(*git, "commit", "-m", "Copy", env={**os.environ, "GIT_COMMITTER_DATE": time})
    return folder


@pytest.fixture
def private_umask():
    old = os.umask(0o077)
    yield
    os.umask(old)


@pytest.mark.long
def test_pip_builds_the_same_from_git_and_that_boots_alone(tmp_path, monkeypatch, private_umask):
    sources, scratch = commit_sources(tmp_path / "sources"), tmp_path / "scratch"
    scratch.mkdir()
    with monkeypatch.context() as elsewhere:
        settings = {"LOCPATH": make_locale(tmp_path / "locale"), "LC_ALL": LOCALE, "TZ": "XYZ-13"}
        settings |= {"BUILD": "out", "CACHE": copy_downloads(tmp_path / "cache"), "TMPDIR": scratch}
        for name, value in {**settings, "MAKEFLAGS": "", "MAKELEVEL": 0}.items():
            elsewhere.setenv(name, str(value))
        pip_install(tmp_path / "venv", "--no-clean", f"git+{sources.as_uri()}")
        (second,) = scratch.glob("pip-req-build-*/out")
        output("make", "deb", cwd=second.parent)

    pairs = {package("whl"): next(scratch.glob("pip-ephem-wheel-cache-*/**/*.whl"))}
    for pattern in PRODUCTS:
        found = {BUILD / path.relative_to(second): path for path in second.glob(pattern)}
        assert found, pattern
        pairs |= found
    assert [ours for ours, theirs in pairs.items() if not filecmp.cmp(ours, theirs, False)] == []

    for folder in (sources, scratch, tmp_path / "cache"):
        shutil.rmtree(folder)
    monkeypatch.chdir(tmp_path)
    boot_new_system(Path("venv"))
