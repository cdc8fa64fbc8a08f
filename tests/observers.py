"""Observers for tests of interrupted training."""

from qhybrid.training import Observer


class InterruptingObserver(Observer):
    """Raises `KeyboardInterrupt` when an epoch has been saved."""

    def epoch_saved(self, epoch):
        raise KeyboardInterrupt
