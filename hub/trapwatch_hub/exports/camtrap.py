"""A Camtrap DP 1.0.2 package (https://camtrap-dp.tdwg.org), as a zip."""

import json
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from tempfile import TemporaryFile
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile
from zoneinfo import ZoneInfo

from pydantic import Field
from sqlalchemy import Connection, select

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.bundle import UNKNOWN
from trapwatch_core.protocol.messages import PERSON
from trapwatch_core.tables import csv_text, defuse
from trapwatch_hub import schema, traps
from trapwatch_hub.database import AnyRow, utc_now
from trapwatch_hub.exports.selection import Selection
from trapwatch_hub.tallies import DAY, DEBRIS, midnight

_STANDARD = "https://raw.githubusercontent.com/tdwg/camtrap-dp/1.0.2"
# The standard wants every column, in this order.
_COLUMNS = {
    "deployments": """deploymentID locationID locationName latitude longitude coordinateUncertainty
        deploymentStart deploymentEnd setupBy cameraID cameraModel cameraDelay cameraHeight cameraDepth
        cameraTilt cameraHeading detectionDistance timestampIssues baitUse featureType habitat
        deploymentGroups deploymentTags deploymentComments""",
    "media": """mediaID deploymentID captureMethod timestamp filePath filePublic fileName fileMediatype
        exifData favorite mediaComments""",
    "observations": """observationID deploymentID mediaID eventID eventStart eventEnd observationLevel
        observationType cameraSetupType scientificName count lifeStage sex behavior individualID
        individualPositionRadius individualPositionAngle individualSpeed bboxX bboxY bboxWidth bboxHeight
        classificationMethod classifiedBy classificationTimestamp classificationProbability observationTags
        observationComments""",
}


class Package(Selection):
    title: str = Field(default="Insect traps", description="Of the project")
    contact: str = Field(default="trapwatch hub", description="A person or organisation")
    latitude: float | None = Field(default=None, ge=-90, le=90, description="For traps that report none")
    longitude: float | None = Field(default=None, ge=-180, le=180)
    crops: bool = Field(default=False, description="Include each catch's picture")


@dataclass
class _Deployment:
    """A stretch of watching. A day or more unobserved ends one, so that it cannot be read as zero."""

    start: datetime
    end: datetime
    seconds: float
    id: str = ""


def write_camtrap(db: Connection, package: Package, file: IO[bytes]) -> None:
    with ZipFile(file, "w", ZIP_DEFLATED) as archive, ExitStack() as stack:
        tables = {name: stack.enter_context(TemporaryFile()) for name in _COLUMNS}
        writer = _Writer(db, package, archive, tables)
        for trap in package.traps(db):
            writer.add(trap)
        archive.writestr("datapackage.json", json.dumps(writer.descriptor(), indent=2, ensure_ascii=False))
        for name, table in tables.items():
            table.seek(0)
            with archive.open(f"{name}.csv", "w", force_zip64=True) as member:
                shutil.copyfileobj(table, member)


