"""Sets PyTorch up as the export's settings say."""

import os

import torch
from failures import first_line, is_out_of_memory
from harness import RANK, Run, RunError

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


def _open_cuda(run: Run) -> torch.device:
    # This count comes from NVML, so it includes cards whose driver is too old for this PyTorch.
    first, count = run.settings["device"], torch.cuda.device_count()
    if first >= count:
        message = f"PyTorch {torch.__version__} sees {count} CUDA devices, so none numbered {first}"
        raise RunError("unavailable", f"{message}; check nvidia-smi, or use --backend cpu")
    device = torch.device("cuda", first + RANK % (count - first))
    try:
        torch.cuda.set_device(device)
        # Only a launch shows whether this PyTorch has code for the card.
        torch.ones(1, device=device).item()
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as cause:
        if is_out_of_memory(cause):
            raise
        message = f"PyTorch {torch.__version__} cannot use this GPU ({first_line(cause)})"
        remedy = "update the driver, or install a PyTorch built for this card and the CUDA that nvidia-smi shows"
        raise RunError("unavailable", f"{message}; {remedy}") from cause
    if run.settings["precision"] == "bf16" and not torch.cuda.is_bf16_supported():
        raise RunError("unavailable", "PyTorch has no bf16 on this GPU; export with --precision f16 or f32")
    return device


def open_device(run: Run) -> torch.device:
    """Chooses the device, threads and seed, and describes the device in the record."""
    torch.set_num_threads(run.settings["threads"])
    torch.manual_seed(run.settings["seed"])
    device = torch.device("cpu")
    if run.backend == "cuda":
        device = _open_cuda(run)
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
    run.cleanup.callback(torch.distributed.destroy_process_group)

    def agree(answer: bool) -> bool:
        shared = torch.tensor([answer], dtype=torch.uint8)
        torch.distributed.broadcast(shared, 0)
        return bool(shared)

    run.agree = agree


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
