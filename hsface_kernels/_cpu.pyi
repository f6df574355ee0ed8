"""The compiled kernels. Arrays are addresses; `wide` means float64. A bool result is the alarm."""

_Groups = tuple[int, int, int]
_Quantiser = tuple[int, float, float, float, float, int]
_Strided = tuple[int, tuple[int, ...]]

ROW_BLOCK: int
STATS: int

def detect(cap: str, /) -> list[str]: ...
def select(index: int, /) -> None: ...
def selected() -> str: ...
def advise_huge_pages(data: int, size: int, /) -> None: ...

# fmt: off
def prox(
    weight: int, wide: bool, groups: _Groups, shrink: bool, threshold: float, thresholds: int,
    norms: int, threads: int, /,
) -> None: ...
def adam(
    weight: int, grad: int, exp_avg: int, exp_avg_sq: int, step: int, wide: bool, groups: _Groups,
    settings: tuple[float, float, float, float, float], threads: int, /,
) -> None: ...
def distances(
    queries: int, rows: int, wide: bool, count: int, size: int, width: int, form: int,
    gamma: float, out: int, threads: int, /,
) -> bool: ...
def pull(
    own: int, other: int, weights: int, wide: bool, count: int, size: int, width: int, along: int,
    across: int, factor: float, out: int, threads: int, /,
) -> None: ...
def pack(
    rows: int, wide: bool, size: int, width: int, quantiser: _Quantiser, codes: int, stats: int,
    checksums: int, threads: int, /,
) -> bool: ...
def search(
    rows: int, wide_rows: bool, size: int, width: int, quantiser: _Quantiser, codes: int,
    stats: int, checksums: int, queries: int, wide: bool, count: int, k: int, distances: int,
    indices: int, sketch: tuple[int, _Quantiser, int, int, int, int] | None, threads: int, /,
) -> bool: ...
def ridge(
    x: _Strided, z: _Strided, wide: bool, count: int, width: int, columns: int, targets: int,
    mu: float, pivot_floor: float, out: int, threads: int, /,
) -> bool: ...
def represent(
    queries: int, rows: int, wide: bool, wide_rows: bool, count: int, size: int, width: int,
    columns: int, indices: int, labels: int, mu: float, pivot_floor: float, coefficients: int,
    residuals: int, threads: int, /,
) -> bool: ...
