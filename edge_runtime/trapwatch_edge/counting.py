"""Runs the model on a frame, gives the result to the tracker, and writes what that decides to the ledger."""

import base64
import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np

from trapwatch_core.arrays import Boxes
from trapwatch_core.model.labels import LabelEdits
from trapwatch_core.protocol.card_photo import CardFacts
from trapwatch_core.protocol.messages import Addition, LabelledBox
from trapwatch_core.protocol.windows import parse_window
from trapwatch_core.vision.boxes import Found, areas, centres
from trapwatch_core.vision.detail import with_margin
from trapwatch_core.vision.photos import Photo
from trapwatch_edge.capture.region import Region
from trapwatch_edge.inference.naming import Naming
from trapwatch_edge.inference.recogniser import Recogniser
from trapwatch_edge.storage import Ledger
from trapwatch_edge.tracking import tracker, whole_frame
from trapwatch_edge.tracking.adding import take_over
from trapwatch_edge.tracking.appearance import Picture
from trapwatch_edge.tracking.parameters import Parameters
from trapwatch_edge.tracking.state import (
    Blind,
    Caught,
    Detections,
    Event,
    Label,
    LinerPutIn,
    LinersMerged,
    Revised,
    Sighting,
    State,
)
from trapwatch_edge.trap_settings import TrapSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Model:
    """A recogniser as this trap has set it."""

    recogniser: Recogniser
    roles: Mapping[str, str]  # by the model's own labels
    min_score: float
    edits: LabelEdits

    def label_of(self, naming: Naming) -> Label:
        label, role = self.edits.apply(naming.label, self.roles[naming.label])
        return Label(
            label=label,
            role=role,
            confidence=round(float(naming.confidence), 3),
            model=self.recogniser.model_id,
        )


@dataclass(frozen=True)
class _Classifier:
    """The model on one frame, as the tracker asks for it."""

    trap_model: Model
    photo: Photo
    region: Region
    time: datetime
    frame_id: str

    @property
    def model(self) -> str:
        return self.trap_model.recogniser.model_id

    def class_scores(self, boxes: Boxes) -> list[list[float]]:
        return self.trap_model.recogniser.class_scores(self.photo, boxes)

    def decide(self, scores: list[float], insect_score: float) -> Label:
        model = self.trap_model
        return model.label_of(model.recogniser.decide(scores, insect_score * model.min_score))

    def sighting(self, box: Boxes, arrived_after: datetime | None) -> Sighting:
        x0, y0, x1, y1 = (round(edge) for edge in box.tolist())
        # Made from the photo, so a trap that has lost its ledger and replays its photos sends no catch twice.
        name = hashlib.sha256(f"{self.frame_id} {self.time.timestamp()} {x0} {y0} {x1} {y1}".encode())
        jpeg, crop_box = with_margin(self.photo, box, self.region.edges)
        crop = base64.b64encode(jpeg).decode()
        return Sighting(
            id=name.hexdigest()[:24],
            time=self.time,
            arrived_after=arrived_after,
            box=(x0, y0, x1, y1),
            crop=crop,
            crop_box=crop_box,
        )


def parameters_for(settings: TrapSettings) -> Parameters:
    if settings.mode != "visits":
        return Parameters()
    gap = parse_window(settings.visit_gap).total_seconds()
    return Parameters(
        look_seconds=1e-3, trial_looks=2, settled_seconds=0, long_gap_seconds=gap, visit_gap_seconds=gap
    )


