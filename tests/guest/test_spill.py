"""A job that is killed plain finishes in a quarter of its need. With -s, it prints the costs."""

import pytest
from conftest import PLAIN

# Each page fault on a file is slow under emulation, so these take minutes.
pytestmark = [pytest.mark.thorough, pytest.mark.parametrize("cgroups", ["v2", "v1"])]

CONTAINER, LAYER = 180, 240  # Three layers are live together.
SPILL = {"MEMPLAN_SPILL": "2G"}
SWAP = "$TMPDIR/swap"


def layers(guest, name, variables, step="layers", container=CONTAINER):
    def traffic():
        sectors = guest.shell("cat /sys/block/vda/stat")[0].split()
        return int(sectors[6]) >> 11, int(sectors[2]) >> 11

    before = traffic()
    verdict = guest.load(container, f"{step}={LAYER}", variables=variables)
    written, read = (now - then for now, then in zip(traffic(), before, strict=True))
    print(f"{name}: {verdict}, {written} MiB written, {read} MiB read")
    return verdict


def digest_of(verdict):
    assert (verdict.status, verdict.oom_kill) == (0, 0), verdict
    return verdict.lines[-2]


def test_a_job_that_is_killed_plain_finishes_with_the_same_bits(guest):
    """Mapped files and swap are its peers, and may be killed. The swap is the guest's own."""
    assert layers(guest, "plain", PLAIN).oom_kill > 0
    expected = digest_of(layers(guest, "no limit", PLAIN, container=2000))
    assert digest_of(layers(guest, "spill", SPILL)) == expected

    mapped = layers(guest, "mapped files", PLAIN, "mapped_layers")
    guest.shell(f"fallocate -l 1G {SWAP}; /run/busybox mkswap {SWAP}; /run/busybox swapon {SWAP}")
    swapped = layers(guest, "swap", PLAIN)
    guest.shell(f"/run/busybox swapoff {SWAP}; rm {SWAP}")
    for peer in mapped, swapped:
        assert peer.oom_kill > 0 or digest_of(peer) == expected
