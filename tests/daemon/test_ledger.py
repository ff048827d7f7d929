import shutil
import sqlite3
from types import SimpleNamespace

import pytest

from daemon.stand_ins import START, caught, query, queued, scatter
from trapwatch_core.errors import TrapwatchError
from trapwatch_edge.storage import identity, open_ledger


def test_a_full_disk_keeps_nothing_of_a_frame_and_the_same_frame_counts_later(trap):
    card = scatter(60)
    with trap.switched_on() as live:
        for _ in range(2):
            live.look_at(trap.capture(card[:4]))
        database = live._ledger._database
        # Catches may fit in pages that are free, so the last one is made to need more.
        database.executescript(
            "CREATE TABLE ballast (bytes);"
            "CREATE TRIGGER heavy AFTER INSERT ON catches WHEN (SELECT count(*) FROM catches) = 60 "
            "BEGIN INSERT INTO ballast VALUES (zeroblob(1000000)); END"
        )
        for frame in (trap.capture(card), trap.capture(card)):
            before = query(trap.folder, "SELECT * FROM outbox")
            database.execute("PRAGMA max_page_count = 1")  # no more than it has now
            with pytest.raises(sqlite3.OperationalError, match="full"):
                live.look_at(frame)
            assert query(trap.folder, "SELECT * FROM outbox") == before
            database.execute("PRAGMA max_page_count = 100000")
            live.look_at(frame)
        assert live.state(0).totals == {"whitefly": 60}
    assert trap.total == 60


def test_a_frame_seen_before_is_skipped_even_in_mode_cards(trap):
    frame = trap.frame(scatter(3))
    trap.run(frames=[frame, frame], mode="cards")
    outcome = trap.run(frames=[frame], mode="cards")
    assert (trap.total, outcome.seen_before) == (3, 1)


def test_two_daemons_cannot_share_a_state(trap):
    with open_ledger(trap.folder, "t1"), pytest.raises(TrapwatchError, match="already running"):
        trap.run(scatter(1))


def test_a_newer_ledger_is_refused(trap):
    trap.run(scatter(1))
    query(trap.folder, "PRAGMA user_version = 99")
    with pytest.raises(TrapwatchError, match="newer trapwatch"):
        trap.run()


DAMAGE = {
    "overwritten": lambda ledger: ledger.write_text("not a database " * 100),
    "cut short": lambda ledger: ledger.write_bytes(ledger.read_bytes()[:10_000]),
    "emptied": lambda ledger: ledger.write_bytes(b""),
    "garbled tracks": lambda ledger: query(ledger.parent, "UPDATE tracks SET arrays = x'00'"),
}


@pytest.mark.parametrize("how", DAMAGE)
def test_a_damaged_ledger_is_set_aside_and_the_trap_counts_on_and_says_so(trap, how):
    trap.run(scatter(1), trap_id=None)
    (before,) = trap.queued("catch")
    DAMAGE[how](trap.folder / "ledger.sqlite")
    remains = (trap.folder / "ledger.sqlite").read_bytes()
    assert trap.run(scatter(3, seed=1), trap_id=None).exit_code == 0
    assert (trap.total, trap.service_alerts()) == (3, [("ledger-lost", "raised")])
    assert trap.queued("catch")[0]["trap"] == before["trap"]
    assert [file.read_bytes() for file in trap.folder.glob("ledger-damaged-*.sqlite")] == [remains]


def test_a_state_restored_from_a_backup_uses_no_id_again(trap, tmp_path):
    trap.run(scatter(1))
    backup, sent = shutil.copytree(trap.folder, tmp_path / "backup"), []
    for insects in (3, 4):
        trap.run(scatter(insects), rules=[{"label": "whitefly", "count": 2, "window": "7d"}])
        sent += query(trap.folder, "SELECT seq, json_extract(payload, '$.id'), payload FROM outbox")
        shutil.rmtree(trap.folder)
        shutil.copytree(backup, trap.folder)
    seqs, ids, payloads = map(set, zip(*sent, strict=True))
    assert len(seqs) < len(ids) == len(payloads)


