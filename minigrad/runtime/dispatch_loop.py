"""The compiled loop that executes command buffers, step after step.

A command buffer is a block of int64 words:

    header       the fields from SELF_ADDRESS to STOPPED_COMMAND below
    slots        (address, bytes per step, applied address, first relocation, end of relocations)
    relocations  (address of an argument, offset)
    commands     (address of a kernel, task count, address of the first argument block, block size)

A slot holds the address of an array that is bound at run time, and may advance with each step.
Whenever that address changes, the slot's relocations write it into the argument blocks.

Some values of the kernel address are special. PARALLEL_REGION: each task's block is (command
buffer,
step count, counter), and one thread executes the steps: all of them, or if there is a counter,
those that it claims from the counter. HOST_CALLBACK: the loop returns to Python. LOOP_START and
LOOP_END enclose the commands of a `scan`, and share a block: (iteration, length, commands from one
to
the other, entry count), and for each argument that moves (its address, base, stride, phase, mask).

The calling thread publishes a multi-task command in `job_state`. Each worker claims its own task
with `atomic_max` on the task's `job_id`, and the calling thread runs every unclaimed task. So a
worker that is asleep delays nothing, and since the tasks are fixed, timing never changes a result.
"""

import numpy as np

from ..kernels.compilation import njit_cached
from .intrinsics import (
    atomic_add,
    atomic_max,
    call_kernel,
    load_acquire,
    store_release,
    yield_thread,
)
from .memory import CACHE_LINE_BYTES

SELF_ADDRESS, SLOTS, SLOTS_END, COMMANDS, COMMANDS_END, STATUS, STOPPED_COMMAND = range(7)
ADDRESS, STRIDE, APPLIED_ADDRESS, RELOCATIONS, RELOCATIONS_END = range(5)  # the fields of a slot
KERNEL, TASK_COUNT, FIRST_BLOCK, BLOCK_BYTES = range(4)  # the fields of a command
HEADER_WORDS, SLOT_WORDS, RELOCATION_WORDS, COMMAND_WORDS = 7, 5, 2, 4
PARALLEL_REGION, HOST_CALLBACK, LOOP_START, LOOP_END = 0, -1, -2, -3

# `job_state` has one cache line for these fields, and then one for each task, with the last job ID
# claimed and the last one finished. A job ID is serial number · TASK_LIMIT + task count.
JOB_ID, JOB_COMMAND, JOB_STATUS, IS_ACTIVE = range(4)
TASK_LIMIT = 256
SPIN_COUNT_BEFORE_YIELD = 2000
SPIN_COUNT_BEFORE_SLEEP = 3000  # about a millisecond


@njit_cached
def _relocate(buffer: int, step: int) -> None:
    for slot in range(load_acquire(buffer, SLOTS), load_acquire(buffer, SLOTS_END), 8 * SLOT_WORDS):
        address = load_acquire(slot, ADDRESS) + step * load_acquire(slot, STRIDE)
        if address != load_acquire(slot, APPLIED_ADDRESS):
            # A fork in another thread may see a partial relocation.
            store_release(slot + 8 * APPLIED_ADDRESS, 0)
            first, end = load_acquire(slot, RELOCATIONS), load_acquire(slot, RELOCATIONS_END)
            for entry in range(first, end, 8 * RELOCATION_WORDS):
                store_release(load_acquire(entry, 0), address + load_acquire(entry, 1))
            store_release(slot + 8 * APPLIED_ADDRESS, address)


@njit_cached
def _advance_loop(command: int) -> int:
    """Execute a LOOP_START or a LOOP_END, and return the command that follows it."""
    block, size = load_acquire(command, FIRST_BLOCK), 8 * COMMAND_WORDS
    is_start = load_acquire(command, KERNEL) == LOOP_START
    iteration = 0 if is_start else load_acquire(block, 0) + 1
    if iteration == load_acquire(block, 1):
        return command + size
    store_release(block, iteration)
    for entry in range(block + 32, block + 32 + 40 * load_acquire(block, 3), 40):
        index = (iteration + load_acquire(entry, 3)) & load_acquire(entry, 4)
        store_release(
            load_acquire(entry, 0), load_acquire(entry, 1) + index * load_acquire(entry, 2)
        )
    return command + size - (0 if is_start else size * load_acquire(block, 2))


