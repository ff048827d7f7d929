import csv
import io
import json
import re
from datetime import datetime, timezone
from zipfile import ZipFile

import pytest
from jsonschema import Draft4Validator
from referencing import Registry
from referencing.jsonschema import DRAFT4

from hub.feeding import CROP, DAY, HOUR, JPEG, delivery_of, feed, lived
from trapwatch_edge.tools.demo.simulated_trap import SimulatedTrap

MONDAY = datetime(2026, 6, 1, tzinfo=timezone.utc)
FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "a;=1", 'a;"=1']


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def season(name="Kas één"):
    """Half a week seen, a week dark, and a whole week with nothing caught."""
    trap = SimulatedTrap(name)
    trap.change_liner(MONDAY)
    trap.catch(MONDAY, crop=CROP)
    trap.watch(MONDAY, MONDAY + DAY)
    for label in ("whitefly", "whitefly", "unknown"):
        trap.catch(MONDAY + 2 * DAY, label, crop=CROP)
    trap.watch(MONDAY + DAY, MONDAY + 84 * HOUR)
    trap.watch(MONDAY + 84 * HOUR, MONDAY + 14 * DAY, "dark")
    trap.watch(MONDAY + 14 * DAY, MONDAY + 21 * DAY)
    return trap


def test_weekly_counts_tell_blind_from_zero(either_hub):
    hub = either_hub
    hub.hear(season(), lived("another", [1]))
    hub.review(hub.get("/api/traps/Kas%20%C3%A9%C3%A9n/catches")[1:2], "debris")
    answer = hub.get("/exports/weekly.csv?trap=&first=2026-06-01&last=2026-06-21")
    assert answer.body.startswith(b"\xef\xbb\xbf")
    columns = "trap", "week", "count", "of_unknown_age", "hours_observed", "model"
    assert [
        [row[name] for name in columns] for row in rows_of(answer.text) if row["label"] == "whitefly"
    ] == [
        ["Kas één", "2026-W23", "2", "1", "84.0", "simulated"],
        ["Kas één", "2026-W24", "", "", "0", ""],
        ["Kas één", "2026-W25", "0", "0", "168.0", "simulated"],
    ]
    assert "debris" not in answer.text
    rows = rows_of(hub.get("/exports/weekly.csv?first=2026-06-03&last=2026-06-16").text)
    assert [(x["count"], x["first_day"], x["last_day"]) for x in rows if x["label"] == "whitefly"] == [
        ("1", "2026-06-03", "2026-06-07"),
        ("", "2026-06-08", "2026-06-14"),
        ("0", "2026-06-15", "2026-06-16"),
    ]
    assert "before the first" in hub.ask("/exports/weekly.csv?first=2026-06-16&last=2026-06-03").text


@pytest.mark.parametrize(("last", "counts"), [("2026-06-14", [""]), ("2026-06-15", ["", "0"])])
def test_a_selection_that_starts_in_a_blind_week_keeps_that_week(hub, last, counts):
    hub.hear(season())
    rows = rows_of(hub.get(f"/exports/weekly.csv?first=2026-06-08&last={last}").text)
    assert [row["count"] for row in rows if row["label"] == "whitefly"] == counts


def test_no_cell_of_any_export_starts_a_formula(hub):
    trap = SimulatedTrap("=cmd|' calc'!A0")
    for text in FORMULAS:
        trap.catch(MONDAY, text, model=text, crop=CROP)
    hub.hear(trap)
    catches = hub.get("/api/traps/%3Dcmd%7C'%20calc'!A0/catches")
    hub.post(
        "/api/reviews", {"verdicts": [{"catch": one["number"], "label": one["label"]} for one in catches]}
    )
    texts = [hub.get("/exports/weekly.csv").text]
    for name in ("camtrap-dp", "reviewed-crops"):
        archive = ZipFile(io.BytesIO(hub.get(f"/exports/{name}.zip").body))
        texts += [archive.read(file).decode() for file in archive.namelist() if file.endswith(".csv")]
    for separator in ",;":
        cells = [
            cell
            for text in texts
            for row in csv.reader(io.StringIO(text), delimiter=separator)
            for cell in row
        ]
        assert any("SUM" in cell for cell in cells)
        assert [cell for cell in cells if cell.startswith(tuple("=+-@\t\r"))] == []


def check_table(rows, table, tables):
    """The parts of Table Schema that Camtrap DP uses."""
    kinds = {"integer": int, "number": float, "boolean": ["false", "true"].index}
    for field in table["fields"]:
        rules = field.get("constraints", {})
        values = [row[field["name"]] for row in rows if row[field["name"]] not in table["missingValues"]]
        assert not rules.get("required") or len(values) == len(rows), field["name"]
        assert not rules.get("unique") or len(set(values)) == len(values), field["name"]
        for value in values:
            if field["type"] == "datetime":
                datetime.strptime(value, field["format"])
            typed = kinds.get(field["type"], str)(value)
            assert rules.get("minimum", typed) <= typed <= rules.get("maximum", typed), field["name"]
            assert value in rules.get("enum", [value]) and re.match(rules.get("pattern", ""), value)
    for key in table.get("foreignKeys", []):
        known = {row[key["reference"]["fields"]] for row in tables[key["reference"]["resource"]]}
        assert {row[key["fields"]] for row in rows} <= known | {""}