def test_only_its_owner_can_read_the_state(trap):
    with trap.switched_on() as live:
        live.look_at(trap.capture(scatter(1)))
        modes = {file.name: file.stat().st_mode & 0o077 for file in trap.folder.iterdir()}
    assert "ledger.sqlite" in modes and not any(modes.values())


def test_a_state_belongs_to_one_trap(trap):
    trap.run(scatter(1))
    with pytest.raises(TrapwatchError, match="holds the counts of trap 't1'"):
        trap.run(trap_id="t2")


def test_made_up_ids_and_epochs_last_and_differ(tmp_path):
    def names(folder):
        with open_ledger(tmp_path / folder, None) as ledger:
            return {ledger.outbox.trap, ledger.outbox.epoch}

    assert names("a") == names("a")
    assert not names("a") & names("b")


def on_board(monkeypatch, serial):
    monkeypatch.setattr(identity, "this_machine", lambda: {"serial": [serial], "installation": ["one image"]})


def test_two_traps_flashed_from_an_image_that_holds_a_ledger(trap, tmp_path, monkeypatch):
    on_board(monkeypatch, "workbench")
    trap.run(scatter(3), trap_id=None)
    names = {trap.queued("catch")[0][key] for key in ("trap", "epoch")}
    for serial in ("a", "b"):
        on_board(monkeypatch, serial)
        copy = shutil.copytree(trap.folder, tmp_path / serial)
        for _ in range(2):
            with open_ledger(copy, None) as ledger:
                names |= {ledger.outbox.trap, ledger.outbox.epoch}
                assert ledger.outbox.last_seq() == 0
        (kept,) = copy.glob("ledger-*.sqlite")
        kept.replace(copy / "ledger.sqlite")
        assert len(queued(copy, "catch")) == 3
    assert len(names) == 6


def test_a_named_trap_carries_on_in_a_replacement_computer(trap, monkeypatch):
    for serial in ("drowned", "spare"):
        on_board(monkeypatch, serial)
        trap.run(scatter(3))
    assert trap.total == 3


def test_a_computer_is_known_by_hardware_that_keeps_its_address(tmp_path):
    def machine(**interfaces):
        root = tmp_path / str(len(list(tmp_path.iterdir())))
        (root / "etc").mkdir(parents=True)
        (root / "etc/machine-id").write_text("one image\n")
        for name, address in interfaces.items():
            folder = root / "sys/class/net" / name
            (folder if name == "docker" else folder / "device").mkdir(parents=True)
            (folder / "address").write_text(address)
            (folder / "addr_assign_type").write_text("1" if name == "random" else "0")
        return identity.this_machine(root)

    one = machine(eth="aa", docker="cc", random="dd")
    assert identity.is_another(one, machine(eth="bb", docker="cc", random="dd"))
    assert not identity.is_another(one, machine(eth="aa", modem="ee"))
    assert not identity.is_another(one, machine(docker="ff", random="11"))


def add_catches(ledger, count):
    with ledger.transaction():
        for _ in range(count):
            ledger.catches.add(caught(ledger.outbox.last_seq(), START, "whitefly", crop="x" * 3000))


def test_the_oldest_pictures_go_under_the_quota_and_no_count_does(trap):
    trap.run(scatter(30), picture_quota_mb=0.005)
    sizes = [len(catch["crop"]) for catch in trap.queued("catch")]
    kept = sum(map(bool, sizes))
    assert len(sizes) == 30 and 0 < kept < 30 and all(sizes[-kept:])
    assert 4000 < sum(sizes) <= 5000


def test_pruning_makes_room_in_the_file(tmp_path):
    with open_ledger(tmp_path, "t1") as ledger:
        for _ in range(10):
            add_catches(ledger, 100)
            with ledger.transaction():
                ledger.catches.prune_pictures(down_to=300_000)
    assert (tmp_path / "ledger.sqlite").stat().st_size < 1000 * 3000 / 2


def test_a_low_disk_prunes_pictures_whatever_the_quota(trap, monkeypatch):
    trap.run(scatter(5))
    with trap.switched_on() as live:
        live.tick()
        assert all(catch["crop"] for catch in trap.queued("catch"))
        monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=50_000_000))
        live.tick()
    assert [catch["crop"] for catch in trap.queued("catch")] == [""] * 5
