"""Sets PyTorch up as the export's settings say."""

import os

import torch
from harness import RANK, Run, RunError

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


def open_device(run: Run) -> torch.device:
    """Chooses the device, threads and seed, and describes the device in the record."""
    torch.set_num_threads(run.settings["threads"])
    torch.manual_seed(run.settings["seed"])
    device = torch.device("cpu")
    if run.backend == "cuda":
        if run.settings["device"] >= torch.cuda.device_count():
            raise RunError("unavailable", "PyTorch sees no such CUDA device; check nvidia-smi, or use --backend cpu")
        device = torch.device(
            "cuda", run.settings["device"] + RANK % (torch.cuda.device_count() - run.settings["device"])
        )
        torch.cuda.set_device(device)
        # Burn cannot switch TF32 off, so the twin may use it too.
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
        torch.backends.cudnn.benchmark = True
        run.record["device"].update(name=torch.cuda.get_device_name(device), tf32_permitted=True)
        run.read_device_peak = lambda: torch.cuda.max_memory_reserved(device)
    elif run.backend == "mps":
        if not torch.backends.mps.is_available():
            raise RunError("unavailable", "PyTorch has no mps device here; use --backend cpu")
        device = torch.device("mps")
    run.note_libraries("torch")
    return device


def join_ranks(run: Run) -> None:
    """Connects the processes that mpirun started on this host, by gloo, or by NCCL on cuda."""
    meeting = run.export.resolve() / f"ranks-{os.getppid()}"
    backend = "cpu:gloo,cuda:nccl" if run.backend == "cuda" else "gloo"
    torch.distributed.init_process_group(backend, meeting.as_uri(), rank=RANK, world_size=run.ranks)

    def agree(answer: bool) -> bool:
        shared = torch.tensor([answer], dtype=torch.uint8)
        torch.distributed.broadcast(shared, 0)
        return bool(shared)

    run.agree = agree


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
