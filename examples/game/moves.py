"""What a player can do. A payment and its timer share a transaction: both happen, or neither."""

from datetime import timedelta

from sqlalchemy.orm import Session

from betimes import Job
from examples.game import rules, timers
from examples.game.models import Order, Plot, Village
from examples.game.timers import app

FINISHING = "That is being finished already."


class Refused(Exception):
    """The move is against the rules. The message is for the player."""


def found(session: Session) -> Village:
    village = Village(**rules.START, plots=[Plot(number=n) for n in range(rules.PLOTS)])
    session.add(village)
    session.flush()
    return village


def build(session: Session, village: Village, number: int, kind: rules.Kind) -> None:
    """Queue a new building, or the next level of the one that is there."""
    plot = village.plots[number]
    if any(order.plot == number for order in village.queue):
        raise Refused("That plot is in the queue already.")
    if plot.kind not in (None, kind) or plot.level == rules.TOP_LEVEL:
        raise Refused("That cannot be built there.")
    _pay(village, "wood", rules.price(kind, plot.level + 1).wood)
    village.queue.append(Order(plot=number, kind=kind, level=plot.level + 1))
    if len(village.queue) == 1:
        timers.start_building(session, village, app.now())


def plant(session: Session, village: Village, number: int) -> None:
    plot = village.plots[number]
    if plot.kind != "farm" or plot.is_sown:
        raise Refused("Wheat needs an empty farm.")
    _pay(village, "wheat", rules.SEED)
    plot.is_sown = True
    ripe_at = app.now() + timedelta(seconds=rules.GROWING)
    timers.arm(session, timers.harvest, village, timers.plot_key(village, number), ripe_at, number)


def hurry(session: Session, village: Village, order_id: int) -> None:
    if not village.queue or village.queue[0].id != order_id:
        raise Refused("That is not being built.")
    _pay(village, "gold", rules.HURRY_COST)
    key = timers.build_key(village)
    _check_unfinished(app.jobs.get(key, connection=session))
    # If a worker has taken the job, this raises TooLate, and the payment is rolled back.
    app.jobs.reschedule(key, shift=-rules.HURRY_SECONDS, connection=session)


def cancel(session: Session, village: Village, order_id: int) -> None:
    """Refund the wood for the part that was not built."""
    order = next((each for each in village.queue if each.id == order_id), None)
    if order is None:
        raise Refused("That is not in the queue.")
    wood, seconds = rules.price(order.kind, order.level)
    is_first = order is village.queue[0]
    village.queue.remove(order)
    if is_first:
        job = app.jobs.cancel(timers.build_key(village), connection=session)
        _check_unfinished(job)
        wood = round(wood * job.remaining / seconds)
        timers.start_building(session, village, app.now())
    village.wood += wood


def set_vacation(session: Session, village: Village, is_on: bool) -> None:
    village.on_vacation = is_on
    control = app.jobs.pause_all if is_on else app.jobs.resume_all
    control(lane=timers.lane(village), connection=session)


def _check_unfinished(job: Job) -> None:
    """A building whose time is up is the player's, even if no worker has finished it yet."""
    if job.attempt or not job.remaining:
        raise Refused(FINISHING)


def _pay(village: Village, goods: str, amount: int) -> None:
    if village.on_vacation:
        raise Refused("The village is on vacation.")
    if getattr(village, goods) < amount:
        raise Refused(f"That needs {amount} {goods}.")
    setattr(village, goods, getattr(village, goods) - amount)
