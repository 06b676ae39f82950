"""`@frozen` behaves as a frozen dataclass does."""

from dataclasses import FrozenInstanceError, dataclass, replace

import pytest

from exporter.frozen import frozen


@pytest.mark.parametrize("decorator", [frozen, dataclass(frozen=True)], ids=["ours", "Python's"])
def test_it_compares_hashes_prints_and_stays_as_it_is(decorator):
    @decorator
    class Empty:
        pass

    @decorator
    class Port(Empty):
        name: str
        rate: int = 400

    @decorator
    class Other(Port):
        pass

    port = Port("mlx5_0")
    assert port == Port("mlx5_0", 400)
    assert port not in (replace(port, rate=200), Other("mlx5_0"), ("mlx5_0", 400), Empty())
    assert len({port, Port("mlx5_0"), Port("mlx5_1"), Empty(), Empty()}) == 3
    assert repr(port).endswith("Port(name='mlx5_0', rate=400)")
    with pytest.raises(FrozenInstanceError):
        port.rate = 200
