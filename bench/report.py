"""The figures of `suite.py` as Markdown tables, and as a chart."""

import statistics

from cases import SUITES
from engines import ENGINES
from processes import header, megabytes, row

PEERS = [name for name in ENGINES if name != "ooc"]
READERS = [name for name in PEERS if name != "blosc2"]  # which needs a copy in its own format


def _finished(figures):
    return {name: own for name, own in figures.items() if "failure" not in own}


def _best_peer(figures, among=PEERS):
    peers = [name for name in _finished(figures) if name in among]
    return min(peers, key=lambda name: figures[name]["seconds"], default=None)


def _ratio(figures, above, below):
    done = _finished(figures)
    return done[above]["seconds"] / done[below]["seconds"] if {above, below} <= set(done) else None


def _speed_up(figures, among=PEERS):
    return _ratio(figures, _best_peer(figures, among), "ooc")


def _by_suite(results):
    suites = {
        title: {name: results["cases"][name] for name in cases if name in results["cases"]}
        for title, cases in SUITES.items()
    }
    return {title: cases for title, cases in suites.items() if cases}


def _seconds(own):
    if own is None or "failure" in own:
        return "failed" if own else ""
    return f"{own['seconds']:#.3g}" if len(own["times"]) > 1 else f"({own['seconds']:#.3g})"


def _times(cases):
    engines = [name for name in ("ooc", "floor", *PEERS) if any(name in f for f in cases.values())]
    header("seconds", *engines, "best peer / ooc", "without blosc2", "ooc / floor")
    for name, figures in cases.items():
        ratios = _speed_up(figures), _speed_up(figures, READERS), _ratio(figures, "ooc", "floor")
        cells = [_seconds(figures.get(engine)) for engine in engines]
        row(name, *cells, *(f"{ratio:.2f}" if ratio else "" for ratio in ratios))


def _summary(title, cases):
    ratios = {name: ratio for name, figures in cases.items() if (ratio := _speed_up(figures))}
    if ratios and title != "further":  # whose cases have targets of their own
        least, mean = min(ratios, key=ratios.get), statistics.geometric_mean(ratios.values())
        print(
            f"\nBest peer / ooc, in {len(ratios)} of {len(SUITES[title])} cases: "
            f"geometric mean {mean:.2f}, least {ratios[least]:.2f} ({least})."
        )
        others = [ratio for figures in cases.values() if (ratio := _speed_up(figures, READERS))]
        print(f"Without blosc2: {statistics.geometric_mean(others):.2f}, least {min(others):.2f}.")
    for name, figures in cases.items():
        if name.startswith(("netcdf", "packed")) and (ratio := _ratio(figures, "xarray", "ooc")):
            print(f"\n{name}: xarray with dask / ooc is {ratio:.2f}.")
        for engine in figures.keys() - _finished(figures).keys():
            print(f"\n{name}: {engine} failed: {figures[engine]['failure']}")


def _costs(cases):
    def costs(own):
        written = megabytes(own["written"]) if "written" in own else ""
        return f"{own['first']:.1f}", megabytes(own["peak"]), written

    each = "first run, s", "peak, MB", "wrote, MB"
    header("ooc", *each, "used / budget, MB", "temporary bytes", "best peer", *each)
    for name, figures in cases.items():
        if _speed_up(figures):
            ours, peer = figures["ooc"], _best_peer(figures)
            used = f"{megabytes(ours['used'])} / {megabytes(ours['budget'])}"
            label = ", ".join(filter(None, [peer, figures[peer].get("variant")]))
            row(name, *costs(ours), used, f"{ours['temp_bytes']:,}", label, *costs(figures[peer]))


def tables(results):
    settings = results["settings"]
    for title, cases in _by_suite(results).items():
        cache = "cold" if settings["cold"] else "warm"
        print(f"\n## {title}\n")
        print(f"{settings['threads']} threads, scale {settings['scale']:g}, a {cache} page cache.")
        print("A time in brackets is of one run.")
        if not results["one_run"]:
            print("FOR TUNING ONLY: the peers' times come from another run, so quote no ratio.")
        _times(cases)
        _summary(title, cases)
        _costs(cases)


def chart(results, path):
    """Of the first suite in `results`."""
    from matplotlib.figure import Figure

    if not results["one_run"]:
        raise SystemExit("a chart needs figures from one run")
    cases = {n: f for n, f in next(iter(_by_suite(results).values())).items() if _speed_up(f)}
    figure = Figure((7, 1 + 0.33 * len(cases)), layout="constrained")
    axes, places, peers = figure.subplots(), range(len(cases)), map(_best_peer, cases.values())

    def bars(engines, shift, **look):
        seconds = [figures[engine]["seconds"] for figures, engine in zip(cases.values(), engines)]
        return axes.barh([place + shift for place in places], seconds, 0.4, **look)

    peers = list(peers)
    speed_ups = [f"{_speed_up(figures):.1f}x" for figures in cases.values()]
    axes.bar_label(bars(["ooc"] * len(cases), -0.2, label="ooc"), speed_ups, padding=3, size=8)
    axes.bar_label(bars(peers, 0.2, label="best peer", color="0.7"), peers, padding=3, size=8)
    axes.set(yticks=places, yticklabels=list(cases), xlabel="seconds")
    axes.set_ylim(len(cases) - 0.4, -0.6)
    axes.margins(x=0.1)
    axes.legend()
    figure.savefig(path, dpi=100)
