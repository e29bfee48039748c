"""The Replay Artifact: one run as a file, and the terms on which it may be replayed."""

import json
import os
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any, Self
from zlib import crc32

import msgspec
from msgspec import Meta, Struct

from sharness_protocol.core import limits

from ..engine import ENGINE_VERSION
from ..engine.outcomes import FailureSignature
from ..engine.run import DecisionStream, DeterministicSimulation
from ..engine.scenario import Inputs, Scenario
from ..engine.trace import Step

FORMAT = "sharness-sim replay artifact"
FORMAT_VERSION = 1

_Count = Annotated[int, Meta(ge=0)]


class ArtifactError(Exception):
    """An artifact cannot be read, written or used. The message says why."""


class ArtifactTooLarge(ArtifactError):
    """The artifact would pass its Scenario's `artifact_bytes`."""


class Decision(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    index: _Count
    key: str
    time: float
    consequences: str
    """A short hash of what the action led to, so that a divergence can be placed."""


class Bookmark(Struct, forbid_unknown_fields=True):
    """Where a Shrinker stopped, and so where the next one starts."""

    level: Annotated[int, Meta(ge=0, le=64)] = 0
    stage: _Count = 0
    size: _Count = 0
    start: _Count = 0
    edit: _Count = 0
    improved: bool = False
    finished: bool = False


class ReplayCompatibility(Struct, frozen=True, forbid_unknown_fields=True):
    """A Decision Stream means the same run only where all three of these are the same."""

    engine_version: int
    scenario: str
    scenario_version: int

    @classmethod
    def of(cls, scenario: Scenario) -> Self:
        return cls(ENGINE_VERSION, scenario.name, scenario.version)

    def require(self, scenario: Scenario) -> None:
        if self.scenario != scenario.name:
            raise ArtifactError(f"the artifact is of the scenario {self.scenario}, not {scenario.name}")
        for what, recorded, present in (
            ("the engine", self.engine_version, ENGINE_VERSION),
            (f"the scenario {scenario.name}", self.scenario_version, scenario.version),
        ):
            if recorded != present:
                raise ArtifactError(
                    f"the artifact is incompatible: it needs version {recorded} of {what}, and this is "
                    f"version {present}. Record it again, or follow it loosely with check_regression"
                )


class ReplayArtifact(Struct, frozen=True, forbid_unknown_fields=True):
    """One run as a file: its inputs and decisions, and what they led to."""

    compatibility: ReplayCompatibility
    inputs: Inputs
    failure_signature: FailureSignature | None
    trace_digest: str
    boot: str
    """Like a Decision's `consequences`, for what happened before the first."""
    shrinking: Bookmark | None
    decisions: list[Decision]

    @classmethod
    def of(cls, scenario: Scenario, run: DeterministicSimulation, shrinking: Bookmark | None = None) -> Self:
        if run.trace is None:
            raise ValueError("an artifact is made from a traced run")
        decisions = [
            Decision(index, step.key, float(step.time), _fingerprint(step))
            for index, step in zip(run.decisions.indices, run.trace.steps, strict=True)
        ]
        return cls(
            ReplayCompatibility.of(scenario),
            run.inputs,
            run.finding.signature if run.finding else None,
            run.trace.digest(),
            _fingerprint(run.trace.boot),
            shrinking,
            decisions,
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        try:
            with open(path, "rb") as file:
                too_large = os.fstat(file.fileno()).st_size > limits.SIM_ARTIFACT_BYTES
                data = b"" if too_large else file.read(limits.SIM_ARTIFACT_BYTES)
        except OSError as error:
            raise ArtifactError(f"cannot read {path}: {error.strerror}") from None
        if too_large:
            raise ArtifactError(f"{path} is over {limits.SIM_ARTIFACT_BYTES} bytes, the most for an artifact")
        try:
            fields = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise ArtifactError(f"{path} is damaged, or is no artifact: it is not JSON ({error})") from None
        if not isinstance(fields, dict) or fields.pop("format", None) != FORMAT:
            raise ArtifactError(f"{path} is not a Replay Artifact. The run command writes one")
        version, checksum = fields.pop("format_version", None), fields.pop("checksum", None)
        if type(version) is int and version > FORMAT_VERSION:
            raise ArtifactError(
                f"{path} has format version {version}, newer than version {FORMAT_VERSION}, "
                "which this program reads. Upgrade sharness"
            )
        if version != FORMAT_VERSION:
            raise ArtifactError(f"{path} is damaged: it has no known format_version")
        try:
            artifact = msgspec.convert(fields, cls)
        except msgspec.ValidationError as error:
            raise ArtifactError(f"{path} is damaged: {error}") from None
        if checksum != artifact.checksum():
            raise ArtifactError(f"{path} is damaged or was edited: its checksum does not match its content")
        return artifact

    def checksum(self) -> str:
        """Of the content, not the file: other line endings or indentation do no harm."""
        return sha256(json.dumps(self._fields(), sort_keys=True).encode()).hexdigest()

    def stream(self) -> DecisionStream:
        return DecisionStream([d.index for d in self.decisions], [d.key for d in self.decisions])

    def save(self, path: str | os.PathLike[str], max_bytes: int = limits.SIM_ARTIFACT_BYTES) -> None:
        """Write one decision a line, for people and for diffs. What `path` held survives a failure."""
        fields: dict[str, Any] = {"format": FORMAT, "format_version": FORMAT_VERSION}
        fields |= {"checksum": self.checksum(), **self._fields()}
        rows = ",\n".join(f"    {json.dumps(row)}" for row in fields.pop("decisions"))
        head = "".join(f'  "{name}": {json.dumps(value)},\n' for name, value in fields.items())
        data = f'{{\n{head}  "decisions": [\n{rows}\n  ]\n}}\n'.encode()
        if len(data) > max_bytes:
            raise ArtifactTooLarge(f"the artifact needs {len(data)} bytes, and its budget is {max_bytes}")
        target = Path(path)
        partial = target.parent / f".{target.name}.{os.getpid()}"
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                partial.write_bytes(data)
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
        except OSError as error:
            raise ArtifactError(f"cannot write {path}: {error.strerror}") from None

    def _fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.to_builtins(self)
        return fields


def _fingerprint(step: Step) -> str:
    return f"{crc32(msgspec.json.encode(step)):08x}"