def test_camtrap_dp_validates_and_holds_every_counted_catch(either_hub, data):
    hub, standard = either_hub, data / "camtrap-dp-1.0.2"
    hub.hear(season("a"), lived("b", [2], zone="Asia/Kolkata"))
    first, second, *others = hub.get("/api/traps/a/catches")
    hub.review([first], "debris")
    hub.review([second], "Macrolophus")
    hub.post(f"/api/reviews/{hub.review(others, 'debris')}/undo")
    archive = ZipFile(io.BytesIO(hub.get("/exports/camtrap-dp.zip?crops=true&title=Trial").body))

    package = json.loads(archive.read("datapackage.json"))
    elsewhere = Registry(retrieve=lambda uri: DRAFT4.create_resource({}))  # Data Package and GeoJSON
    profile = json.loads((standard / "camtrap-dp-profile.json").read_text())
    Draft4Validator(profile, registry=elsewhere).validate(package)
    tables = {one["name"]: rows_of(archive.read(one["path"]).decode()) for one in package["resources"]}
    for name, rows in tables.items():
        table = json.loads((standard / f"{name}-table-schema.json").read_text())
        assert list(rows[0]) == [field["name"] for field in table["fields"]]
        check_table(rows, table, tables)

    named = [(row["scientificName"], row["classificationMethod"]) for row in tables["observations"]]
    by_model = ("whitefly", "machine")
    assert named == [("Macrolophus", "human"), by_model, ("", "machine"), by_model, by_model]
    assert package["taxonomic"] == [{"scientificName": "Macrolophus"}, {"scientificName": "whitefly"}]
    assert [archive.read(row["filePath"]) for row in tables["media"]] == [JPEG] * 5
    assert [row["mediaID"] for row in tables["observations"]] == [row["mediaID"] for row in tables["media"]]
    watched = [(row["deploymentStart"][:13], row["deploymentEnd"][:13]) for row in tables["deployments"][:2]]
    assert watched == [("2026-06-01T00", "2026-06-04T12"), ("2026-06-15T00", "2026-06-22T00")]


def test_camtrap_dp_makes_up_no_position(hub):
    trap = season("a")
    feed(hub.database, *trap.events, delivery_of(trap.state(), latitude=None, longitude=None))
    refusal = hub.ask("/exports/camtrap-dp.zip")
    assert refusal.status == 422 and "'a' reports none" in refusal.text
    archive = ZipFile(io.BytesIO(hub.get("/exports/camtrap-dp.zip?latitude=0&longitude=-3.5").body))
    place = rows_of(archive.read("deployments.csv").decode())[0]
    assert (place["latitude"], place["longitude"]) == ("0.0", "-3.5")


@pytest.mark.parametrize("query", ["first=yesterday", "last=9999-12-31", "trap=nobody", "trap=%00"])
def test_a_bad_selection_is_explained(hub, query):
    for name in ("weekly.csv", "camtrap-dp.zip", "reviewed-crops.zip"):
        answer = hub.ask(f"/exports/{name}?{query}")
        assert answer.status in (404, 422) and query.partition("=")[0] in answer.text


def test_training_reads_the_reviewed_crops_whatever_their_labels(either_hub, tmp_path):
    from trapwatch_core.data.classes import read_classes
    from trapwatch_core.data.examples import read_examples

    hub, trap = either_hub, lived("a", [8])
    assert "No reviewed crops" in hub.ask("/exports/reviewed-crops.zip").text
    trap.change_liner(MONDAY)
    trap.catch(trap.events[-2].time, crop=CROP)
    hub.hear(trap)
    *catches, _unreviewed, on_new_liner = hub.get("/api/traps/a/catches")
    roles = {
        "whitefly": "pest",
        "debris": "debris",
        "../../up": "pest",
        "test": "other",
        '=a, "b"': "beneficial",
    }
    roles |= {"コナジラミ": "pest", "unknown": "other"}
    for catch, (label, role) in zip(catches, roles.items(), strict=True):
        hub.review([catch], label, role)
    hub.review([on_new_liner], "whitefly")

    archive = ZipFile(io.BytesIO(hub.get("/exports/reviewed-crops.zip").body))
    assert not any(".." in name or name.count("/") > 1 for name in archive.namelist())
    archive.extractall(folder := tmp_path / "crops")
    examples = read_examples([folder])
    del roles["unknown"]
    assert sorted(example.label for example in examples) == sorted([*roles, "whitefly"])
    assert {example.split for example in examples} == {None}
    assert len({example.group for example in examples}) == 2
    assert {one.label: one.role for one in read_classes(list(roles), [folder], None)} == roles
    assert len(list((folder / "whitefly").iterdir())) == 2
