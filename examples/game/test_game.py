"""The game's rules, on the test clock: no worker runs, and no test waits."""

import pytest
from fastapi.testclient import TestClient

import betimes.testing
from examples.game import models
from examples.game.timers import app
from examples.game.web import api


class Player:
    def __init__(self):
        self._client = TestClient(api)
        self._url = f"/villages/{self._client.post('/villages').json()['id']}"

    def move(self, path, **body):
        return self._client.post(f"{self._url}/{path}", json=body).json()

    def __getitem__(self, name):
        village = self._client.get(self._url).json()
        return (village | village["goods"])[name]

    def levels(self):
        return [plot["level"] for plot in self["plots"][:3]]


@pytest.fixture
def clock(tmp_path):
    with betimes.testing.clock(app, db=tmp_path / "game.db") as clock:
        models.connect(app.db)
        models.create_tables()
        yield clock


@pytest.fixture
def player(clock):
    return Player()


def test_each_item_of_the_queue_starts_when_its_predecessor_was_due(clock, player):
    for number, kind in enumerate(["farm", "sawmill", "mine"]):
        player.move(f"plots/{number}/build/{kind}")
    clock.jump(50)  # an outage
    clock.advance()
    assert (player.levels(), player["remaining"]) == ([1, 1, 0], 10 + 20 + 45 - 50)
    assert player["wood"] == 300 - 30 - 40 - 80 + 5


def test_wheat_grows_and_an_upgrade_doubles_what_a_sawmill_produces(clock, player):
    player.move("plots/0/build/farm"), player.move("plots/1/build/sawmill")
    clock.advance(30)
    assert player.move("plots/0/plant")["goods"]["wheat"] == 8
    assert player.move("plots/0/plant") == {"detail": "Wheat needs an empty farm."}
    player.move("plots/1/build/sawmill")
    clock.advance(minutes=2)
    assert (player["wheat"], player.levels()) == (14, [1, 2, 0])
    assert player["wood"] == 300 - 30 - 40 - 80 + 5 * 5 + 3 * 10


def test_a_speed_up_charges_and_shifts_together_or_not_at_all(clock, player):
    player.move("plots/0/build/mine"), player.move("plots/1/build/mine")
    assert player.move("orders/1/hurry")["remaining"] == 30
    assert "not being built" in player.move("orders/2/hurry")["detail"]
    clock.jump(30)
    assert "being finished" in player.move("orders/1/hurry")["detail"]
    assert player["gold"] == 15
    clock.advance()
    for _ in range(3):
        player.move("orders/2/hurry")
    assert (player["gold"], player["remaining"]) == (0, 0)


def test_cancelling_refunds_the_unbuilt_part_once_and_starts_the_next(clock, player):
    for number, kind in enumerate(["sawmill", "mine", "farm"]):
        player.move(f"plots/{number}/build/{kind}")
    clock.advance(5)
    player.move("orders/2/cancel"), player.move("orders/1/cancel"), player.move("orders/1/cancel")
    assert (player["wood"], player["remaining"]) == (300 - 40 // 4 - 30, 10)
    clock.advance(hours=1)
    assert player.levels() == [0, 0, 1]


def test_a_vacation_stops_one_village_and_no_other(clock, player):
    neighbour = Player()
    for each in (player, neighbour):
        each.move("plots/0/build/sawmill")
    clock.advance(8)
    player.move("vacation", on=True)
    assert "vacation" in player.move("plots/1/build/farm")["detail"]
    clock.advance(minutes=1)
    assert (player.levels(), neighbour.levels()) == ([0, 0, 0], [1, 0, 0])
    assert player.move("vacation", on=False)["remaining"] == 12
    clock.advance(12)
    assert player.levels() == [1, 0, 0]


@pytest.mark.parametrize("is_on_vacation", [False, True])
def test_a_building_whose_time_is_up_cannot_be_lost_by_cancelling(clock, player, is_on_vacation):
    player.move("plots/0/build/farm")
    clock.jump(11)
    player.move("vacation", on=is_on_vacation)
    assert "being finished" in player.move("orders/1/cancel")["detail"]
    player.move("vacation", on=False)
    clock.advance()
    assert (player.levels(), player["wood"]) == ([1, 0, 0], 300 - 30)


def test_a_vacation_begun_during_an_outage_keeps_what_the_village_was_owed(clock, player):
    player.move("plots/0/build/sawmill")
    clock.jump(20 + 100 * 15)
    assert player["behind"] == 100 * 15
    assert player.move("vacation", on=True)["behind"] == 0
    clock.advance(hours=1)
    player.move("vacation", on=False)
    clock.advance()
    assert (player["wood"], player["behind"]) == (300 - 40 + 100 * 5, 0)
