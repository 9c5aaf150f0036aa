"""Tells a pod that insists on a Reservation what the ledger alone cannot: why it has no slot."""

from berth.api.pod import Pod
from berth.api.reservation import Phase
from berth.api.wishes import wishes_of
from berth.plugins.reservation_terms import WAITING_FOR_RESERVATION
from berth.scheduling.diagnosis import Diagnosis
from berth.scheduling.reservations.book import Reservations


def with_reservation_state(diagnosis: Diagnosis, pod: Pod, book: Reservations) -> Diagnosis:
    if diagnosis.reason != WAITING_FOR_RESERVATION:
        return diagnosis
    name = wishes_of(pod).name
    state = _state(name, pod, book) if name else ""
    fallback = "The pod is not an owner of any Reservation that holds room."
    return diagnosis._replace(reservations=state or diagnosis.reservations or fallback)


def _state(name: str, pod: Pod, book: Reservations) -> str:
    manifest = book.by_name.get(name)
    booking = manifest and book.bookings.get(manifest.metadata.uid)
    is_owner = booking and booking.terms and booking.terms.owners.include(pod, book.ledger.catalog)
    if not is_owner and not name.startswith(f"{pod.namespace}/"):
        # What another namespace has is none of this one's business.
        return f"There is no Reservation {name} that is open to this pod."
    if manifest is None:
        return f"The Reservation {name} does not exist."
    if manifest.scheduler_name not in book.profiles:
        return f"The Reservation {name} is served by the scheduler {manifest.scheduler_name}."
    if manifest.phase is not Phase.AVAILABLE:
        return f"The Reservation {name} is {manifest.phase}."
    return "" if is_owner else f"The pod is not an owner of the Reservation {name}."