class _Writer:
    def __init__(self, db: Connection, package: Package, archive: ZipFile, tables: Mapping[str, IO[bytes]]):
        self._db, self._package, self._archive, self._tables = db, package, archive, tables
        self._places: set[tuple[float, float]] = set()
        self._days: set[str] = set()
        self._taxa: set[str] = set()
        for name, table in tables.items():
            table.write(csv_text([_COLUMNS[name].split()]).encode())

    def add(self, trap: AnyRow) -> None:
        zone, catch = ZoneInfo(trap.timezone), schema.catches.c
        chosen = self._package.catches_of(trap), catch.role != DEBRIS
        query = select(schema.catches, schema.reviews.c.time.label("reviewed")).outerjoin(schema.reviews)
        if self._package.crops:
            query = query.add_columns(schema.crops.c.jpeg).outerjoin(
                schema.crops, schema.crops.c.catch == catch.number
            )
        catches = self._db.execute(query.where(*chosen).order_by(catch.time, catch.number)).all()
        deployments = _merge([*self._spans(trap, zone), *((one.time, one.time) for one in catches)])
        for deployment in deployments:
            self._add_deployment(trap, deployment, zone)
        observations, media, at = [], [], 0
        for one in catches:
            while one.time > deployments[at].end:
                at += 1
            shared = {"deploymentID": deployments[at].id}
            if self._package.crops and one.jpeg:
                shared["mediaID"] = one.number
                media.append(shared | self._add_picture(one, zone))
            observations.append(shared | self._observation(one, zone))
        self._write("observations", observations)
        self._write("media", media)

    def descriptor(self) -> dict[str, object]:
        if not self._places:
            raise TrapwatchError("Nothing was observed in this selection.")
        return {
            "profile": f"{_STANDARD}/camtrap-dp-profile.json",
            "created": utc_now().isoformat(timespec="seconds"),
            "title": self._package.title,
            "contributors": [{"title": self._package.contact, "role": "contact"}],
            "sources": [{"title": "trapwatch"}],
            "project": {
                "title": self._package.title,
                "samplingDesign": "targeted",
                "captureMethod": ["timeLapse"],
                "individualAnimals": False,
                "observationLevel": ["event"],
            },
            "spatial": {"type": "MultiPoint", "coordinates": sorted(self._places)},
            "temporal": {"start": min(self._days), "end": max(self._days)},
            "taxonomic": [{"scientificName": defuse(name)} for name in sorted(self._taxa)],
            "resources": [
                {"name": name, "path": f"{name}.csv", "profile": "tabular-data-resource", "format": "csv"}
                | {"encoding": "utf-8", "schema": f"{_STANDARD}/{name}-table-schema.json"}
                for name in _COLUMNS
            ],
        }

    def _spans(self, trap: AnyRow, zone: ZoneInfo) -> list[tuple[datetime, datetime]]:
        first, last = midnight(self._package.first, zone), midnight(self._package.last + DAY, zone)
        span = schema.observations.c
        seen = span.trap == trap.name, span.blind.is_(None), span.start < last, span.end >= first
        rows = self._db.execute(select(span.start, span.end).where(*seen))
        return [(max(start, first), min(end, last)) for start, end in rows]

    def _add_deployment(self, trap: AnyRow, deployment: _Deployment, zone: ZoneInfo) -> None:
        for source in (traps.state_of(trap), self._package):
            if source and source.latitude is not None and source.longitude is not None:
                latitude, longitude = source.latitude, source.longitude
                break
        else:
            raise TrapwatchError(
                f"Camtrap DP needs a position, and the trap '{trap.name}' reports none. "
                "Give the site's latitude and longitude with the export, or in the trap's settings."
            )
        start, end = _local(deployment.start, zone), _local(deployment.end, zone)
        deployment.id = f"{deployment.start:%Y%m%d}-{trap.name}"
        self._places.add((longitude, latitude))
        self._days |= {start[:10], end[:10]}
        row = {"deploymentID": deployment.id, "locationID": trap.name, "locationName": trap.name}
        row |= {"latitude": latitude, "longitude": longitude, "deploymentStart": start, "deploymentEnd": end}
        row |= {"cameraID": trap.name, "deploymentTags": f"hoursObserved:{deployment.seconds / 3600:.1f}"}
        self._write("deployments", [row])

    def _observation(self, catch: AnyRow, zone: ZoneInfo) -> dict[str, object]:
        name = None if catch.label == UNKNOWN else catch.label
        if name:
            self._taxa.add(name)
        arrived = _local(catch.arrived_after, zone) if catch.arrived_after else "unknown"
        time = _local(catch.time, zone)
        row = {"observationID": catch.number, "eventID": catch.number, "eventStart": time, "eventEnd": time}
        row |= {"observationLevel": "event", "observationType": "animal", "scientificName": name, "count": 1}
        row["observationTags"] = f"role:{catch.role} | liner:{catch.liner} | arrivedAfter:{arrived}"
        if catch.reviewed:
            said = f"The model {catch.model} said {catch.model_label}"
            row["observationComments"] = "The model missed it" if catch.model == PERSON else said
            return row | {
                "classificationMethod": "human",
                "classificationTimestamp": _local(catch.reviewed, zone),
            }
        if (
            catch.version and catch.label != catch.model_label
        ):  # revised by the trap, which does not say by whom
            return row
        sure = min(max(catch.confidence, 0), 1)
        return row | {
            "classificationMethod": "machine",
            "classifiedBy": catch.model,
            "classificationProbability": sure,
        }

    def _add_picture(self, catch: AnyRow, zone: ZoneInfo) -> dict[str, object]:
        path = f"media/{catch.number}.jpg"
        self._archive.writestr(path, catch.jpeg, ZIP_STORED)
        row = {"mediaID": catch.number, "captureMethod": "timeLapse", "timestamp": _local(catch.time, zone)}
        return row | {"filePath": path, "filePublic": "false", "fileMediatype": "image/jpeg"}

    def _write(self, table: str, rows: Sequence[Mapping[str, object]]) -> None:
        columns = _COLUMNS[table].split()
        self._tables[table].write(csv_text(map(row.get, columns) for row in rows).encode())


def _merge(spans: Iterable[tuple[datetime, datetime]]) -> list[_Deployment]:
    merged: list[_Deployment] = []
    for start, end in sorted(spans):
        if not merged or start - merged[-1].end >= DAY:
            merged.append(_Deployment(start, start, 0))
        if end > (last := merged[-1]).end:
            last.seconds += (end - max(start, last.end)).total_seconds()
            last.end = end
    return merged


def _local(time: datetime, zone: ZoneInfo) -> str:
    return time.astimezone(zone).isoformat(timespec="seconds")