@njit_cached
def _run_task(command: int, task: int) -> int:
    kernel = load_acquire(command, KERNEL)
    block = load_acquire(command, FIRST_BLOCK) + task * load_acquire(command, BLOCK_BYTES)
    if kernel != PARALLEL_REGION:
        return call_kernel(kernel, block)
    buffer, step_count = load_acquire(block, 0), load_acquire(block, 1)
    counter = load_acquire(block, 2)
    first, end = load_acquire(buffer, COMMANDS), load_acquire(buffer, COMMANDS_END)
    step = atomic_add(counter, 1) if counter else 0
    while step < step_count:
        _relocate(buffer, step)
        inner = first
        while inner < end:
            if load_acquire(inner, KERNEL) <= LOOP_START:
                inner = _advance_loop(inner)
                continue
            status = call_kernel(load_acquire(inner, KERNEL), load_acquire(inner, FIRST_BLOCK))
            if status:
                return status
            inner += 8 * COMMAND_WORDS
        step = atomic_add(counter, 1) if counter else step + 1
    return 0


@njit_cached
def _try_claim_task(job_state: int, job_id: int, command: int, task: int) -> None:
    task_state = job_state + CACHE_LINE_BYTES * (1 + task)
    if load_acquire(task_state, 0) < job_id and atomic_max(task_state, job_id) < job_id:
        status = _run_task(command, task)
        if status:
            atomic_max(job_state + 8 * JOB_STATUS, status)
        store_release(task_state + 8, job_id)


@njit_cached
def run_steps(buffers: int, step: int, end_step: int, first_command: int, job_state: int) -> int:
    """Execute the command buffer at `buffers[step]` for each step, and return the step reached.

    The first step skips `first_command` commands. With `job_state` 0, no worker takes part. If a
    step stops early, the header of its buffer has the status and the index of the command.
    """
    while step < end_step:
        buffer = load_acquire(buffers, step)
        _relocate(buffer, step)
        commands, size = load_acquire(buffer, COMMANDS), 8 * COMMAND_WORDS
        command, end = commands + first_command * size, load_acquire(buffer, COMMANDS_END)
        while command < end:
            if load_acquire(command, KERNEL) <= LOOP_START:
                command = _advance_loop(command)
                continue
            task_count, status = load_acquire(command, TASK_COUNT), 0
            if load_acquire(command, KERNEL) == HOST_CALLBACK:
                status = HOST_CALLBACK
            elif task_count == 1 or not job_state:
                for task in range(task_count):
                    status = max(status, _run_task(command, task))
            else:
                job_id = (
                    load_acquire(job_state, JOB_ID) // TASK_LIMIT + 1
                ) * TASK_LIMIT + task_count
                store_release(job_state + 8 * JOB_COMMAND, command)
                store_release(job_state, job_id)
                for task in range(task_count):
                    _try_claim_task(job_state, job_id, command, task)
                for task in range(task_count):
                    spin_count = 0
                    while load_acquire(job_state + CACHE_LINE_BYTES * (1 + task), 1) != job_id:
                        if (spin_count := spin_count + 1) > SPIN_COUNT_BEFORE_YIELD:
                            yield_thread()
                status = load_acquire(job_state, JOB_STATUS)
            if status:
                store_release(buffer + 8 * STATUS, status)
                store_release(buffer + 8 * STOPPED_COMMAND, (command - commands) // size)
                return step
            command += size
        step, first_command = step + 1, 0
    return step


@njit_cached
def run_worker_loop(job_memory: np.ndarray, task: int, spin_limit: int) -> None:
    """Claim task number `task` of each job, until the pool is inactive for `spin_limit` spins."""
    job_state, last_job_id, spin_count = np.int64(job_memory.ctypes.data), 0, 0
    while spin_count < spin_limit or load_acquire(job_state, IS_ACTIVE):
        job_id = load_acquire(job_state, JOB_ID)
        if job_id != last_job_id:
            last_job_id, spin_count = job_id, 0
            if task < job_id % TASK_LIMIT:
                # If the command is already a later job's, this job's task is claimed: a no-op.
                _try_claim_task(job_state, job_id, load_acquire(job_state, JOB_COMMAND), task)
        elif (spin_count := spin_count + 1) > SPIN_COUNT_BEFORE_YIELD:
            yield_thread()
