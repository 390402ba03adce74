"""The loop of one `fit`: run a chunk of steps, then evaluate, call back and save if due."""

import math
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np
lazy from tqdm.auto import tqdm

from ..recording import Probes, RecordCollector
from ..stopwatch import Stopwatch
from .batches import Batches, StepChunk, Stream
from .dataset import Dataset
from .divergence import DivergenceDetector
from .early_stopping import EarlyStopping
from .history import History, TrainingWarning, exceeds_first_loss
from .interrupts import SigintHandler
from .probes import create_probes
from .snapshots import create_snapshot, restore_snapshot
from .statistics import measure_statistics
from .step_runner import StepResults

if TYPE_CHECKING:
    from .trainer import Trainer

CHUNK_SECONDS = 0.05  # compiled code returns this often, for Ctrl-C and the progress bar

MESSAGES = {
    "epochs": "Finished all the epochs, at step {step}.",
    "max_steps": "Reached max_steps, at step {step}.",
    "patience": "Stopped at step {step}, as the validation score had stopped improving.",
    "callback": "A callback stopped the run at step {step}.",
    "stalled": "Stopped at step {step}: the optimizer finds no lower loss.",
    "diverged": "Training diverged at step {step}: the loss exploded, or the loss or the update "
    "was not finite. The weights are still finite. Lower lr, standardize the data, or set "
    "clip_grad_norm.",
    "interrupted": "Interrupted at step {step}.",
    "error": "An exception ended the run at step {step}.",
}


