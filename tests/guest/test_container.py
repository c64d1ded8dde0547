"""What counts against a container is what the kernel would kill it for, and no more."""

import pytest
from conftest import PLAIN

on_both = pytest.mark.parametrize("cgroups", ["v2", pytest.param("v1", marks=pytest.mark.thorough)])
on_version_1 = pytest.mark.parametrize("cgroups", ["v1"])


@on_both
def test_a_mapped_file_that_is_larger_than_the_container_refuses_nothing(guest):
    assert guest.load(350, "map=400 serve=2 serve=180").outcomes() == ["served"] * 2


@on_both
def test_libtorchs_own_code_takes_no_room_after_a_cold_start(guest):
    guest.shell("sync; echo 3 >/proc/sys/vm/drop_caches")
    # 80% is 410, and the process holds about 147.
    verdict = guest.load(512, "hold=85 serve=240 serve=290")
    assert verdict.outcomes() == ["served", "too_large"]


@on_both
def test_a_limit_that_changes_is_followed_within_a_second(guest):
    verdict = guest.load(256, "serve=250 limit=512 serve=250 serve=1 limit=256 serve=250 crowd=80")
    assert verdict.outcomes() == ["too_large", "served", "served", "too_large", *["served"] * 6]


@on_both
def test_shared_memory_counts_once_beside_a_page_cache(guest):
    verdict = guest.load(600, "cache=150 share=300 serve=100 serve=160")
    assert verdict.outcomes() == ["served", "too_large"]


@on_both
def test_the_container_is_no_longer_charged_for_huge_pages_that_were_trimmed_in_part(guest):
    (line,) = guest.load(512, "trim=100", variables={}).lines
    assert int(line.removeprefix("freed ")) >= 85


@on_version_1
def test_dirty_pages_neither_kill_nor_refuse(guest):
    assert guest.load(400, "serve=1 dirty=200 serve=240").outcomes() == ["served"] * 2


@on_version_1
def test_the_kernels_cache_of_failed_look_ups_takes_no_room(guest):
    steps = "look_up=200000 serve=240"
    assert guest.load(400, steps).outcomes() == ["served"]
    assert guest.load(400, steps, variables=PLAIN).outcomes() == ["served"]
