"""Which card a log shows, with how much memory, and how many."""

import pytest

from forms import FORMS
from logs import OOM, gib, info, start
from memsheriff_probes.logs import read_log

MIB = 2**20


def table(name="NVIDIA H200", mib=143771, mig="Disabled", count=1):
    usage = f"  0MiB / {mib}MiB" if mib else "N/A"
    return "".join(
        f"|   {index}  {name:<30} On  |   00000000:{index}B:00.0 Off |                    0 |\n"
        f"| N/A   31C    P0             77W /  700W | {usage:>22} |      0%      Default |\n"
        f"|                                         |                        | {mig:>20} |\n"
        for index in range(count)
    )


def slices(*sizes):
    return "| MIG devices:                      |\n" + "".join(
        f"|  0    {7 + device}   0   {device}  |              15MiB / {mib}MiB    | 16      0 |  1   0 |\n"
        "|                  |                 0MiB /  8191MiB  |           |        |\n"
        for device, mib in enumerate(sizes)
    )


def total(size):
    return info(f"Free memory on device (1.0/{size} GiB) on startup. Desired GPU memory utilization is")


LISTED = "GPU 0: NVIDIA H200 (UUID: GPU-1)\n"
SLICE = "  MIG 1g.35gb     Device  {}: (UUID: MIG-0a1b2c3d-1)\n"
AMD = (
    "| 0000:0{0}:00.0 ...Instinct MI300X OAM | 0 %      38 °C   0           141/750 W |\n"
    "|   {0}       0       7        SPX/NPS1 | 0 %        N/A           283/196592 MB |\n"
)


@pytest.mark.parametrize(
    ("log", "memory", "count"),
    [
        (table(count=4), 143771 * MIB, 4),
        (table(count=2) * 2 + LISTED + total(139.8), 143771 * MIB, 2),
        (table("Tesla T4", 15360, "N/A") + total(14.56), 15360 * MIB, 1),
        (table() + OOM, 143771 * MIB, 1),
        (table(mig="Enabled") + slices(16384), gib(16), 1),
        (table(mib=None, mig="Enabled") + slices(33280, 33280) + total(32.5), gib(32.5), 2),
        (table(mig="Enabled"), None, 1),
        (table(mig="Enabled") + total(16.0), gib(16), 1),
        (table(mig="Enabled") + slices(16384, 33280), None, 2),
        (table(mig="Enabled") + slices(16384, 33280) + total(32.5), gib(32.5), 2),
        (table() + table(mig="Enabled") + slices(16384), None, 1),
        ("".join(table().splitlines(keepends=True)[:2]) + total(32.5), gib(32.5), 1),
        (LISTED, None, 1),
        (LISTED + SLICE.format(0) + SLICE.format(1), gib(32.5), 2),
        (table(mig="Enabled") + slices(33280) + LISTED + SLICE.format(0), gib(32.5), 1),
        ("Device name: NVIDIA H200 MIG 1g.18gb", gib(16), None),
        ("Config file not found at E=8,device_name=NVIDIA_H200_MIG_1g.18gb.json", gib(16), None),
        ("Device name: NVIDIA H100 NVL MIG 1g.12gb", None, None),
        (AMD.format(1) + AMD.format(2), 196592 * MIB, 2),
        (OOM, gib(22.05), None),
        (start(tensor_parallel_size=2, data_parallel_size=2), None, 4),
        ("Memory statistics | total_hbm_limit_gb=125.0GiB", None, None),
        ("memsheriff: device_total=80 GiB source=simulated", None, None),
    ],
)
@pytest.mark.parametrize("form", ["plain", "raw Buildkite", "a web paste"])
def test_a_cards_memory_is_what_the_job_sees(log, memory, count, form):
    facts = read_log([FORMS[form](log)])

    assert (facts.card_memory, facts.card_count) == (memory, count)


@pytest.mark.parametrize(
    ("log", "name"),
    [
        (table("NVIDIA H100 80GB HBM3"), "NVIDIA H100 80GB HBM3"),
        (table("A100-SXM4-40GB"), "A100-SXM4-40GB"),
        (table("GeForce RTX 2080 Ti"), "GeForce RTX 2080 Ti"),
        ("GPU 0: A100-SXM4-40GB (UUID: GPU-1)", "A100-SXM4-40GB"),
        ("GPU models and configuration : GPU 0: NVIDIA L40S", "NVIDIA L40S"),
        ("  Device 0: NVIDIA GeForce RTX 4090, compute capability 8.9, VMM: yes", "NVIDIA GeForce RTX 4090"),
        ("-> device: 0, name: Tesla V100-SXM2-16GB, pci bus id: 0000:00:1e.0", "Tesla V100-SXM2-16GB"),
        ("_CudaDeviceProperties(name='NVIDIA H200 MIG 1g.18gb', major=9)", "NVIDIA H200"),
        ("    Product Name                          : NVIDIA B200", "NVIDIA B200"),
        ("[2026-03-04T05:06:07Z] NVIDIA RTX A6000, 49140 MiB", "NVIDIA RTX A6000"),
        ("Card Series: \t\tAMD Instinct MI325X", "AMD Instinct MI325X"),
        (AMD.format(1), "AMD Instinct MI300X"),
        ("Marketing Name:   AMD Radeon RX 7900 XTX", "AMD Radeon RX 7900 XTX"),
        ("Device Name: Intel(R) Data Center GPU Max 1550", "Intel(R) Data Center GPU Max 1550"),
        ("name: NVIDIA A10G\n" + LISTED, "NVIDIA H200"),
        ("SKIPPED (requires NVIDIA H100)", None),
        ("NVIDIA H100 or later is needed", None),
        ("NVIDIA Release 25.01", None),
        ("Model name: Intel(R) Xeon(R) Platinum 8480C", None),
    ],
)
def test_a_cards_name(log, name):
    assert read_log([log.encode()]).hardware == name


def test_a_real_jobs_cards(shared):
    facts = read_log([(shared / "buildkite/vllm-64854.log").read_bytes()])

    assert (facts.card_memory, facts.card_count) == (81559 * MIB, 4)