class Counting:
    """Works inside the caller's transaction. If that fails, make a new one: the ledger has it all."""

    def __init__(self, settings: TrapSettings, ledger: Ledger) -> None:
        self._settings = settings
        self._ledger = ledger
        self._state = ledger.liners.load()
        self._close_up: list[LabelledBox] = []
        self._is_concluded = False
        self.is_unsure = False  # of the last frame
        self.parameters = parameters_for(settings)

    def see(
        self,
        model: Model,
        photo: Photo,
        region: Region,
        digest: str,
        time: datetime,
        previous: datetime | None,
    ) -> str | None:
        """Returns why the frame tells nothing, if so."""
        classifier = _Classifier(model, photo, region, time, f"{self._ledger.outbox.trap} {digest}")
        mode, parameters = self._settings.mode, self.parameters
        if mode == "cards" or (mode == "whole-frame" and not self._state.liners):
            state, events = tracker.put_in(self._state, time, "changed", parameters)
            self._record(replace(state, liners=state.liners[:1]), events, time)
        if mode == "whole-frame":
            self._see_close_up(classifier, previous)
            return None
        found = model.recogniser.find(photo, parameters.least_score * model.min_score)
        low, high = region.edges[:2], region.edges[2:]
        found = found[((centres(found.boxes) >= low) & (centres(found.boxes) < high)).all(axis=1)]
        self.is_unsure = model.recogniser.is_unsure(found)
        found = Found(found.boxes.clip(low * 2, high * 2).astype(np.float32), found.scores / model.min_score)
        picture = Picture(region.pixels, region.shrink, complex(*low), region.frame_size)
        detections = Detections(time, None if mode == "cards" else previous, found, picture, classifier)
        state, events = tracker.step(self._state, detections, parameters)
        self._record(state, events, time)
        self._is_concluded = False
        if mode == "cards":
            self.conclude(time)
        return next((event.reason for event in events if isinstance(event, Blind)), None)

    def conclude(self, time: datetime) -> bool:
        """Count without waiting for another frame. Returns whether that changed anything."""
        if self._is_concluded:
            return False
        state, events = tracker.conclude(self._state, self.parameters)
        self._record(state, events, time)
        self._is_concluded = True
        return bool(events)

    def waiting(self) -> Counter[str]:
        """By label, what `conclude` would add."""
        _, events = tracker.conclude(self._state, self.parameters)
        return Counter(event.label.label for event in events if isinstance(event, Caught))

    def change_liner(self, time: datetime) -> None:
        if self._settings.mode == "cards":  # the next photo does that anyway
            return
        if is_sheet := self._settings.mode == "visits":
            self.conclude(time)
        # Those that sit on a sheet are still on the same visit.
        kept = self._state.in_view if is_sheet else self._state.candidate
        self._record(*tracker.put_in(self._state, time, "commanded", self.parameters, kept), time)

    def rename(self, model: Model, load: Callable[[], Photo], time: datetime) -> None:
        """With a new model, on the last frame. What that does not show is renamed by the next."""
        liner = self._state.in_view
        if liner and liner.number and liner.last_seen == time:
            region = Region.of(photo := load(), self._settings.region)
            classifier = _Classifier(model, photo, region, time, self._ledger.outbox.trap)
            self._record(*tracker.rename(self._state, classifier, self.parameters), time)

    def add(self, added: Addition, catch: str, label: Label, now: datetime) -> str | None:
        """Returns the trap's own catch of the same insect, if it has one by now."""
        sighting = Sighting(id=catch, time=added.time, arrived_after=None, box=added.box, crop="")
        state, twin = take_over(self._state, added, catch, label, self.parameters)
        self._record(state, [Caught(sighting, label, added.liner)], now)
        return twin

    def card(self, time: datetime) -> CardFacts | None:
        """What is known of the frame of that time, if it is the last, and shows a liner."""
        liner = self._state.in_view
        if not (liner and liner.number and liner.last_seen == time):
            return None
        boxes = {
            name.catch or name.sighting.id: box
            for name, box in zip(
                liner.tracks["name"], liner.tracks["box"].round().astype(int).tolist(), strict=True
            )
            if name and (name.catch or name.sighting)
        }
        width, height = map(round, liner.size)
        facts = {"liner": liner.number, "time": time, "width": width, "height": height, "pose": liner.pose}
        return CardFacts.model_validate({"epoch": self._ledger.outbox.epoch, "boxes": boxes, **facts})

    def covered(self) -> float:
        """The square pixels of a sticky liner that catches take up."""
        if self._settings.mode != "sticky" or not self._state.liners:
            return 0
        tracks = self._state.liners[0].tracks
        return float(areas(tracks["box"][tracks["counted"]]).sum())

    def boxes(self, roles: Mapping[str, str]) -> list[LabelledBox]:
        """The insects in the last frame."""
        liner, boxes = self._state.in_view, list(self._close_up)
        for track in liner.tracks if liner else ():
            name = track["name"]
            if (
                name
                and not track["missed_seconds"]
                and (track["counted"] or min(track["score"], track["mean"]) >= 1)
            ):
                label = self._ledger.catches.label_of(name.catch) if name.catch else name.label.label
                if label and roles.get(label) != "debris":
                    box = track["box"].round().astype(int).tolist()
                    boxes.append(
                        LabelledBox(box=box, label=label, role=roles.get(label, "other"), catch=name.catch)
                    )
        return boxes

    def _see_close_up(self, classifier: _Classifier, previous: datetime | None) -> None:
        model, region = classifier.trap_model, classifier.region
        scene, label = whole_frame.step(
            self._ledger.note(whole_frame.Scene),
            region.pixels,
            classifier.time,
            parse_window(self._settings.visit_gap),
            lambda: model.label_of(model.recogniser.classify(Photo.from_array(region.pixels))),
        )
        self._ledger.keep(scene)
        role = model.roles.get(scene.label or "", "other")
        self._close_up = [LabelledBox(box=region.edges, label=scene.label, role=role)] if scene.label else []
        if label:
            sighting = classifier.sighting(np.array(region.edges), previous)
            self._record(
                self._state, [Caught(sighting, label, self._state.liners[0].number)], classifier.time
            )

    def _record(self, state: State, events: list[Event], time: datetime) -> None:
        catches, liners = self._ledger.catches, self._ledger.liners
        for event in events:
            if isinstance(event, Caught):
                catches.add(event)
            elif isinstance(event, Revised):
                catches.revise(event, time)
            elif isinstance(event, LinersMerged):
                catches.move(event.mistaken, event.real)
            elif isinstance(event, LinerPutIn):
                liners.put_in(event)
                if self._settings.mode == "sticky" and event.reason in ("changed", "returned"):
                    log.info(
                        "liner %d %s", event.number, "is back" if event.reason == "returned" else "was put in"
                    )
        if events:
            catches.prune_pictures(int(self._settings.picture_quota_mb * 1e6))
        liners.save(state, self._state)
        self._state = state