@dataclass
class FitLoop:
    """The validated arguments and the state of one call of `fit`, and the loop that advances it."""

    trainer: Trainer
    batches: Batches | Stream
    validation: Dataset | Stream | None
    record_collector: RecordCollector
    epochs: float
    max_steps: float
    patience: int | None
    eval_every: int | None
    min_delta: float
    monitor: str
    maximize: bool
    callbacks: Sequence[Callable[[Trainer], object]]

    def __post_init__(self) -> None:
        self.history, self.early_stopping = History(), EarlyStopping(self.min_delta)
        self.divergence = DivergenceDetector.from_params(self.trainer.optimizer.params)
        self.best_snapshot: dict[str, Any] | None = None
        # The losses and the batch sizes of the completed steps of the current epoch, by chunk
        self.epoch_losses, self.epoch_batch_sizes = [np.zeros(0)], [np.zeros(0, np.int64)]
        self.step_in_epoch, self.derivative_evaluation_count, self.seconds = 0, 0, 0.0
        self.save_checkpoint: Callable[[FitLoop], None] | None = None
        self.sigint = SigintHandler()
        self.has_stale_statistics = False  # a step has run since `_refresh_statistics`

    def run_loop(self, progress: bool | str) -> History:
        """Train until a stop condition holds. The best weights are restored however it ends."""
        stop_reason = "error"
        with self.sigint:
            try:
                with Stopwatch() as stopwatch, _open_progress_bar(progress, self) as update_bar:
                    loop_result = self._run_chunks(stopwatch, update_bar)
                    if loop_result != "diverged":
                        self._refresh_statistics()
                    stop_reason = loop_result
            except KeyboardInterrupt:
                stop_reason = "interrupted"
            finally:
                with self.sigint.defer_interrupts():
                    self._finalize_history(stop_reason)
        if stop_reason in ("diverged", "interrupted"):
            warnings.warn(self.history.message, TrainingWarning, stacklevel=4)
        return self.history

    def _finalize_history(self, stop_reason: str) -> None:
        history = self.history
        if self.step_in_epoch:  # a partial epoch counts
            self._log_steps(StepResults(np.zeros(0), 0), np.zeros(0, np.int64), [0], self.seconds)
        history.records, history.stop_reason = self.record_collector.get_records(), stop_reason
        history.message = MESSAGES[stop_reason].format(step=history.steps)
        if self.best_snapshot is not None:
            restore_snapshot(self.trainer.model, self.trainer.optimizer, self.best_snapshot)
            history.message += f" The model has the best weights, of step {history.best_step}."
        if history.fallback_reason:
            history.message += f" The steps ran in Python: {history.fallback_reason}."

    def _run_chunks(self, stopwatch: Stopwatch, update_bar: Callable[[], None]) -> str:
        trainer, history, collector = self.trainer, self.history, self.record_collector
        runner, initial_seconds, step_budget = trainer._get_step_runner(), self.seconds, 1
        runner.begin_fit(trainer.steps + self._count_remaining_steps())
        while (stop_reason := self._get_stop_reason()) is None:
            # Eager steps run one at a time, so that an interrupt loses none.
            max_count = step_budget if runner.runs_chunks else 1
            max_count = self._count_steps_until_event(max_count, runner.reads_epoch)
            chunk = self.batches.get_chunk(trainer.epoch, self.step_in_epoch, max_count)
            runner.prepare(chunk, trainer.steps, collector.needs_norms)
            if runner.reads_epoch and (chunk.epoch_ends < len(chunk.sizes)).any():
                continue  # the chunk was sized before the trace
            trainer._inference.forward.fuses = runner.is_long
            start_time, count, is_compiled = perf_counter(), len(chunk.sizes), runner.runs_chunks
            probes = self._create_probes(chunk) if collector.needs_python else {}
            collector.begin_chunk(history.steps, count, probes)
            # Ctrl-C may interrupt a user's code, but not the update of the history.
            with self.sigint.defer_interrupts() if is_compiled else nullcontext():
                seed, limit = trainer._seeds["noise"], self.divergence.loss_limit
                results = runner.run(chunk, seed, trainer.steps, collector.needs_norms, limit)
                with self.sigint.defer_interrupts():
                    history.compiled = runner.compiled
                    history.fallback_reason = runner.fallback_reason
                    seconds = initial_seconds + stopwatch.get_elapsed_seconds()
                    collector.end_chunk(history.steps, results.losses, results.squared_norms)
                    ends = [end for end in chunk.epoch_ends.tolist() if end <= len(results.losses)]
                    self._log_steps(results, chunk.sizes, ends, seconds)
            runner.update_coefficients(trainer.steps)
            if results.stop_reason == "repeat":
                step_budget = 1
                continue
            if results.stop_reason == "diverged" or self._has_diverged(float(results.losses[-1])):
                return "diverged"
            if self.divergence.score:
                step_budget = 1
            elif is_compiled:
                step_budget = max(1, int(count * CHUNK_SECONDS / (perf_counter() - start_time)))
            self.has_stale_statistics = True
            if self.sigint.received:
                return "interrupted"

            epoch_ended = self.step_in_epoch == 0
            is_due = history.steps % self.eval_every == 0 if self.eval_every else epoch_ended
            save = self.save_checkpoint
            if save or (is_due and (self.callbacks or self.validation is not None)):
                self._refresh_statistics()
            if is_due and self.validation is not None:
                scores = trainer._inference.compute_scores(self.validation, trainer.metrics)
                with self.sigint.defer_interrupts():
                    self._log_scores(scores)
            if is_due and self.callbacks:
                for callback in self.callbacks:
                    if (result := callback(trainer)) is True or result is np.True_:
                        trainer.stop()
                if (new_runner := trainer._get_step_runner()) is not runner:
                    (runner := new_runner).begin_fit(trainer.steps + self._count_remaining_steps())
            if save and (is_due or epoch_ended or history.steps == self.max_steps):
                save(self)
            update_bar()
            if results.stop_reason:
                return results.stop_reason
        return stop_reason

    def _create_probes(self, chunk: StepChunk) -> Probes:
        trainer, params = self.trainer, self.trainer.optimizer.trainable()
        return create_probes(trainer._model_with_loss, params, chunk, trainer.seed, trainer.steps)

    def _has_diverged(self, loss: float) -> bool:
        """Test the last `loss` of a chunk. A step above the loss limit is a chunk of its own."""
        optimizer = self.trainer.optimizer
        if self.divergence.update(loss, optimizer.params):
            return True
        # Newton's method with a fixed `lr` converges to maxima too, so it gets a stricter test.
        if not optimizer.full_batch or optimizer.param_groups[0].get("lr") is None:
            return False
        first_loss = (self.history.loss or np.concatenate(self.epoch_losses))[0]
        return exceeds_first_loss(loss, first_loss)

    def _refresh_statistics(self) -> None:
        """After a full-batch solver's step, recompute the running statistics at the new weights."""
        trainer, batches = self.trainer, self.batches
        is_stale = self.has_stale_statistics and trainer.optimizer.full_batch
        if is_stale and trainer._model_with_loss.tracks_statistics and batches.per_epoch == 1:
            assert isinstance(batches, Batches)
            measure_statistics(trainer._model_with_loss, batches.data)
        self.has_stale_statistics = False

    def _get_stop_reason(self) -> str | None:
        history = self.history
        if self.sigint.received:
            return "interrupted"
        if self.trainer._stopping:
            return "callback"
        if self.patience and self.early_stopping.bad_evaluation_count >= self.patience:
            return "patience"
        if len(history.loss) < self.epochs and history.steps < self.max_steps:
            return None
        if self.divergence.is_diverging(self.trainer.optimizer.params):
            return "diverged"
        return "epochs" if len(history.loss) >= self.epochs else "max_steps"

    def _count_remaining_steps(self) -> float:
        count = (self.epochs - len(self.history.loss)) * (self.batches.per_epoch or math.inf)
        return min(self.max_steps - self.history.steps, count)

    def _count_steps_until_event(self, step_budget: int, ends_with_epoch: bool) -> int:
        """Return the length of the next chunk. It ends at any evaluation, record or checkpoint."""
        step = self.history.steps
        limits = [step_budget, self.max_steps - step]
        limits.append(self.record_collector.count_steps_until_record(step))
        if self.eval_every:
            limits.append(self.eval_every - step % self.eval_every)
        if steps_per_epoch := self.batches.per_epoch:
            has_evaluation = not self.eval_every and (self.callbacks or self.validation)
            has_epoch_event = has_evaluation or self.save_checkpoint or ends_with_epoch
            epoch_count = 1 if has_epoch_event else self.epochs - len(self.history.loss)
            limits.append(epoch_count * steps_per_epoch - self.step_in_epoch)
        return int(min(limits))

    def _log_steps(
        self, results: StepResults, sizes: np.ndarray, ends: list[int], seconds: float
    ) -> None:
        """Add completed steps to the history. Epochs end after each step count in `ends`."""
        history, count, offset = self.history, len(results.losses), self.step_in_epoch
        self.epoch_losses.append(results.losses)
        self.epoch_batch_sizes.append(sizes[:count])
        if ends:
            losses = np.concatenate(self.epoch_losses)
            sizes = np.concatenate(self.epoch_batch_sizes)
            starts, stop = [0, *[offset + end for end in ends[:-1]]], offset + ends[-1]
            totals = np.add.reduceat(losses[:stop] * sizes[:stop], starts)
            history.loss += (totals / np.add.reduceat(sizes[:stop], starts)).tolist()
            self.epoch_losses, self.epoch_batch_sizes = [losses[stop:]], [sizes[stop:]]
            history.epoch_steps += [history.steps + end for end in ends]
            # Within a chunk, the evaluation count and the time are interpolated.
            fractions = [end / max(count, 1) for end in ends]
            base, added = self.derivative_evaluation_count, results.derivative_evaluation_count
            history.work += [base + round(added * x) for x in fractions]
            history.seconds += [self.seconds + (seconds - self.seconds) * x for x in fractions]
        self.step_in_epoch = count - ends[-1] if ends else offset + count
        history.steps += count
        self.trainer.steps += count
        self.trainer.epoch += len(ends)
        self.derivative_evaluation_count += results.derivative_evaluation_count
        self.seconds = seconds

    def _log_scores(self, scores: dict[str, float]) -> None:
        history = self.history
        error = -scores[self.monitor] if self.maximize else scores[self.monitor]
        history.val_steps.append(history.steps)
        history.val_loss.append(scores.pop("loss"))
        for name, score in scores.items():
            history.val_metrics.setdefault(name, []).append(score)
        if self.early_stopping.update(error):
            if self.patience is not None:
                self.best_snapshot = create_snapshot(self.trainer.model, self.trainer.optimizer)
            history.best_step = history.steps


@contextmanager
def _open_progress_bar(progress: bool | str, loop: FitLoop) -> Iterator[Callable[[], None]]:
    if progress == "auto":
        is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
        progress = is_notebook or (sys.stderr is not None and sys.stderr.isatty())
    if not progress:
        yield lambda: None
        return
    history = loop.history
    total = min(loop.max_steps, loop.epochs * (loop.batches.per_epoch or math.inf))
    with tqdm(total=total, initial=history.steps, unit="step") as bar:

        def update_bar() -> None:
            latest = {k: v[-1] for k in ("loss", "val_loss") if (v := getattr(history, k))}
            bar.set_postfix({"epoch": len(history.loss), **latest}, refresh=False)
            if history.fallback_reason and not bar.desc:
                bar.set_description("in Python", refresh=False)
                bar.write(f"Not compiled: {history.fallback_reason}.", file=bar.fp)
            bar.update(history.steps - bar.n)

        yield update_bar
