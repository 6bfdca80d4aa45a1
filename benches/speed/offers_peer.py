"""gpuhunt's side of the offers benchmark, and the inputs that it needs.

flatten CATALOGS OUT    write the catalogs as gpuhunt reads them
multiply CATALOGS OUT   write them with every row in ten regions
loaded FLAT QUERIES     print the seconds that one query takes, and each query's lowest cost
once FLAT QUERY         read the files and answer one query, as a command would

gpuhunt knows neither SkyPilot's format nor GCP's hosts. So `flatten` joins hosts, folds zones and
drops machines without a GPU for it beforehand, untimed, whereas Accelbus reads the files as they
are. Nothing here downloads: the catalog is filled from files and never reloads.
"""

import csv
import json
import os
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gpuhunt  # type: ignore[import-untyped, import-not-found, unused-ignore]

Row = dict[str, str]
Query = dict[str, Any]

ROUNDS = 3
# The host of one count of a model, where `{}` is the count.
GCP_HOSTS = {
    "A100": "a2-(high|mega)gpu-{}g",
    "A100-80GB": "a2-ultragpu-{}g",
    "H100": "a3-highgpu-{}g",
    "H100-MEGA": "a3-megagpu-{}g",
    "H200": "a3-ultragpu-{}g",
    "B200": "a4-highgpu-{}g",
}


def rows_of(path: Path) -> list[Row]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def carries(host: Row, gpus: Row) -> bool:
    name, model, count = (
        host["InstanceType"],
        gpus["AcceleratorName"],
        int(gpus["AcceleratorCount"]),
    )
    if model in GCP_HOSTS:
        return bool(re.fullmatch(GCP_HOSTS[model].format(count), name))
    if model == "L4":
        return name in [
            f"g2-standard-{n}" for n in ([12 * count] if count > 1 else [4, 8, 12, 16, 32])
        ]
    is_small = gpus["AvailabilityZone"] in ("us-east1-c", "europe-west1-b", "europe-west1-d")
    cores, gb = {
        "T4": (48, 312) if count < 4 else (96, 624),
        "V100": (12 * count, 78 * count),
        "P4": (24 * count, 156 * count),
        "P100": (16 * count, 104 * count) if count < 4 else (64, 208) if is_small else (96, 624),
    }.get(model, (0, 0))
    is_n1 = bool(re.match("n1-(standard|highmem|highcpu)-", name))
    return is_n1 and float(host["vCPUs"]) <= cores and float(host["MemoryGiB"]) <= gb


def machines(rows: list[Row]) -> Iterator[Row]:
    zones = defaultdict(list)
    for row in rows:
        if row["InstanceType"]:
            zones[row.get("AvailabilityZone")].append(row)
            yield row
    for gpus in (row for row in rows if not row["InstanceType"]):
        for host in (host for host in zones[gpus["AvailabilityZone"]] if carries(host, gpus)):
            joined = gpus | {key: host[key] for key in ("InstanceType", "vCPUs", "MemoryGiB")}
            for key in ("Price", "SpotPrice"):
                joined[key] = gpus[key] and host[key] and str(float(gpus[key]) + float(host[key]))
            yield joined


def size_gb(row: Row, sizes: list[int]) -> int:
    total = re.search(r"TotalGpuMemoryInMiB': (\d+)", row["GpuInfo"])
    gb = int(total[1]) / 1024 / float(row["AcceleratorCount"]) if total else sizes[0]
    return min(sizes, key=lambda size: abs(size - gb))


def flatten(catalogs: Path, out: Path) -> None:
    sizes = json.loads((catalogs / "advertised-memory.json").read_text())
    out.mkdir()
    written = 0
    for path in catalogs.glob("*/vms.csv"):
        lowest: dict[tuple[Any, ...], float] = {}
        for row in machines(rows_of(path)):
            if (model := row["AcceleratorName"]) not in sizes:
                continue
            cards = (int(float(row["AcceleratorCount"])), model, size_gb(row, sizes[model]))
            shape = (int(float(row["vCPUs"])), row["MemoryGiB"], *cards)
            for spot, key in enumerate(("Price", "SpotPrice")):
                if price := round(float(row[key] or 0), 6):
                    item = (row["InstanceType"], row["Region"], *shape, bool(spot))
                    lowest[item] = min(price, lowest.get(item, price))
        header = "instance_name location cpu memory gpu_count gpu_name gpu_memory spot price"
        with (out / f"{path.parent.name}.csv").open("w", newline="") as file:
            priced = [(*item, lowest[item]) for item in sorted(lowest, key=lowest.__getitem__)]
            csv.writer(file).writerows([header.split(), *priced])
        written += len(lowest)
    print(written)


def multiply(catalogs: Path, out: Path) -> None:
    for path in catalogs.glob("*/vms.csv"):
        rows = rows_of(path)
        (out / path.parent.name).mkdir(parents=True)
        with (out / path.parent.name / path.name).open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            for copy in range(10):
                writer.writerows(row | {"Region": row["Region"] + "'" * copy} for row in rows)


def open_catalog(flat: Path) -> Any:
    gpuhunt._internal.catalog.OFFLINE_PROVIDERS[:] = [path.stem for path in flat.iterdir()]
    return gpuhunt.Catalog(auto_reload=False)


def lowest_cost(catalog: Any, query: Query) -> float | None:
    resources = query["resources"]
    items = catalog.query(
        provider=resources.get("providers"),
        gpu_name=resources.get("gpu_models"),
        min_gpu_count=resources["gpu_count"],
        max_gpu_count=resources["gpu_count"] if query["exact"] else None,
        min_gpu_memory=resources.get("gpu_memory_gb"),
        min_cpu=resources.get("cpu"),
        min_memory=resources.get("memory_gb"),
        max_price=resources.get("max_hourly_cost"),
        spot=None if resources.get("allow_spot") else False,
    )
    return float(items[0].price) if items else None


def loaded(flat: Path, queries: list[Query]) -> None:
    catalog = open_catalog(flat)
    for path in flat.iterdir():
        with path.open(newline="") as file:
            items = list(gpuhunt._internal.storage.load(file, provider=path.stem))
        catalog.catalog[path.stem] = gpuhunt._internal.catalog.ProviderCatalog("local", items)
    catalog.loaded_at = time.monotonic()
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        costs = [lowest_cost(catalog, query) for query in queries]
        times.append((time.perf_counter() - start) / len(queries))
    print(json.dumps([sorted(times)[ROUNDS // 2], costs]))


def main() -> None:
    match sys.argv[1:]:
        case ["flatten", catalogs, out]:
            flatten(Path(catalogs), Path(out))
        case ["multiply", catalogs, out]:
            multiply(Path(catalogs), Path(out))
        case ["loaded", flat, queries]:
            loaded(Path(flat), json.loads(queries))
        case ["once", flat, query]:
            os.environ["GPUHUNT_CATALOG_DIR"] = flat
            print(json.dumps(lowest_cost(open_catalog(Path(flat)), json.loads(query))))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
