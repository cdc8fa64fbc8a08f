"""Selecting the provider for a backend. IBM's client is slow to import, so it loads on demand."""

from contextlib import suppress

from qhybrid.devices import Device
from qhybrid.devices.snapshots import load_live_snapshot
from qhybrid.jobs.providers.base import NoAccountError, Provider
from qhybrid.jobs.providers.simulated import SimulatedProvider
from qhybrid.jobs.records import Instance
from qhybrid.recipe.backend import BackendSpec
from qhybrid.utils.events import EventCallback


class ProviderPool:
    """Connects to each instance on first use, and caches the connection."""

    def __init__(self, observer: EventCallback) -> None:
        self.observer = observer
        self._providers: dict[str, Provider] = {}

    def connect_to_backend(self, backend: str, instance_name: str | None) -> Provider:
        """Return the provider of `instance_name`, or of a free instance that offers `backend`."""
        if BackendSpec.from_device_name(backend).is_simulated_device:
            return SimulatedProvider(self.observer)
        from qhybrid.jobs.providers.ibm import IbmProvider

        provider = IbmProvider.from_backend(backend, instance_name, is_billed=True)
        assert provider.instance is not None
        return self._providers.setdefault(provider.instance.crn, provider)

    def connect_to_instance(self, instance: Instance | None) -> Provider:
        """Return the provider of the jobs billed to `instance`. None selects the simulation."""
        if instance is None:
            return SimulatedProvider(self.observer)
        from qhybrid.jobs.providers.ibm import IbmProvider

        if instance.crn not in self._providers:
            self._providers[instance.crn] = IbmProvider(instance)
        return self._providers[instance.crn]


def fetch_calibration(backend: str) -> tuple[Device, bool]:
    """Download the calibration of `backend`, or load its bundled snapshot.

    Returns:
        The calibration, and whether it is live. A `fake_*` backend has only a snapshot, as does an
        `ibm_*` backend when there is no account.

    Raises:
        InputError: `backend` is unknown or retired, or the account is invalid.
        QhybridError: The request to IBM failed.
    """
    if BackendSpec.from_device_name(backend).is_hardware:
        from qhybrid.jobs.providers.ibm import IbmProvider

        with suppress(NoAccountError):
            provider = IbmProvider.from_backend(backend, None, is_billed=False)
            return provider.get_calibration(backend), True
    return load_live_snapshot(backend), False
