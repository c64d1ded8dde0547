"""What explain() returns."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

from memplan._library import native


@dataclass(frozen=True)
class MemoryAccount:
    """The process's resident memory. The five after the kernel's figure add up to it."""

    resident_bytes: int
    before_first_run_bytes: int
    arena_bytes: int
    held_output_bytes: int
    free_pool_bytes: int
    outside_c10_bytes: int
    kernel_code_bytes: int


@dataclass(frozen=True)
class Finding:
    """One reason why memplan helps less than it could."""

    kind: str
    bytes: int
    cause: str
    advice: str
    options: dict[str, str]  # The advice, where it is to set options.


@dataclass(frozen=True)
class RequestSummary:
    """One request under a limit, as RequestSummary in C++."""

    number: int
    name: str
    sizes: list[int]
    size: int
    estimate_bytes: int
    peak_bytes: int
    wait_seconds: float
    seconds: float
    state: str


@dataclass(frozen=True, repr=False)
class Explanation:
    """It prints as a short text, and is a sequence of its findings, the largest first."""

    name: str
    account: MemoryAccount
    findings: list[Finding]
    kernel_cache: int  # The smallest that costs no time. Zero if oneDNN is not used.
    limit_bytes: int  # Zero without a memory_limit.
    counted_bytes: int  # What counts against it. Under a share, of all workers.
    service_workers: int  # The processes that share it. Zero unless it is a share.
    room_bytes: int  # The most that one request could have.
    spilled_bytes: int
    requests: list[RequestSummary]  # The process's latest and largest, the oldest first.
    _text: str = field(compare=False)

    def __repr__(self) -> str:
        return self._text.rstrip("\n")

    def __len__(self) -> int:
        return len(self.findings)

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    def __getitem__(self, index: int) -> Finding:
        return self.findings[index]

    def to_json(self) -> str:
        return json.dumps({name: value for name, value in asdict(self).items() if name != "_text"})


def explanation_from(as_json: str, text: bytes) -> Explanation:
    fields = json.loads(as_json)
    fields["account"] = MemoryAccount(**fields["account"])
    fields["findings"] = [Finding(**finding) for finding in fields["findings"]]
    fields["requests"] = [RequestSummary(**request) for request in fields["requests"]]
    return Explanation(**fields, _text=text.decode(errors="replace"))


def explain() -> Explanation:
    """For the whole process, with the findings of all its models. It also works under exec."""
    return explanation_from(*native.explain())
