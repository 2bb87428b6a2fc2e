from threading import Barrier

from irt_core._base.threads import in_threads, unlocked_property


def test_two_instances_compute_a_property_at_once_and_each_only_once():
    meeting, calls = Barrier(2, timeout=30), []

    class Fit:
        @unlocked_property
        def place(self):
            calls.append(self)
            return meeting.wait()

    fits = [Fit(), Fit()]
    places = in_threads(lambda fit: fit.place, fits, 2)
    assert sorted(places) == [0, 1]
    assert [fit.place for fit in fits] == places
    assert len(calls) == 2
