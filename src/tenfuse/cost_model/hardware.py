"""What the cost model knows of a processor."""

from dataclasses import dataclass

KIB, MIB = 1 << 10, 1 << 20

# An engine may be built on a small machine and run on a larger one, so plans suit at least so many.
MIN_CORES = 8


@dataclass(frozen=True, kw_only=True)
class Processor:
    """The defaults stand for what a named target leaves open, or a virtual machine hides."""

    vector_bytes: int
    vector_registers: int
    l1_bytes: int = 32 * KIB  # Of one core's data cache.
    l2_bytes: int = 512 * KIB  # Of one core.
    l3_bytes: int = 32 * MIB  # Shared among cores.
    cores: int = MIN_CORES
    line_bytes: int = 64
    fma_latency: int = 4  # Cycles.
    fma_units: int = 2

    @property
    def fmas_in_flight(self) -> int:
        """How many independent multiply-adds of vectors keep the units busy."""
        return self.fma_latency * self.fma_units

    @property
    def usable_l3_bytes(self) -> int:
        """A larger L3 belongs to many cores, which other processes or tenants are using too."""
        return min(self.l3_bytes, 32 * MIB)
