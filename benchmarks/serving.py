"""Bare HTTP on one worker, against "tuned ONNX". uvicorn answering `{}` shows the most that any service could do."""

import io
from contextlib import ExitStack
from functools import partial

from harness.load import CONNECTIONS, Load, as_json, one_row_each
from harness.models import built, check_answers, published, twin
from harness.part import run_part
from harness.results import OURS, Comparison, Table, spreads, unzip
from harness.servers import breakeven_server, uvicorn_server
from harness.timing import alternate
from harness.workloads import TARGET

ONNX, EMPTY = '"tuned ONNX"', "uvicorn answering `{}`"
ARROW = dict.fromkeys(("Content-Type", "Accept"), "application/vnd.apache.arrow.stream")


def works(servers, frame):
    """Each kind of work: its rows a request, each side's Load, and the way to time one."""
    rows, arrow = frame.to_dicts(), io.BytesIO()
    frame.write_ipc_stream(arrow, compression="uncompressed")
    singles = {side: Load(server, one_row_each(rows[:1000])) for side, server in servers.items()}
    thousand = {side: Load(servers[side], [as_json({"rows": rows[:1000]})]) for side in (OURS, ONNX)}
    whole = {
        OURS: Load(servers[OURS], [arrow.getvalue()], headers=ARROW),
        ONNX: Load(servers[ONNX], [as_json({"rows": rows})]),
    }
    return {
        f"One bare row, {CONNECTIONS} connections": (1, singles, Load.concurrently),
        "One bare row, 1 connection": (1, singles, partial(Load.concurrently, connections=1)),
        "1,000 rows a request": (1000, thousand, Load.in_turn),
        f"{len(rows):,} rows a request, in Arrow where the peer has JSON": (len(rows), whole, Load.in_turn),
    }


def measure(plan):
    comparisons, rates, tails = {}, Table("Rows a second."), Table("The p99 of a request, in milliseconds.")
    for workload in plan.workloads:
        model, frame = twin(workload), workload.sample(10_000).drop(TARGET)
        expected = model.score(frame)["probability"].to_numpy()
        with ExitStack() as stack:
            servers = {OURS: stack.enter_context(breakeven_server(published(model, plan.folder / workload.name)))}
            for side, module in {ONNX: "tuned_onnx", EMPTY: "empty"}.items():
                servers[side] = stack.enter_context(uvicorn_server(module, built(workload)))
            for work, (size, loads, timed) in works(servers, frame).items():
                for side in (OURS, ONNX):
                    check_answers(
                        side, loads[side].probabilities(100), expected[: max(size, 100)], float32=side == ONNX
                    )
                served, p99s = unzip(alternate({side: partial(timed, own) for side, own in loads.items()}, plan.rounds))
                comparisons.setdefault(work, Comparison(work, ONNX)).record(
                    workload.name, served[OURS], served[ONNX], size
                )
                rates.add(Workload=workload.name, Work=work, **spreads(served, size))
                tails.add(Workload=workload.name, Work=work, **spreads(p99s, 1e3))
    return comparisons.values(), [rates, tails]


if __name__ == "__main__":
    run_part(measure, __doc__)
