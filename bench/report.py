"""The benchmark's results as a table, as JSON and as a chart."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path

from measure import Timing
from workload import Mark, Workload

RAGGED_SHARE = 0.8

HEADING = """\
| Workload | Device | Time, ms | Rate | Peer | Ratio | To ONNX Runtime | Roofline | Mark | Of mark | Beside that |
|---|---|--:|--:|---|--:|--:|--:|--:|--:|---|"""


@dataclass(frozen=True)
class Roofline:
    """The most that a GPU can do in a second."""

    bytes: float
    float32_flops: float
    half_flops: float


# From the makers' data sheets, by a part of the device's description.
ROOFLINES = {"H100 80GB HBM3": Roofline(3.35e12, 67e12, 989e12), "H200": Roofline(4.8e12, 67e12, 989e12)}


@dataclass(frozen=True)
class Row:
    name: str
    device: str
    hardware: str
    seconds: float
    rate: str
    peer: str | None
    ratio: float | None  # The peer's time over ours.
    onnx_ratio: float | None
    roofline: float | None
    mark: Mark
    reached: float | None  # The share of the mark.
    error: float
    beside: dict[str, float]  # The ratios to the peers that do not count.
    peak_bytes: dict[str, int]


def make_row(workload: Workload, timing: Timing, hardware: str, matrix_bytes: int, earlier: list[Row]) -> Row:
    peer = min(workload.peers, key=timing.peers.__getitem__, default=None)
    ratio = timing.peers[peer] / timing.seconds if peer else None
    teraflops, gigabytes = workload.flops / timing.seconds / 1e12, workload.bytes / timing.seconds / 1e9
    elsewhere = {row.device: row.seconds for row in earlier if row.name == workload.name}
    on_cuda, on_webgpu = elsewhere.get("cuda"), elsewhere.get("webgpu")

    mark = workload.mark
    if workload.name.endswith("-ragged") and mark.unit != "x WebGPU":
        mark = Mark(mark.value / RAGGED_SHARE if mark.unit == "ms" else mark.value * RAGGED_SHARE, mark.unit)
    reached = {
        "x": ratio and ratio / mark.value,
        "x CUDA": on_cuda and on_cuda / timing.seconds / mark.value,
        "x WebGPU": on_webgpu and on_webgpu / timing.seconds / mark.value,
        "x ONNX Runtime": timing.onnx_runtime and timing.onnx_runtime / timing.seconds / mark.value,
        "TFLOP/s": teraflops / mark.value,
        "GB/s": gigabytes / mark.value,
        "ms": mark.value / 1e3 / timing.seconds,
    }[mark.unit]

    roofline = None
    if (limit := next((limit for name, limit in ROOFLINES.items() if name in hardware), None)) is not None:
        flops = (
            2 * limit.half_flops / matrix_bytes if matrix_bytes and workload.device != "webgpu" else limit.float32_flops
        )
        roofline = max(workload.flops / flops, workload.bytes / limit.bytes) / timing.seconds or None
    rate = f"{teraflops:.3g} TFLOP/s" if workload.flops else f"{gigabytes:.0f} GB/s" if workload.bytes else ""
    return Row(
        workload.name,
        workload.device,
        hardware,
        timing.seconds,
        rate,
        peer,
        ratio,
        timing.onnx_runtime and timing.onnx_runtime / timing.seconds,
        roofline,
        mark,
        reached,
        timing.error,
        {name: timing.peers[name] / timing.seconds for name in workload.beside},
        timing.peak_bytes,
    )


def table_line(row: Row) -> str:
    def show(value: float | None, form: str) -> str:
        return "" if value is None else form.format(value)

    cells = [f"{row.name:36}", f"{row.device:6}", f"{row.seconds * 1e3:.4g}", row.rate, row.peer or ""]
    cells += [show(row.ratio, "{:.2f}×"), show(row.onnx_ratio, "{:.2f}×"), show(row.roofline, "{:.0%}")]
    cells += [f"{row.mark.value:.4g} {row.mark.unit}".replace(" x", "×"), show(row.reached, "{:.0%}")]
    notes = [f"{ratio:.2f}× {name}" for name, ratio in row.beside.items()]
    notes += [f"{name} holds {size / 1e9:.3g} GB" for name, size in row.peak_bytes.items()]
    return f"| {' | '.join([*cells, '; '.join(notes)])} |"


def draw(rows: list[Row], path: Path) -> None:
    """A bar for each row's ratio to its peer, and a panel for each device."""
    import matplotlib as mpl
    from matplotlib.figure import Figure

    shown = [row for row in rows if row.ratio and not row.name.endswith("-ragged")]
    names = list(dict.fromkeys(row.name for row in shown))
    devices = list(dict.fromkeys(row.device for row in shown))
    figure = Figure(figsize=(3 + 3 * len(devices), 1 + 0.24 * len(names)), layout="constrained")
    for axes, device in zip(figure.subplots(1, len(devices), sharey=True, squeeze=False)[0], devices, strict=True):
        ratios = {names.index(row.name): row.ratio for row in shown if row.device == device and row.ratio}
        colours = ["#2a7f62" if ratio >= 1 else "#c8763c" for ratio in ratios.values()]
        bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color=colours)
        axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios.values()], padding=2, fontsize=8)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(title=device, xscale="log", xlabel="the peer's time over Tegula's", ylim=(len(names) - 0.5, -0.5))
        axes.set_xlim(min(0.5, *ratios.values()) / 2, max(2, *ratios.values()) * 2.5)
        axes.set_yticks(range(len(names)), names, fontsize=8)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tegula"}):
        figure.savefig(path, metadata={"Date": None})


def write(rows: list[Row], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").write_text(json.dumps([dataclasses.asdict(row) for row in rows], indent=1) + "\n")
    (folder / "results.md").write_text("\n".join([HEADING, *map(table_line, rows), ""]))
    if any(row.ratio for row in rows):
        draw(rows, folder / "results.svg")
