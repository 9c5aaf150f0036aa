import json

from berth.api.meta import timestamp
from tests import builders as make
from tests.scene import Scene


def test_room_is_used_held_or_free(ask):
    nodes = [make.node(name, 10, room={make.GPU: 8}) for name in "ab"]
    busy = make.pod("p", 3, nodeName="a", requests={make.GPU: 5})
    scene = Scene(*nodes, busy, make.reservation("r", 4, allocateOnce=False, ttl="90m")).settle()
    scene.add(make.pod("owner", 1, labels={"app": "web"}), *make.gang("g", 3, 9)).settle(2)
    state = json.loads(ask.about(scene).run("status", "-o", "json").stdout)
    assert state["total"]["room"]["cpu"] == {"used": 4000, "held": 3000, "free": 13000}
    assert state["fragmentation"] == [
        {"resource": make.GPU, "free": 11, "scattered": 3, "nodesByFree": {"8": 1, "3": 1}}
    ]
    picture = ask.run("status").stdout
    assert "1/1  ##++++++++  25%      1h29m" in picture
    assert "PodGroup default/g  3 pods" in picture


def test_bookings_are_on_a_time_line_and_do_not_wait_before_they_are_due(ask):
    scene = Scene(make.node("n", 4))
    soon, late = (timestamp(scene.now + 3600 * hours) for hours in (2, 6))
    scene.add(
        make.reservation("soon", 3, startsAt=soon, ttl="2h"),
        make.reservation("late", 3, startsAt=late, ttl="2h", leadTime="1h"),
    ).settle()
    scene.add(make.pod("short", 2, activeDeadlineSeconds=60))
    picture = ask.about(scene.settle()).run("status").stdout
    assert "default/soon  Secured           2h  ......++++++............" in picture
    assert "default/late  NotYetDue         6h  ..................++++++" in picture
    assert "Nothing waits." in picture
    room = json.loads(ask.run("status", "-o", "json").stdout)["total"]["room"]["cpu"]
    assert (room["used"], sum(room.values())) == (2000, 4000)
    assert "nothing is held until" in ask.run("explain", "reservation/late").stdout


def test_a_large_cluster_takes_one_plain_screen(ask):
    label = "example.com/" + "rack" * 15
    room = {make.GPU: 8, "example.com/fpga": 2}
    nodes = (make.node(f"n{n}", room=room, labels={label: f"{n % 99:060}"}) for n in range(5000))
    scene = Scene(*nodes, *(make.pod(f"{n:0200}", 99) for n in range(50)))
    picture = ask.about(scene).run("status", f"--by={label}").stdout
    assert picture.isascii()
    assert "\x1b" not in picture
    assert max(map(len, picture.splitlines())) <= 80
    assert len(picture.splitlines()) < 50
    assert "84 more" in picture


def test_a_users_text_stays_text(ask):
    said = {"type": "PodScheduled", "status": "False", "message": "[bold]x[/] :fire: \x1b[2J"}
    ask.about(Scene(make.node("[red]n"), make.pod("p") | {"status": {"conditions": [said]}}))
    picture = ask.run("status").stdout
    assert "[red]n" in picture
    assert r"[bold]x[/] :fire: \x1b[2J" in picture
