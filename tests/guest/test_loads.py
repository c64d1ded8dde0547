"""Each load is killed on glibc, and lives under a share of its container."""

import sys

import pytest
from conftest import HERE, PLAIN

# With the requests that each makes. Any one fits in the container, and all together do not.
LOADS = {
    "threads": ("crowd=100", 6),
    "forked": ("serve=1 fork=4 serve=120 serve=120", 9),
    "spawned": ("spawn=3 meet=0 serve=140 serve=140", 6),
    "uploads": ("uploads=80", 6),
}
IN_EVERY_RUN = {("v2", "docker", "threads"), ("v2", "own", "spawned")}
CASES = [
    pytest.param(*case, marks=() if case in IN_EVERY_RUN else pytest.mark.thorough)
    for cgroups in ("v2", "v1")
    for layout in ("own", "parent", "docker")
    for case in ((cgroups, layout, load) for load in LOADS)
]


@pytest.mark.parametrize(("cgroups", "layout", "load"), CASES)
def test_a_load_that_is_killed_plain_is_served_whole(guest, layout, load):
    steps, requests = LOADS[load]
    size = 520 if load == "spawned" else 320
    assert guest.load(size, steps, layout=layout, variables=PLAIN).oom_kill > 0
    assert guest.load(size, steps, layout=layout).outcomes() == ["served"] * requests


@pytest.mark.thorough
@pytest.mark.parametrize("cgroups", ["v2", "v1"])
def test_a_data_loader_whose_consumers_are_killed_plain_is_served_whole(guest):
    command = (700, sys.executable, HERE / "data_loader.py")
    assert guest.contain(*command, variables=PLAIN).oom_kill > 0
    assert guest.contain(*command).outcomes() == ["served"] * 12
