"""HTTP on one worker, against "plain", "tuned ONNX" and an empty uvicorn."""

import io
from contextlib import ExitStack
from functools import partial
from statistics import median

from harness.load import CONNECTIONS, Load, as_json, one_row_each
from harness.models import built, check_answers, published, twin
from harness.part import run_part
from harness.results import OURS, Table, Target, spreads, unzip
from harness.servers import breakeven_server, uvicorn_server
from harness.timing import alternate
from harness.workloads import TARGET

ONNX, PLAIN, EMPTY = '"tuned ONNX"', '"plain"', "uvicorn answering `{}`"
COLUMNAR, ARROW, BOTH_WAYS = "breakeven, columnar", "breakeven, Arrow", "breakeven, Arrow both ways"


def loads_by_size(servers, frame):
    rows, arrow = frame.to_dicts(), io.BytesIO()
    frame.write_ipc_stream(arrow, compression="uncompressed")
    singles, thousand, whole = one_row_each(rows[:1000]), [as_json({"rows": rows[:1000]})], [as_json({"rows": rows})]
    arrow_type = {"Content-Type": "application/vnd.apache.arrow.stream"}
    return {
        1: {side: Load(server, singles) for side, server in servers.items()},
        1000: {side: Load(servers[side], thousand) for side in (OURS, ONNX, PLAIN) if side in servers},
        10_000: {
            ONNX: Load(servers[ONNX], whole),
            COLUMNAR: Load(servers[OURS], [as_json({"columns": frame.to_dict(as_series=False)})]),
            ARROW: Load(servers[OURS], [arrow.getvalue()], headers=arrow_type),
            BOTH_WAYS: Load(
                servers[OURS], [arrow.getvalue()], headers=arrow_type | {"Accept": arrow_type["Content-Type"]}
            ),
        },
    }


def serve(workload, plan):
    """By rows a request: each side's rates, and each side's p99s. Then the one-row rates of a lone caller."""
    model, frame = twin(workload), workload.sample(10_000).drop(TARGET)
    expected, results = model.score(frame)["probability"].to_numpy(), {}
    with ExitStack() as stack:
        servers = {OURS: stack.enter_context(breakeven_server(published(model, plan.folder / workload.name)))}
        # "plain" is slow to measure.
        plain = {PLAIN: "plain"} if workload in plan.pair else {}
        for side, module in {ONNX: "tuned_onnx", EMPTY: "empty", **plain}.items():
            servers[side] = stack.enter_context(uvicorn_server(module, built(workload)))
        for size, loads in loads_by_size(servers, frame).items():
            for side in loads.keys() - {EMPTY}:
                check_answers(side, loads[side].probabilities(100), expected[: max(size, 100)], float32=side == ONNX)
            turns = {side: load.concurrently if size == 1 else load.in_turn for side, load in loads.items()}
            results[size] = unzip(alternate(turns, plan.rounds))
            if size == 1:
                turns = {side: partial(turns[side], connections=1) for side in (OURS, ONNX, EMPTY)}
                lone = unzip(alternate(turns, plan.rounds))[0]
    return results, lone


def measure(plan):
    one, thousand = f"HTTP, one row a request, {CONNECTIONS} connections", "HTTP, 1,000 rows a request"
    targets = {
        (1, OURS, ONNX): Target(one, ONNX, 3, also="with a lower p99"),
        (1, OURS, PLAIN): Target(one, PLAIN, 50),
        (1, OURS, EMPTY): Target(one, EMPTY, 0.5),
        (1000, OURS, ONNX): Target(thousand, ONNX, 3),
        (10_000, COLUMNAR, ONNX): Target("HTTP, 10,000 rows in columns", f"{ONNX} on JSON rows", 10),
        (10_000, ARROW, ONNX): Target("HTTP, 10,000 rows in Arrow", f"{ONNX} on JSON rows", 10),
        (10_000, BOTH_WAYS, ONNX): Target("HTTP, 10,000 rows in Arrow both ways", f"{ONNX} on JSON rows", 10),
    }
    tables = {
        1: Table(f"One row a request, on {CONNECTIONS} connections: rows a second."),
        1000: Table("1,000 rows a request, on one connection: rows a second."),
        10_000: Table("10,000 rows a request, on one connection: rows a second."),
    }
    tails = Table(f"One row a request, on {CONNECTIONS} connections: p99 in milliseconds.")
    alone = Table("One row a request, on one connection, so that nothing is scored together: rows a second.")
    for workload in plan.workloads:
        results, lone = serve(workload, plan)
        alone.add(Workload=workload.name, **spreads(lone))
        for (size, ours, theirs), target in targets.items():
            if theirs in (rates := results[size][0]):
                target.record(workload.name, rates[ours], rates[theirs])
        for size, (rates, _) in results.items():
            tables[size].add(Workload=workload.name, **spreads(rates, size))
        p99s = results[1][1]
        tails.add(Workload=workload.name, **spreads(p99s, 1e3))
        if median(p99s[OURS]) >= median(p99s[ONNX]):
            targets[1, OURS, ONNX].faults.append(f"a higher p99 on {workload.name}")
    return targets.values(), [tables[1], tails, alone, tables[1000], tables[10_000]]


if __name__ == "__main__":
    run_part(measure, __doc__)
